// Chooses a stage's schedule: its structure says what is contiguous, the cost model sets the sizes.
#include "codegen/cuda/schedule.h"

#include "codegen/cuda/cost/questions.h"
#include "codegen/cuda/families/attention.h"

#include <math.h>

enum {
    MIN_VECTOR_POINTS = 2 * THREADS, // with fewer, vectors would only leave threads idle
    MIN_VECTOR_TERMS = 16 * THREADS, // likewise for a reduction across its points
    SCATTER_TEAM = 64,
    MAX_UNROLLED = 4,
    MAX_UNROLLED_SCALARS = 12,
    MAX_EARLY_LOADS = 2, // of one operand; they hold registers during the product
};

static const Symbol *innermost(SymbolList axes)
{
    return axes.count ? LIST_LAST(axes) : NULL;
}

static double points_at(const Scheduler *scheduler, SymbolList axes, int scenario)
{
    return size_in_scenario(axes_count(scheduler->pool, axes), scheduler->scenarios.at[scenario]);
}

static double most_points(const Scheduler *scheduler, SymbolList axes)
{
    return points_at(scheduler, axes, SCENARIO_COUNT - 1);
}

// The load that touches the most elements, and so the one to coalesce; NULL if there is none.
static const Access *widest_load(const Scheduler *scheduler, const Stage *stage, ScalarList scalars)
{
    Arena *arena = size_pool_arena(scheduler->pool);
    const Access *widest = NULL;
    double most = 0;
    FOR_EACH (scalar, scalars) {
        if (scalar->kind != SCALAR_LOAD)
            continue;
        SymbolList used = {0};
        FOR_EACH (axis, stage->axes)
            if (scalar_depends_on(arena, scalar, axis))
                LIST_PUSH(arena, used, axis);
        FOR_EACH (axis, stage->reduced)
            if (scalar_depends_on(arena, scalar, axis))
                LIST_PUSH(arena, used, axis);
        double points = points_at(scheduler, used, 1);
        if (points > most) {
            most = points;
            widest = &scalar->access;
        }
    }
    return widest;
}

// Of a parallel and a reduced axis that are both contiguous, as a window and its position can be,
// the longer. Returns it, or NULL.
static const Symbol *axis_to_coalesce(const Scheduler *scheduler, const Access *load,
                                      SymbolList parallel, SymbolList reduced)
{
    const Symbol *across = load ? contiguous_axis(load, parallel) : NULL;
    const Symbol *along = load ? contiguous_axis(load, reduced) : NULL;
    if (!across || !along)
        return across ? across : along;
    Scenario sizes = scheduler->scenarios.at[1];
    return size_in_scenario(along->extent, sizes) > size_in_scenario(across->extent, sizes)
               ? along
               : across;
}

// ---- Threads and teams ----

static Schedule generic_schedule(const Stage *stage)
{
    return (Schedule){.kind = stage->anchor == ANCHOR_SCATTER ? SCHEDULE_SCATTER : SCHEDULE_GENERIC,
                      .stage = stage,
                      .axes = stage->axes,
                      .reduced = stage->reduced,
                      .lanes = {.width = 1},
                      .team = 1,
                      .unrolled = 1};
}

static Schedule elementwise_schedule(const Scheduler *scheduler, const Stage *stage)
{
    Schedule schedule = generic_schedule(stage);
    schedule.kind = SCHEDULE_ELEMENTWISE;
    if (most_points(scheduler, stage->axes) >= MIN_VECTOR_POINTS)
        schedule.lanes =
            widest_lanes(innermost(stage->axes), stage->guards,
                         stage_scalars(size_pool_arena(scheduler->pool), stage), stage);
    return schedule;
}

// Updates of one destination must stay in order, so threads divide the destinations, not the
// updates.
static Schedule scatter_schedule(const Scheduler *scheduler, const Stage *stage)
{
    Schedule schedule = generic_schedule(stage);
    const Access *destination = &stage->stores.items[0].access;
    if (destination->displacement && !size_involves(destination->offset, stage->reduced) &&
        most_points(scheduler, stage->reduced) >= SCATTER_TEAM)
        schedule.team = SCATTER_TEAM;
    return schedule;
}

