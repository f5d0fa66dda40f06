// Schedules a contraction for the kernels of 16-bit floats: any that instructions for bf16 would
// speed up, and any whose left operand is stored in 16 bits. Widening that inside a microkernel
// would cost Zen 3 three tenths of its speed, so its rows are widened once, as they are gathered.
#include "codegen/cpu/schedule/product.h"

enum {
    LEAST_ROWS = 8,
    LEAST_RUN = 8,   // shorter ones are gathered no faster than f32 multiplies them
    DEPTH_UNIT = 32, // as in prelude/packed/gather_halves.h
    ROW_UNIT = 32,   // kernels may read and write spare rows up to a multiple of this
    // The rows of an item share the work of expanding the right operand, and are themselves read
    // again for each two vectors of columns, from the second-level cache if they fit.
    FEWEST_ITEM_ROWS = 96,
    MOST_ITEM_ROWS = 192,
    NEAR_BYTES = 384 * 1024,
    // Where whole rows do not fit, each item gathers its own pieces of them, and so is wider.
    PIECE_DEPTH = 512,
    PIECE_COLUMNS = 256,
};

static bool steps_evenly(const Nest *nest, const Scalar *left, const Symbol *axis)
{
    return nest_stride(nest, left->access.offset, axis) && !sizes_depend_on(left->guards, axis);
}

// A run goes on for as long as the left operand steps evenly, and its guards do not change.
static void find_runs(const Nest *nest, PackedSchedule *schedule)
{
    const Scalar *left = schedule->left;
    const Symbol *innermost = NULL;
    schedule->run_length = schedule->left_step = size_constant(nest->pool, 1);
    FOR_EACH (axis, nest->stage.reduced)
        if (steps_evenly(nest, left, axis) && !(innermost && size_is(schedule->left_step, 1))) {
            innermost = axis;
            schedule->left_step = nest_stride(nest, left->access.offset, axis);
        }
    SymbolList run = {0};
    for (const Symbol *next = innermost; next;) {
        LIST_PUSH(nest->arena, run, next);
        schedule->run_length = size_multiply(schedule->run_length, next->extent);
        next = NULL;
        FOR_EACH (axis, nest->stage.reduced)
            if (!symbols_contain(run, axis) && steps_evenly(nest, left, axis) &&
                nest_stride(nest, left->access.offset, axis) ==
                    size_multiply(schedule->left_step, schedule->run_length))
                next = axis;
    }
    FOR_EACH (axis, nest->stage.reduced)
        if (!symbols_contain(run, axis)) {
            LIST_PUSH(nest->arena, schedule->taps, axis);
            LIST_PUSH(nest->arena, schedule->terms, axis);
        }
    FOR_EACH_REVERSED (axis, run)
        LIST_PUSH(nest->arena, schedule->terms, axis);
}

static bool has_long_runs(const PackedSchedule *schedule)
{
    return size_is(schedule->left_step, 1) && likely_extent(schedule->run_length) >= LEAST_RUN;
}

static bool can_turn(const Nest *nest, const PackedSchedule *schedule)
{
    const Symbol *line = schedule->rows.count ? LIST_LAST(schedule->rows) : NULL;
    return line && steps_evenly(nest, schedule->left, line) &&
           !sizes_depend_on(nest->stage.guards, line) &&
           size_is(nest_stride(nest, schedule->left->access.offset, line), 1) &&
           likely_extent(line->extent) >= LEAST_RUN;
}

static bool rounding_pays(const Nest *nest, const PackedSchedule *schedule)
{
    return schedule->kernel->extensions && (schedule->turns || has_long_runs(schedule)) &&
           likely_count(schedule->rows) >= LEAST_ROWS &&
           likely_extent(schedule->column->extent) >= LEAST_BF16_SIDE &&
           likely_count(nest->stage.reduced) >= LEAST_BF16_SIDE;
}

static void choose_items(const Nest *nest, const Processor *processor, PackedSchedule *schedule)
{
    int64_t bytes = schedule->kernel->gathered_bytes, depth = most_points(nest->stage.reduced);
    schedule->has_pieces = depth > MOST_GATHERED_BYTES / (FEWEST_ITEM_ROWS * bytes);
    schedule->piece_depth =
        schedule->has_pieces ? PIECE_DEPTH : over_up(depth, DEPTH_UNIT) * DEPTH_UNIT;
    schedule->item_columns = schedule->has_pieces ? PIECE_COLUMNS : ITEM_COLUMNS;
    // Gathering may overrun a row, and rows a power of two apart would share a set of the cache.
    schedule->pitch = schedule->piece_depth + DEPTH_UNIT;
    int64_t near = schedule->has_pieces ? 0 : NEAR_BYTES / (schedule->pitch * bytes);
    schedule->item_rows = even_item_rows(nest, processor, schedule,
                                         smaller(larger(near, FEWEST_ITEM_ROWS), MOST_ITEM_ROWS));
    int64_t rows = over_up(schedule->item_rows, ROW_UNIT) * ROW_UNIT;
    schedule->gathered_bytes = schedule->pitch * ((int64_t)sizeof(int32_t) + rows * bytes);
}

bool schedule_halves(const Nest *nest, const Processor *processor, Arithmetic arithmetic,
                     PackedSchedule *schedule)
{
    ProductSchedule product = {0};
    if (nest->real != ELEMENT_F32 ||
        !find_product_axes(nest, processor_lanes(processor, nest->real), true, &product))
        return false;
    *schedule = (PackedSchedule){
        packed_kernel_for(processor, arithmetic.extensions,
                          (PackedProduct){OPERANDS_HALVES, .most_rows = most_points(product.rows)}),
        product.left,
        product.outer,
        product.rows,
        product.column,
        .right = product.right};
    find_runs(nest, schedule);
    schedule->turns = !has_long_runs(schedule) && can_turn(nest, schedule);
    // Narrow weights are on the left only where they have few columns, which microkernels suit.
    const Buffer *left = schedule->left->access.buffer;
    bool must_widen = buffer_is_narrow(left) &&
                      (!left->variable || buffer_is_narrow(schedule->right->access.buffer));
    if (!must_widen && !rounding_pays(nest, schedule))
        return false;
    choose_items(nest, processor, schedule);
    return true;
}
