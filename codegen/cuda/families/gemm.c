// The family of implicit GEMMs, in which a block takes a tile of a product.
#include "codegen/cuda/families/gemm.h"

enum { MAX_EARLY_LOADS = 2 }; // of one operand; they hold registers during the product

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
        if (!size_depends_on_any(guard, other_axes))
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

// Packed weights are padded, and sums of the padding are never stored.
static bool ends_in_padding(const Operand *operand)
{
    const Buffer *buffer = operand->value->access.buffer;
    return buffer->kind == BUFFER_VARIABLE && buffer->layout.panel &&
           buffer->layout.panel % PADDED_LANES == 0 && !operand->along_depth &&
           operand->axes.count == 1;
}

bool operand_has_vectors(const Operand *operand, SymbolList reduced, int width)
{
    const Scalar *load = operand->value;
    const Symbol *axis = innermost(operand->along_depth ? reduced : operand->axes);
    return load->kind == SCALAR_LOAD && axis && !sizes_depend_on(operand->guards, axis) &&
           access_is_vector(&load->access, load->guards, (Lanes){axis, width}) &&
           (size_is_multiple(axis->extent, width) || ends_in_padding(operand));
}

static void vectorize_operand(Arena *arena, Operand *operand, SymbolList reduced)
{
    ScalarList scalars = {0};
    scalar_collect(arena, operand->value, &scalars);
    const Symbol *axis = innermost(operand->along_depth ? reduced : operand->axes);
    Lanes lanes = at_most_16_bytes((Lanes){axis, MAX_LANES}, operand->value->element);
    operand->lanes = operand_has_vectors(operand, reduced, lanes.width)
                         ? lanes
                         : at_most_16_bytes(widest_lanes(axis, operand->guards, scalars, NULL),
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
            !access->displacement && size_depends_on_any(access->offset, operand->axes) &&
            size_depends_on_any(access->offset, reduced) && operand->early.count < MAX_EARLY_LOADS)
            LIST_PUSH(arena, operand->early, scalar);
    }
}

Schedule outline_gemm(const Scheduler *scheduler, const Stage *stage)
{
    Arena *arena = size_pool_arena(scheduler->pool);
    Roles roles = stage_roles(arena, stage);
    const Scalar *product = stage->accumulators.items[0].term;
    Operand left = {.value = product->operands[0], .axes = roles.rows};
    Operand right = {.value = product->operands[1], .axes = roles.columns};
    const Symbol *left_axis = orient_operand(scheduler, stage, &left, roles.columns);
    const Symbol *right_axis = orient_operand(scheduler, stage, &right, roles.rows);
    const Symbol *field = find_widening(arena, stage).field;
    right_axis = field && right.along_depth ? field : right_axis;
    SymbolList reduced =
        axes_ending_in(arena, axes_ending_in(arena, stage->reduced, right_axis), left_axis);
    vectorize_operand(arena, &left, reduced);
    vectorize_operand(arena, &right, reduced);
    if (field && right_axis == field &&
        field == innermost(reduced)) // a thread then loads a word once
        right.lanes = (Lanes){field, MAX_LANES};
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

const Size *gemm_jobs(SizePool *pool, const Schedule *schedule)
{
    return size_multiply(
        axes_count(pool, schedule->axes),
        size_multiply(tiles_along(pool, schedule, 0), tiles_along(pool, schedule, 1)));
}

static Schedule count_gemm_jobs(SizePool *pool, const Work *work, Schedule schedule)
{
    schedule.jobs = gemm_jobs(pool, &schedule);
    schedule.pipeline = gemm_pipeline(work, schedule.shape);
    int64_t least = gemm_scratch_bytes(schedule.shape, work->element_bytes);
    int64_t tiles = pipeline_bytes(work, schedule.shape, schedule.pipeline);
    schedule.scratch_bytes = tiles > least ? tiles : least;
    return schedule;
}

static bool matches(const Scheduler *scheduler, const Draft *draft)
{
    (void)scheduler;
    return draft->mapping.kind == MAPPING_GEMM;
}

static Schedule complete(const Scheduler *scheduler, const Draft *draft)
{
    Schedule schedule = outline_gemm(scheduler, draft->stage);
    schedule.shape = draft->mapping.shape;
    schedule.hungry = mapping_is_hungry(draft);
    return count_gemm_jobs(scheduler->pool, draft->work, schedule);
}

const char *tile_text(Arena *arena, const Schedule *schedule)
{
    GemmShape shape = schedule->shape;
    int depth = shape.depth * (multiplies_bytes(schedule->stage) ? BYTES_IN_WORD : 1);
    return arena_format(arena, "%d×%d×%d%s", shape.rows, shape.columns, depth,
                        product_format_text(arena, schedule));
}

static const char *text(Arena *arena, const Schedule *schedule)
{
    return arena_format(arena, "implicit GEMM %s", tile_text(arena, schedule));
}

static DeviceFiles files(const Schedule *schedule)
{
    return FILE_COPIES | FILE_GEMM | (multiplies_bytes(schedule->stage) ? FILE_FORMATS : 0) |
           (schedule->shape.format == FORMAT_FULL ? 0 : FILE_FORMATS | FILE_MMA);
}

const Family gemm_family = {0, matches, complete, mapped_cost, emit_gemm_job, text, files};