static Schedule reduce_schedule(const Scheduler *scheduler, const Stage *stage)
{
    Arena *arena = size_pool_arena(scheduler->pool);
    ScalarList terms = term_scalars(arena, stage);
    // Neighbouring threads mostly share a product's left operand, so it is the right that counts.
    ScalarList streamed = terms;
    if (stage->anchor == ANCHOR_CONTRACT && stage_roles(arena, stage).columns.count) {
        streamed = (ScalarList){0};
        scalar_collect(arena, stage->accumulators.items[0].term->operands[1], &streamed);
    }
    const Symbol *axis = axis_to_coalesce(scheduler, widest_load(scheduler, stage, streamed),
                                          stage->axes, stage->reduced);
    Schedule schedule = generic_schedule(stage);
    if (symbols_contain(stage->reduced, axis)) {
        schedule.kind = SCHEDULE_REDUCE_ALONG;
        schedule.reduced = axes_ending_in(arena, stage->reduced, axis);
        schedule.lanes = widest_lanes(axis, stage->guards, terms, NULL);
    } else {
        schedule.kind = SCHEDULE_REDUCE_ACROSS;
        schedule.axes = axes_ending_in(arena, stage->axes, axis);
        if (points_at(scheduler, stage->axes, 1) * points_at(scheduler, stage->reduced, 1) >=
            MIN_VECTOR_TERMS)
            schedule.lanes = widest_lanes(innermost(schedule.axes), stage->guards,
                                          stage_scalars(arena, stage), stage);
    }
    return schedule;
}

static Schedule team_schedule(const Scheduler *scheduler, const Stage *stage)
{
    switch (stage->anchor) {
    case ANCHOR_NONE:
        return elementwise_schedule(scheduler, stage);
    case ANCHOR_SCATTER:
        return scatter_schedule(scheduler, stage);
    case ANCHOR_ATTEND:
    case ANCHOR_REDUCE:
    case ANCHOR_CONTRACT:
        break;
    }
    return reduce_schedule(scheduler, stage);
}

// Where short rows end inside a sector and the reduced axis steps from row to row, a job takes
// exactly one row of points. A warp then reads whole rows that follow each other in memory.
static void fit_job_to_short_rows(const Scheduler *scheduler, Schedule *schedule)
{
    if (schedule->kind != SCHEDULE_REDUCE_ACROSS || schedule->axes.count < 2 ||
        !schedule->reduced.count)
        return;
    const Size *row = innermost(schedule->axes)->extent;
    ScalarList terms = term_scalars(size_pool_arena(scheduler->pool), schedule->stage);
    const Access *load = widest_load(scheduler, schedule->stage, terms);
    if (!load || !size_is_constant(row) || row->constant > WARP ||
        row->constant % SECTOR_ELEMENTS == 0 ||
        size_coefficient(load->offset, innermost(schedule->reduced)) != row)
        return;
    int team = THREADS;
    while (THREADS / team * schedule->lanes.width < row->constant)
        team /= 2;
    if (team <= points_at(scheduler, schedule->reduced, 1)) {
        schedule->team = team;
        schedule->points = (int)row->constant;
    }
}

// Unrolling keeps several loads in flight, but is slow to compile: only for short terms, and where
// there are enough steps.
static int unrolled_steps(const Scheduler *scheduler, const Schedule *schedule)
{
    int width = schedule->kind == SCHEDULE_REDUCE_ALONG ? schedule->lanes.width : 1;
    double steps = ceil(points_at(scheduler, schedule->reduced, 1) / (schedule->team * width));
    bool constant = size_is_constant(axes_count(scheduler->pool, schedule->reduced));
    ScalarList terms = term_scalars(size_pool_arena(scheduler->pool), schedule->stage);
    if (terms.count > MAX_UNROLLED_SCALARS || (!constant && steps < 2 * MAX_UNROLLED))
        return 1;
    // A single token has nothing but the weights to wait for.
    return (int)fmin(steps,
                     scheduler->function == FUNCTION_STREAM_STEP ? 2 * MAX_UNROLLED : MAX_UNROLLED);
}

// For a product with one row. A warp for each row of the weights reads whole sectors. Larger teams
// only fill idle processors, since every further block repeats the kernel's common part.
static int row_team(const Scheduler *scheduler, const Schedule *schedule)
{
    double rows = points_at(scheduler, schedule->axes, 0);
    double vectors = points_at(scheduler, schedule->reduced, 0) / schedule->lanes.width;
    int team = THREADS;
    while (team > 1 &&
           (team > vectors || (team > WARP && rows * team / THREADS > scheduler->gpu->processors)))
        team /= 2;
    return team;
}

