// Prints the items of a contraction around their kernel (prelude/packed/).
#include "codegen/cpu/emit/packed.h"

#include <inttypes.h>

const char *run_address(const Emitter *emitter, const Scalar *load, SymbolList defined)
{
    const Size *offset = load->access.offset;
    FOR_EACH (axis, emitter->nest->stage.reduced)
        if (!symbols_contain(defined, axis))
            offset = size_substitute(offset, axis, size_constant(offset->pool, 0));
    return arena_format(emitter->arena, "&%s[%s]", buffer_name(emitter->arena, load->access.buffer),
                        size_code(offset));
}

void open_item_rows(Emitter *emitter, const PackedSchedule *schedule)
{
    open_loop(emitter, "row", (Range){"0", "rows"}, 1);
    emit_digits(emitter->writer, schedule->rows, "(first_row + row)");
}

// A row at a time, since a processor drops the prefetches that it has no room for.
static void emit_next_prefetches(Emitter *emitter, const PackedSchedule *schedule)
{
    Writer *writer = emitter->writer;
    AccessList far = far_accesses(emitter->nest, schedule->rows, schedule->column);
    if (!far.count)
        return;
    writer_open_block(writer, "%s", "");
    writer_line(writer, "const int64_t %s = column_end < %s ? column_end : 0;",
                schedule->column->name, size_code(schedule->column->extent));
    writer_line(writer, "const int64_t next_row = first_row + row + (%s ? 0 : rows);",
                schedule->column->name);
    emit_digits(writer, schedule->rows, "next_row");
    FOR_EACH (access, far)
        emit_prefetch(emitter, access, schedule->item_columns);
    writer_close_block(writer);
}

static void emit_epilogue(Emitter *emitter, const PackedSchedule *schedule, Element element)
{
    const Symbol *column = schedule->column;
    open_item_rows(emitter, schedule);
    emit_next_prefetches(emitter, schedule);
    const char *guards = guards_test(emitter->arena, emitter->nest->stage.guards);
    if (guards)
        writer_line(emitter->writer, "if (!(%s))\n    continue;", guards);
    emitter->vector_axis = column;
    emitter->accumulators[0] =
        arena_format(emitter->arena, "*(%s *)&sums[row * %" PRId64 " + %s - column_begin]",
                     vector_type(emitter, element), schedule->item_columns, column->name);
    enum { COPIES = 4 };
    if (size_is_multiple(column->extent, COPIES * emitter->lanes) &&
        interleaving_pays(emitter->nest, COPIES)) {
        open_loop(emitter, "first", (Range){"column_begin", "column_end"}, COPIES * emitter->lanes);
        emit_interleaved_stores(emitter, COPIES, axis_scope(emitter, column),
                                arena_format(emitter->arena,
                                             "const int64_t %s = first + copy * NNC_LANES;\n",
                                             column->name));
    } else {
        open_loop(emitter, column->name, (Range){"column_begin", "column_end"}, emitter->lanes);
        emit_lane_count(emitter);
        emit_stores(emitter);
    }
    writer_close_block(emitter->writer);
    writer_close_block(emitter->writer);
}

// Columns are innermost, so that neighbouring items share their gathered rows.
void emit_packed(Emitter *emitter, const PackedSchedule *schedule, int64_t gathered_offset)
{
    SizePool *pool = emitter->nest->pool;
    Writer *writer = emitter->writer;
    Element element = emitter->nest->stage.accumulators.items[0].term->element;
    const Size *column_items = size_over_up(schedule->column->extent, schedule->item_columns);
    writer_line(writer, "%s *const sums = (void *)scratch;", scalar_type(element));
    if (!schedule->row_step)
        writer_line(writer, "char *const gathered_rows = scratch + %" PRId64 ";", gathered_offset);
    if (!schedule->row_step && !schedule->has_pieces)
        writer_line(writer, "int64_t gathered = -1%s;",
                    schedule->kernel->settles ? ", note = 0" : "");
    if (schedule->kernel->tile_instruction)
        writer_line(writer, "NNC_TAKE_TILES();");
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
    const char *group = arena_format(emitter->arena, "item / %s", size_operand_code(column_items));
    if (schedule->words)
        emit_word_products(emitter, schedule, group);
    else
        emit_half_products(emitter, schedule, group);
    emit_epilogue(emitter, schedule, element);
    writer_close_block(writer);
    if (schedule->kernel->tile_instruction)
        writer_line(writer, "NNC_RELEASE_TILES();");
}
