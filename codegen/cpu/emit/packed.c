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

// Rounding to bytes makes a chain of about 80 cycles, of which the processor can overlap only two.
// So such an epilogue takes each operation for several vectors before the next.
enum { INTERLEAVED_VECTORS = 4 };

static bool interleaves(const Emitter *emitter, const Symbol *column)
{
    bool rounds = false;
    FOR_EACH (scalar, emitter->nest->scalars)
        rounds |= scalar->kind == SCALAR_POINTWISE && scalar->opcode == OP_ROUND;
    return rounds && size_is_multiple(column->extent, INTERLEAVED_VECTORS * emitter->lanes);
}

static void open_vectors(Emitter *emitter, const Symbol *column)
{
    writer_open_block(emitter->writer, "NNC_UNROLLED for (int vector = 0; vector < %d; vector++)",
                      INTERLEAVED_VECTORS);
    writer_line(emitter->writer,
                "__attribute__((unused)) const int64_t %s = first + vector * NNC_LANES;",
                column->name);
}

static void emit_interleaved(Emitter *emitter, const Symbol *column)
{
    ScalarList scalars = {0};
    FOR_EACH (store, emitter->nest->stage.stores)
        scalar_collect(emitter->arena, store.value, &scalars);
    open_loop(emitter, "first", (Range){"column_begin", "column_end"},
              INTERLEAVED_VECTORS * emitter->lanes);
    FOR_EACH (scalar, scalars) {
        EmittedScalar *value = emitter_value(emitter, scalar);
        if (!(value->needs & axis_scope(emitter, column))) {
            natural_code(emitter, scalar);
            continue;
        }
        const char *each = arena_format(emitter->arena, "each_%s", value->name);
        writer_line(emitter->writer, "%s %s[%d];", vector_type(emitter, scalar->element), each,
                    INTERLEAVED_VECTORS);
        open_vectors(emitter, column);
        writer_line(emitter->writer, "%s[vector] = %s;", each, natural_code(emitter, scalar));
        writer_close_block(emitter->writer);
        value->name = arena_format(emitter->arena, "%s[vector]", each);
    }
    open_vectors(emitter, column);
    emit_stores(emitter);
    writer_close_block(emitter->writer);
}

static void emit_epilogue(Emitter *emitter, const PackedSchedule *schedule, Element element)
{
    const Symbol *column = schedule->column;
    open_item_rows(emitter, schedule);
    const char *guards = guards_test(emitter->arena, emitter->nest->stage.guards);
    if (guards)
        writer_line(emitter->writer, "if (!(%s))\n    continue;", guards);
    emitter->vector_axis = column;
    emitter->accumulators[0] =
        arena_format(emitter->arena, "*(%s *)&sums[row * %" PRId64 " + %s - column_begin]",
                     vector_type(emitter, element), schedule->item_columns, column->name);
    if (interleaves(emitter, column)) {
        emit_interleaved(emitter, column);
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