static Schedule count_team_jobs(SizePool *pool, Schedule schedule)
{
    const Size *points = axes_count(pool, schedule.axes);
    if (schedule.kind == SCHEDULE_SCATTER) {
        schedule.jobs = size_over_up(size_times(points, schedule.team), THREADS);
        return schedule;
    }
    bool along = schedule.kind == SCHEDULE_REDUCE_ALONG;
    int width = along ? 1 : schedule.lanes.width;
    if (!schedule.points)
        schedule.points = THREADS / schedule.team * width;
    schedule.jobs = size_over_up(points, schedule.points);
    if (schedule.team > (along ? WARP : 1))
        FOR_EACH (accumulator, schedule.stage->accumulators) {
            int64_t bytes = (int64_t)THREADS * width * element_bytes(accumulator.term->element);
            schedule.scratch_bytes =
                bytes > schedule.scratch_bytes ? bytes : schedule.scratch_bytes;
        }
    return schedule;
}

// ---- GEMM ----

static Lanes at_most_16_bytes(Lanes lanes, Element element)
{
    while (lanes.width * element_bytes(element) > VECTOR_BYTES)
        lanes.width /= 2;
    return lanes;
}

// Returns the axis along which the operand is contiguous, or NULL.
static const Symbol *orient_operand(const Scheduler *scheduler, const Stage *stage,
                                    Operand *operand, SymbolList other_axes)
{
    Arena *arena = size_pool_arena(scheduler->pool);
    FOR_EACH (guard, stage->guards)
        if (!size_involves(guard, other_axes))
            LIST_PUSH(arena, operand->guards, guard);
    operand->exposed = operand->guards.count < stage->guards.count;
    ScalarList scalars = {0};
    scalar_collect(arena, operand->value, &scalars);
    const Symbol *axis = axis_to_coalesce(scheduler, widest_load(scheduler, stage, scalars),
                                          operand->axes, stage->reduced);
    operand->reread = stage->reduced.count > 1 || operand->value->guards.count;
    operand->along_depth = symbols_contain(stage->reduced, axis);
    operand->axes = axes_ending_in(arena, operand->axes, axis);
    return axis;
}

static void vectorize_operand(Arena *arena, Operand *operand, SymbolList reduced)
{
    ScalarList scalars = {0};
    scalar_collect(arena, operand->value, &scalars);
    const Symbol *axis = innermost(operand->along_depth ? reduced : operand->axes);
    operand->lanes = at_most_16_bytes(widest_lanes(axis, operand->guards, scalars, NULL),
                                      operand->value->element);
}

// Loads that only the position or only the depth picks come from the L1 cache, and need no head
// start.
static void choose_early_loads(Arena *arena, Operand *operand, SymbolList reduced)
{
    ScalarList scalars = {0};
    if (operand->value->kind != SCALAR_LOAD)
        scalar_collect(arena, operand->value, &scalars);
    FOR_EACH (scalar, scalars) {
        const Access *access = &scalar->access;
        if (scalar->kind == SCALAR_LOAD && access->buffer->kind != BUFFER_LOCAL &&
            !access->displacement && size_involves(access->offset, operand->axes) &&
            size_involves(access->offset, reduced) && operand->early.count < MAX_EARLY_LOADS)
            LIST_PUSH(arena, operand->early, scalar);
    }
}

