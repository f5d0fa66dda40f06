#include "codegen/cpu/schedule/packed.h"

#include "codegen/common/packed_weights.h"
#include "codegen/cpu/schedule/product.h"
#include "ir/tensor/words.h"

enum { ITEM_ROWS = 100 }; // share each chunk of the weights while it is in the first-level cache

// ---- The axes ----

static bool steps_by(const Nest *nest, const Scalar *load, const Symbol *axis, int64_t step)
{
    const Size *stride = nest_stride(nest, load->access.offset, axis);
    return stride && size_is(stride, step);
}

static bool uses(const Scalar *load, const Symbol *axis)
{
    return load &&
           (size_depends_on(load->access.offset, axis) || sizes_depend_on(load->guards, axis));
}

const Size *panel_step(const Scalar *load, const Symbol *column)
{
    const Size *offset = load->access.offset;
    const Size *panel = size_constant(offset->pool, load->access.buffer->layout.panel);
    return size_subtract(size_substitute(offset, column, panel),
                         size_substitute(offset, column, size_constant(offset->pool, 0)));
}

// Kernels read whole vectors of columns, up to the end of a panel.
static bool lies_in_panels(const Scalar *load, const Symbol *column, int64_t panel)
{
    if (!load)
        return true;
    const Size *offset = load->access.offset;
    return load->access.buffer->layout.panel == panel && !load->guards.count &&
           offset_is_contiguous(offset, column, panel) &&
           size_is_constant(panel_step(load, column)) &&
           size_is_multiple(size_substitute(offset, column, size_constant(offset->pool, 0)), panel);
}

static bool find_parallel_axes(const Nest *nest, PackedSchedule *schedule, int64_t width)
{
    int64_t panel = schedule->words->access.buffer->layout.panel;
    if (!panel || panel % width || ITEM_COLUMNS % panel)
        return false;
    FOR_EACH (axis, nest->stage.axes)
        if (!uses(schedule->words, axis) && !uses(schedule->zeros, axis) &&
            !uses(schedule->scales, axis))
            LIST_PUSH(nest->arena, schedule->rows, axis);
        else if (!schedule->column && !uses(schedule->left, axis) &&
                 lies_in_panels(schedule->words, axis, panel) &&
                 lies_in_panels(schedule->zeros, axis, panel) &&
                 lies_in_panels(schedule->scales, axis, panel))
            schedule->column = axis;
        else
            LIST_PUSH(nest->arena, schedule->outer, axis);
    return schedule->column;
}

// The reduced axes but that of the fields, innermost first, if they go through a column's words.
static bool order_by_words(const Nest *nest, PackedSchedule *schedule, const Symbol *field,
                           SymbolList *order)
{
    int64_t panel = schedule->words->access.buffer->layout.panel;
    schedule->word_count = 1;
    for (size_t round = 1; round < nest->stage.reduced.count; round++)
        FOR_EACH (axis, nest->stage.reduced)
            if (size_is_constant(axis->extent) && !symbols_contain(*order, axis) &&
                steps_by(nest, schedule->words, axis, panel * schedule->word_count)) {
                LIST_PUSH(nest->arena, *order, axis);
                schedule->word_count *= axis->extent->constant;
            }
    return order->count + 1 == nest->stage.reduced.count && !uses(schedule->words, field) &&
           !uses(schedule->zeros, field) && !uses(schedule->scales, field);
}

// How far the load moves from block to block along these axes; -1 if that varies.
static int64_t block_step(const Nest *nest, const Scalar *load, SymbolList blocks)
{
    int64_t panel = load ? load->access.buffer->layout.panel : 0;
    int64_t step = blocks.count && uses(load, blocks.items[0]) ? panel : 0, expected = step;
    FOR_EACH (axis, blocks) {
        if (!steps_by(nest, load, axis, expected))
            return -1;
        expected *= axis->extent->constant;
    }
    return step;
}

static bool find_blocks(const Nest *nest, PackedSchedule *schedule, SymbolList order)
{
    schedule->block_words = 1;
    while (order.count && !uses(schedule->zeros, *order.items) &&
           !uses(schedule->scales, *order.items)) {
        schedule->block_words *= (*order.items)->extent->constant;
        order = (SymbolList){order.items + 1, order.count - 1, 0};
    }
    schedule->zero_step = block_step(nest, schedule->zeros, order);
    schedule->scale_step = block_step(nest, schedule->scales, order);
    return schedule->zero_step >= 0 && schedule->scale_step >= 0;
}

// A run goes on for as long as the left operand steps evenly, and its guards do not change.
static bool find_runs(const Nest *nest, PackedSchedule *schedule, const Symbol *field,
                      SymbolList order)
{
    const Scalar *left = schedule->left;
    schedule->left_step = nest_stride(nest, left->access.offset, field);
    if (!schedule->left_step || sizes_depend_on(left->guards, field))
        return false;
    schedule->run_length = field->extent;
    size_t joined = 0;
    for (; joined < order.count && !sizes_depend_on(left->guards, order.items[joined]) &&
           nest_stride(nest, left->access.offset, order.items[joined]) ==
               size_multiply(schedule->left_step, schedule->run_length);
         joined++)
        schedule->run_length = size_multiply(schedule->run_length, order.items[joined]->extent);
    FOR_EACH_REVERSED (axis, order)
        if (axis_index >= joined)
            LIST_PUSH(nest->arena, schedule->taps, axis);
    return true;
}

