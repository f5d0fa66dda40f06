// Prints a contraction with packed weights around its kernel (prelude/packed/).
#include "codegen/cpu/emit/packed.h"

#include "ir/tensor/words.h"

#include <inttypes.h>

// Of the load, with the axes that are not in `defined` at 0, among the reduced ones.
static const char *address(const Emitter *emitter, const Scalar *load, SymbolList defined)
{
    const Size *offset = load->access.offset;
    FOR_EACH (axis, emitter->nest->stage.reduced)
        if (!symbols_contain(defined, axis))
            offset = size_substitute(offset, axis, size_constant(offset->pool, 0));
    return arena_format(emitter->arena, "&%s[%s]", buffer_name(emitter->arena, load->access.buffer),
                        size_code(offset));
}

static int64_t row_length(const PackedSchedule *schedule)
{
    return schedule->word_count * (WORD_BITS / schedule->bits);
}

static void open_rows(Emitter *emitter, const PackedSchedule *schedule)
{
    open_loop(emitter, "row", (Range){"0", "rows"}, 1);
    emit_digits(emitter->writer, schedule->rows, "(first_row + row)");
}

static void emit_gathering(Emitter *emitter, const PackedSchedule *schedule, const char *group)
{
    Writer *writer = emitter->writer;
    writer_open_block(writer, "if (gathered != %s)", group);
    writer_line(writer, "gathered = %s;", group);
    writer_line(writer, "nnc_gathered *to = left;");
    open_rows(emitter, schedule);
    FOR_EACH (tap, schedule->taps)
        open_loop(emitter, tap->name, (Range){"0", size_code(tap->extent)}, 1);
    const char *inside = guards_test(emitter->arena, schedule->left->guards);
    if (inside)
        writer_print(writer,
                     "if (!(%s))\n    __builtin_memset(to, 0, %" PRId64 " * sizeof *to);\nelse ",
                     inside, schedule->run_length);
    writer_line(writer, "nnc_gather_left(to, %s, %s, %" PRId64 ", %d);",
                address(emitter, schedule->left, schedule->taps), size_code(schedule->left_step),
                schedule->run_length, schedule->bits);
    if (schedule->taps.count || most_points(schedule->rows) > 1)
        writer_line(writer, "to += %" PRId64 ";", schedule->run_length);
    for (size_t i = 0; i < schedule->taps.count + 2; i++)
        writer_close_block(writer);
}

static void emit_products(Emitter *emitter, const PackedSchedule *schedule)
{
    Writer *writer = emitter->writer;
    const SymbolList none = {0};
    const Symbol *column = schedule->column;
    writer_open_block(writer, "%s", "");
    writer_line(writer, "const int64_t %s = column_begin;", column->name);
    if (schedule->row_step) {
        emit_digits(writer, schedule->rows, "first_row");
        writer_line(writer, "const nnc_gathered *const left = %s;",
                    address(emitter, schedule->left, none));
    }
    writer_line(writer, "const nnc_packed right = {column_end - column_begin,");
    writer_print(
        writer, "    %s, %" PRId64 ", %s, %" PRId64 ", %d", address(emitter, schedule->words, none),
        schedule->words->access.buffer->layout.panel,
        size_code(panel_step(schedule->words, column)), schedule->word_count, schedule->bits);
    if (schedule->scales)
        writer_print(writer, ", %" PRId64 ",\n    %s,\n    %s, %" PRId64 ", %" PRId64 ", %s, %s",
                     schedule->block_words, address(emitter, schedule->zeros, none),
                     address(emitter, schedule->scales, none), schedule->zero_step,
                     schedule->scale_step, size_code(panel_step(schedule->zeros, column)),
                     size_code(panel_step(schedule->scales, column)));
    writer_line(writer, "};");
    const Size *row_step = schedule->row_step
                               ? schedule->row_step
                               : size_constant(emitter->nest->pool, row_length(schedule));
    writer_line(writer, "nnc_multiply_packed(sums, %" PRId64 ", left, %s, rows, right);",
                schedule->item_columns, size_code(row_step));
    writer_close_block(writer);
}

static void emit_epilogue(Emitter *emitter, const PackedSchedule *schedule, Element element)
{
    const Symbol *column = schedule->column;
    open_rows(emitter, schedule);
    emitter->vector_axis = column;
    emitter->accumulators[0] =
        arena_format(emitter->arena, "*(%s *)&sums[row * %" PRId64 " + %s - column_begin]",
                     vector_type(emitter, element), schedule->item_columns, column->name);
    open_loop(emitter, column->name, (Range){"column_begin", "column_end"}, emitter->lanes);
    emit_lane_count(emitter);
    emit_stores(emitter);
    writer_close_block(emitter->writer);
    writer_close_block(emitter->writer);
}

// Columns are innermost, so that neighbouring items share their gathered rows.
void emit_packed(Emitter *emitter, const PackedSchedule *schedule)
{
    SizePool *pool = emitter->nest->pool;
    Writer *writer = emitter->writer;
    Element element = emitter->nest->stage.accumulators.items[0].term->element;
    const Size *column_items = size_over_up(schedule->column->extent, schedule->item_columns);
    writer_line(writer, "%s *const sums = (void *)scratch;", scalar_type(element));
    if (!schedule->row_step)
        writer_line(writer,
                    "nnc_gathered *const left = (void *)(sums + %" PRId64
                    ");\nint64_t gathered = -1;",
                    schedule->item_rows * schedule->item_columns);
    open_loop(emitter, "item", (Range){"begin", "end"}, 1);
    SymbolList digits = {0};
    FOR_EACH (axis, schedule->outer)
        LIST_PUSH(emitter->arena, digits, axis);
    LIST_PUSH(emitter->arena, digits,
              symbol_create(pool, "row_item", packed_row_items(pool, schedule)));
    LIST_PUSH(emitter->arena, digits, symbol_create(pool, "column_item", column_items));
    emit_digits(writer, digits, "item");
    const Size *rows = axes_count(pool, schedule->rows);
    writer_line(writer, "const int64_t first_row = row_item * %" PRId64 ";", schedule->item_rows);
    if (size_upper_bound(rows) <= schedule->item_rows)
        writer_line(writer, "const int64_t rows = %s;", size_code(rows));
    else
        writer_line(writer, "const int64_t rows = nnc_minimum(%s - first_row, %" PRId64 ");",
                    size_code(rows), schedule->item_rows);
    writer_line(writer, "const int64_t column_begin = column_item * %" PRId64 ";",
                schedule->item_columns);
    writer_line(writer, "const int64_t column_end = nnc_minimum(column_begin + %" PRId64 ", %s);",
                schedule->item_columns, size_code(schedule->column->extent));
    if (!schedule->row_step)
        emit_gathering(emitter, schedule,
                       arena_format(emitter->arena, "item / %s", size_operand_code(column_items)));
    emit_products(emitter, schedule);
    emit_epilogue(emitter, schedule, element);
    writer_close_block(writer);
}
