// The family in which a thread, or a team of threads, takes a point or a vector of them.
#include "codegen/cuda/families/family.h"

#include <math.h>

enum {
    MIN_VECTOR_TERMS = 16 * THREADS, // for vectors in a reduction across its points
    SCATTER_TEAM = 64,
    MAX_UNROLLED = 4,
    MAX_UNROLLED_SCALARS = 12,
};

static double most_points(const Scheduler *scheduler, SymbolList axes)
{
    return points_at(scheduler, axes, SCENARIO_COUNT - 1);
}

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
    if (destination->displacement && !size_depends_on_any(destination->offset, stage->reduced) &&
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
    // With packed weights, a thread takes neighbouring fields, and so loads their word once.
    const Symbol *field = find_widening(arena, stage).field;
    axis = field ? field : axis;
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

Schedule outline_teams(const Scheduler *scheduler, const Stage *stage)
{
    if (!scheduler->optimize)
        return generic_schedule(stage);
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

// A warp for each row of the weights reads whole sectors. Larger teams
// only fill idle processors, since every further block repeats the kernel's common part.
int row_team(const Scheduler *scheduler, const Schedule *schedule)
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

static bool matches(const Scheduler *scheduler, const Draft *draft)
{
    (void)scheduler;
    return draft->work && draft->mapping.kind == MAPPING_TEAMS;
}

static Schedule complete(const Scheduler *scheduler, const Draft *draft)
{
    Schedule schedule = outline_teams(scheduler, draft->stage);
    if (scheduler->optimize && draft->stage->accumulators.count) {
        schedule.team = draft->mapping.team;
        fit_job_to_short_rows(scheduler, &schedule);
        schedule.unrolled = unrolled_steps(scheduler, &schedule);
        schedule.hungry = mapping_is_hungry(draft);
    }
    return count_team_jobs(scheduler->pool, schedule);
}

static const char *text(Arena *arena, const Schedule *schedule)
{
    int width = schedule->lanes.width;
    const char *lanes = width > 1 ? arena_format(arena, " ×%d", width) : "";
    switch (schedule->kind) {
    case SCHEDULE_ELEMENTWISE:
        return arena_format(arena, "element-wise%s", lanes);
    case SCHEDULE_REDUCE_ALONG:
        return arena_format(arena, "row reduction by %d%s%s", schedule->team, lanes,
                            product_format_text(arena, schedule));
    case SCHEDULE_REDUCE_ACROSS:
        return arena_format(arena, "column reduction by %d%s%s", schedule->team, lanes,
                            product_format_text(arena, schedule));
    case SCHEDULE_SCATTER:
        return arena_format(arena, "scatter by %d", schedule->team);
    default:
        return "thread per output";
    }
}

static DeviceFiles files(const Schedule *schedule)
{
    return multiplies_bytes(schedule->stage) ? FILE_FORMATS : 0;
}

const Family team_family = {0, matches, complete, mapped_cost, emit_team_job, text, files};