// All but the shape.
static Schedule gemm_schedule(const Scheduler *scheduler, const Stage *stage, Roles roles)
{
    Arena *arena = size_pool_arena(scheduler->pool);
    const Scalar *product = stage->accumulators.items[0].term;
    Operand left = {.value = product->operands[0], .axes = roles.rows};
    Operand right = {.value = product->operands[1], .axes = roles.columns};
    const Symbol *left_axis = orient_operand(scheduler, stage, &left, roles.columns);
    const Symbol *right_axis = orient_operand(scheduler, stage, &right, roles.rows);
    SymbolList reduced =
        axes_ending_in(arena, axes_ending_in(arena, stage->reduced, right_axis), left_axis);
    vectorize_operand(arena, &left, reduced);
    vectorize_operand(arena, &right, reduced);
    choose_early_loads(arena, &left, reduced);
    choose_early_loads(arena, &right, reduced);

    // The epilogue runs along the columns, so they should be the side that is contiguous in the
    // store.
    bool swap = contiguous_axis(&stage->stores.items[0].access, roles.rows) != NULL;
    Schedule schedule = {.kind = SCHEDULE_GEMM,
                         .stage = stage,
                         .axes = roles.groups,
                         .reduced = reduced,
                         .operands = {swap ? right : left, swap ? left : right}};
    schedule.lanes =
        at_most_16_bytes(widest_lanes(innermost(schedule.operands[1].axes), stage->guards,
                                      epilogue_scalars(arena, stage), stage),
                         product->element);
    return schedule;
}

static Schedule count_gemm_jobs(SizePool *pool, const Work *work, Schedule schedule)
{
    const Size *down =
        size_over_up(axes_count(pool, schedule.operands[0].axes), schedule.shape.rows);
    const Size *across =
        size_over_up(axes_count(pool, schedule.operands[1].axes), schedule.shape.columns);
    schedule.jobs = size_multiply(axes_count(pool, schedule.axes), size_multiply(down, across));
    schedule.pipeline = gemm_pipeline(work, schedule.shape);
    int64_t least = gemm_scratch_bytes(schedule.shape, work->element_bytes);
    int64_t tiles = pipeline_bytes(work, schedule.shape, schedule.pipeline);
    schedule.scratch_bytes = tiles > least ? tiles : least;
    return schedule;
}

// ---- The choice ----

// Puts the work's operands in the order that the GEMM has them. Returns whether that swapped them.
static bool describe_operands(Work *work, const Schedule *gemm)
{
    bool swapped = gemm->operands[0].value != gemm->stage->accumulators.items[0].term->operands[0];
    if (swapped) {
        Effort left = work->operands[0];
        work->operands[0] = work->operands[1];
        work->operands[1] = left;
        bool plain = work->plain_loads[0];
        work->plain_loads[0] = work->plain_loads[1];
        work->plain_loads[1] = plain;
        bool narrow = work->narrow_loads[0];
        work->narrow_loads[0] = work->narrow_loads[1];
        work->narrow_loads[1] = narrow;
    }
    for (int side = 0; side < 2; side++)
        work->operand_widths[side] = gemm->operands[side].lanes.width;
    return swapped;
}

static Schedule resident_schedule(SizePool *pool, const Stage *stage, ResidentShape shape)
{
    const Scalar *product = stage->accumulators.items[0].term;
    Arena *arena = size_pool_arena(pool);
    Roles roles = stage_roles(arena, stage);
    Lanes lanes = {.width = 1};
    if (shape.format != FORMAT_FULL &&
        shape.rows * shape.across * shape.breadth >= MIN_VECTOR_POINTS)
        lanes = widest_lanes(innermost(roles.columns), stage->guards,
                             epilogue_scalars(arena, stage), stage);
    return (Schedule){.kind = SCHEDULE_RESIDENT,
                      .stage = stage,
                      .reduced = stage->reduced,
                      .lanes = lanes,
                      .operands = {{.value = product->operands[0], .axes = roles.rows},
                                   {.value = product->operands[1], .axes = roles.columns}},
                      .resident = shape,
                      .jobs = size_over_up(axes_count(pool, roles.rows), shape.rows),
                      .scratch_bytes =
                          resident_scratch_bytes(shape, element_bytes(product->element))};
}

// Completes whichever of the two the mapping is for, or a resident schedule.
static Schedule apply_mapping(const Scheduler *scheduler, const Work *work, Mapping mapping,
                              Schedule teams, Schedule gemm)
{
    teams.team = mapping.team;
    if (mapping.kind == MAPPING_TEAMS) {
        fit_job_to_short_rows(scheduler, &teams);
        teams.unrolled = unrolled_steps(scheduler, &teams);
    }
    gemm.shape = mapping.shape;
    Schedule schedule = mapping.kind == MAPPING_TEAMS ? count_team_jobs(scheduler->pool, teams)
                        : mapping.kind == MAPPING_GEMM
                            ? count_gemm_jobs(scheduler->pool, work, gemm)
                            : resident_schedule(scheduler->pool, teams.stage, mapping.resident);
    schedule.hungry = mapping_cost(work, mapping, 0).resident < 3;
    return schedule;
}