static const Size *find_row_step(const Nest *nest, const PackedSchedule *schedule)
{
    if (!schedule->kernel->reads_in_place || schedule->taps.count || schedule->rows.count > 1 ||
        schedule->left->guards.count || !size_is(schedule->left_step, 1))
        return NULL;
    const Size *step = schedule->rows.count ? nest_stride(nest, schedule->left->access.offset,
                                                          schedule->rows.items[0])
                                            : size_constant(nest->pool, 0);
    return step && size_is_multiple(size_times(step, schedule->kernel->gathered_bytes),
                                    sizeof(int32_t))
               ? step
               : NULL;
}

int64_t even_item_rows(const Nest *nest, const Processor *processor, const PackedSchedule *schedule,
                       int64_t most)
{
    int64_t block = smaller(packed_block_rows(schedule->kernel, processor), most);
    int64_t blocks = most / block;
    const Size *rows = axes_count(nest->pool, schedule->rows);
    if (size_upper_bound(rows) <= most)
        return larger(size_upper_bound(rows), 1);
    if (size_is_constant(rows))
        blocks = over_up(over_up(rows->constant, block), over_up(rows->constant, blocks * block));
    return blocks * block;
}

static bool choose_items(const Nest *nest, const Processor *processor, PackedSchedule *schedule)
{
    enum { SPARE_BYTES = 256 }; // kernels settle whole vectors
    int64_t row_bytes = schedule->row_step ? 0
                                           : schedule->word_count * (WORD_BITS / schedule->bits) *
                                                 schedule->kernel->gathered_bytes;
    int64_t most = smaller(MOST_GATHERED_BYTES / larger(row_bytes, 1), ITEM_ROWS);
    if (!most)
        return false;
    schedule->item_rows = even_item_rows(nest, processor, schedule, most);
    schedule->gathered_bytes = row_bytes ? schedule->item_rows * row_bytes + SPARE_BYTES : 0;
    return true;
}

static bool suits_fixed_point(const PackedSchedule *schedule)
{
    enum { GROUP = 32 }; // as in prelude/packed/fixed_row.h
    return schedule->row_step && most_points(schedule->rows) == 1 &&
           schedule->block_words * (WORD_BITS / schedule->bits) % GROUP == 0 &&
           schedule->run_length->constant * (int64_t)sizeof(float) <= MOST_GATHERED_BYTES;
}

bool schedule_packed(const Nest *nest, const Processor *processor, Arithmetic arithmetic,
                     PackedSchedule *schedule)
{
    const Stage *stage = &nest->stage;
    if (stage->anchor != ANCHOR_CONTRACT || stage->guards.count || nest->real != ELEMENT_F32)
        return false;
    const Scalar *term = stage->accumulators.items[0].term;
    PackedOperands operands = term->element == ELEMENT_I32 ? OPERANDS_BYTES : OPERANDS_WIDENED;
    PackedWeights weights =
        operands == OPERANDS_BYTES ? find_byte_weights(stage) : find_widened_weights(stage);
    *schedule = (PackedSchedule){.left = term->operands[0],
                                 .words = weights.word,
                                 .zeros = weights.zero,
                                 .scales = weights.scale,
                                 .bits = weights.bits,
                                 .item_columns = ITEM_COLUMNS};
    const Symbol *field = weights.field;
    SymbolList order = {0};
    if (!field || (operands == OPERANDS_WIDENED && !is_load_of(schedule->left, STORED_FULL)) ||
        !find_parallel_axes(nest, schedule, 2 * processor_lanes(processor, nest->real)) ||
        !order_by_words(nest, schedule, field, &order) || !find_blocks(nest, schedule, order) ||
        !find_runs(nest, schedule, field, order))
        return false;
    PackedProduct product = {operands, most_points(schedule->rows), weights.is_small};
    schedule->kernel = packed_kernel_for(processor, arithmetic.extensions, product);
    schedule->row_step = find_row_step(nest, schedule);
    if (arithmetic.rounds_rows && operands == OPERANDS_WIDENED && suits_fixed_point(schedule)) {
        product.operands = OPERANDS_ONE_ROW;
        schedule->kernel = packed_kernel_for(processor, arithmetic.extensions, product);
        schedule->row_step = NULL;
    }
    return choose_items(nest, processor, schedule);
}

const Size *packed_row_items(SizePool *pool, const PackedSchedule *schedule)
{
    return size_over_up(axes_count(pool, schedule->rows), schedule->item_rows);
}

const Size *packed_items(SizePool *pool, const PackedSchedule *schedule)
{
    return size_multiply(
        size_multiply(axes_count(pool, schedule->outer), packed_row_items(pool, schedule)),
        size_over_up(schedule->column->extent, schedule->item_columns));
}

const char *packed_summary(Arena *arena, const PackedSchedule *schedule)
{
    PackedOperands operands = schedule->kernel->operands;
    if (operands == OPERANDS_HALVES)
        return arena_format(arena, "16-bit product by %s", schedule->kernel->name);
    return operands == OPERANDS_BYTES
               ? arena_format(arena, "integer product by %s", schedule->kernel->name)
               : arena_format(arena, "%s with int%d weights",
                              operands == OPERANDS_ONE_ROW ? "fixed-point row" : "product",
                              schedule->bits);
}