Schedule schedule_stage(const Scheduler *scheduler, const Stage *stage, Setting setting)
{
    if (stage->anchor == ANCHOR_ATTEND)
        return attention_schedule(scheduler, stage);
    SizePool *pool = scheduler->pool;
    Arena *arena = size_pool_arena(pool);
    Schedule teams =
        scheduler->optimize ? team_schedule(scheduler, stage) : generic_schedule(stage);
    Schedule gemm = {.stage = stage};

    Work work = stage_work(arena, stage, NULL);
    work.along = teams.kind == SCHEDULE_REDUCE_ALONG;
    work.width = teams.lanes.width;
    work.one_block = setting.one_block;
    work.spare_bytes = scheduler->gpu->shared_bytes - scratch_offset(setting.part);
    work.format = scheduler->format;
    work.streams = function_streams(scheduler->function);
    Roles roles = stage_roles(arena, stage);
    if (scheduler->optimize && work.anchor == ANCHOR_CONTRACT) {
        gemm = gemm_schedule(scheduler, stage, roles);
        if (!describe_operands(&work, &gemm) && setting.spare_bytes && !roles.groups.count)
            give_room(arena, &work, stage, setting.part->stages, setting.spare_bytes);
        roles = (Roles){gemm.axes, gemm.operands[0].axes, gemm.operands[1].axes};
    }
    for (int scenario = 0; scenario < SCENARIO_COUNT; scenario++)
        work.extents[scenario] = nest_extents(pool, roles, stage->reduced, setting.part->tiles,
                                              scheduler->scenarios.at[scenario]);
    Mapping mapping = {.team = teams.team};
    bool chooses = scheduler->optimize && stage->accumulators.count;
    if (scheduler->function == FUNCTION_STREAM_STEP && work.anchor == ANCHOR_CONTRACT &&
        work.along && !setting.one_block)
        mapping.team = row_team(scheduler, &teams);
    else if (chooses)
        mapping = setting.mapping ? *setting.mapping : best_mapping(scheduler->gpu, &work);
    if (chooses && scheduler->tuning)
        mapping =
            tuned_mapping(scheduler, setting.part,
                          &(Schedule){.stage = stage, .work = &work, .roles = roles}, mapping);
    Schedule schedule = chooses ? apply_mapping(scheduler, &work, mapping, teams, gemm)
                                : count_team_jobs(pool, teams);
    schedule.work = arena_copy(arena, &work, sizeof work);
    schedule.roles = roles;
    schedule.mapping = mapping;
    return schedule;
}

const char *schedule_text(Arena *arena, const Schedule *schedule)
{
    static const char *const formats[] = {[FORMAT_FULL] = "",
                                          [FORMAT_TF32] = " in tf32",
                                          [FORMAT_BF16] = " in bf16",
                                          [FORMAT_F16] = " in f16"};
    int width = schedule->lanes.width;
    const char *lanes = width > 1 ? arena_format(arena, " ×%d", width) : "";
    switch (schedule->kind) {
    case SCHEDULE_GENERIC:
        return "thread per output";
    case SCHEDULE_ELEMENTWISE:
        return arena_format(arena, "element-wise%s", lanes);
    case SCHEDULE_REDUCE_ALONG:
        return arena_format(arena, "row reduction by %d%s", schedule->team, lanes);
    case SCHEDULE_REDUCE_ACROSS:
        return arena_format(arena, "column reduction by %d%s", schedule->team, lanes);
    case SCHEDULE_SCATTER:
        return arena_format(arena, "scatter by %d", schedule->team);
    case SCHEDULE_RESIDENT:
        return arena_format(arena, "weights on chip%s", formats[schedule->resident.format]);
    case SCHEDULE_ATTENTION:
        return arena_format(arena, "%s by %d rows%s", sweep_name(stage_sweep(schedule->stage)),
                            schedule->attention.step, formats[schedule->attention.format]);
    case SCHEDULE_GEMM:
        break;
    }
    return arena_format(arena, "implicit GEMM %d×%d×%d%s", schedule->shape.rows,
                        schedule->shape.columns, schedule->shape.depth,
                        formats[schedule->shape.format]);
}
