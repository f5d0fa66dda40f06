// Prints how an item gathers and multiplies 16-bit floats (prelude/packed/halves.h).
#include "codegen/cpu/emit/packed.h"

#include <inttypes.h>

static const char *both(Arena *arena, const char *first, const char *second)
{
    return first && second ? arena_format(arena, "%s && %s", first, second)
           : first         ? first
                           : second;
}

static const char *left_test(const Emitter *emitter, const PackedSchedule *schedule)
{
    return both(emitter->arena, guards_test(emitter->arena, emitter->nest->stage.guards),
                guards_test(emitter->arena, schedule->left->guards));
}

// Stores the offset of the term of that number within the piece, if there is such a term.
static void emit_place(Emitter *emitter, const PackedSchedule *schedule, const char *place,
                       const char *term, const Size *offset, const char *test)
{
    emit_digits(emitter->writer, schedule->terms,
                arena_format(emitter->arena, "(uint64_t)(first_term + %s)", term));
    writer_line(emitter->writer, "%s = %s ? %s : NNC_ABSENT;", place,
                both(emitter->arena, arena_format(emitter->arena, "%s < depth", term), test),
                size_code(offset));
}

static const Size *first_line(const PackedSchedule *schedule)
{
    const Size *offset = schedule->right->access.offset;
    return size_substitute(offset, schedule->column, size_constant(offset->pool, 0));
}

static void emit_runs(Emitter *emitter, const PackedSchedule *schedule)
{
    Writer *writer = emitter->writer;
    const char *length = size_operand_code(schedule->run_length);
    const char *step = size_operand_code(schedule->left_step);
    open_item_rows(emitter, schedule);
    writer_open_block(writer, "for (int64_t term = 0, count; term < depth; term += count)");
    writer_line(writer, "nnc_gathered *const to = left + row * %" PRId64 " + term;",
                schedule->pitch);
    if (schedule->has_pieces) {
        writer_line(writer, "const int64_t within = (first_term + term) %% %s;", length);
        writer_line(writer, "count = nnc_minimum(%s - within, depth - term);", length);
    } else {
        writer_line(writer, "const int64_t within = 0;\ncount = %s;", length);
    }
    emit_digits(writer, schedule->taps,
                arena_format(emitter->arena, "(first_term + term) / %s", length));
    const char *inside = left_test(emitter, schedule);
    if (inside)
        writer_print(writer, "if (!(%s))\n    nnc_gather_zeros(to, count);\nelse ", inside);
    writer_line(writer, "nnc_gather_left(to, %s, %s + within * %s, %s, count);",
                storage_code(schedule->left->access.buffer->layout.stored),
                run_address(emitter, schedule->left, schedule->taps), step, step);
    writer_close_block(writer);
    writer_close_block(writer);
}

static void emit_turns(Emitter *emitter, const PackedSchedule *schedule)
{
    Writer *writer = emitter->writer;
    const Access *left = &schedule->left->access;
    const Symbol *line = LIST_LAST(schedule->rows);
    open_loop(emitter, "term", (Range){"0", "depth"}, emitter->lanes);
    writer_open_block(writer, "for (int64_t row = 0, count; row < rows; row += count)");
    emit_digits(writer, schedule->rows, "(first_row + row)");
    writer_line(writer, "count = nnc_clamp_lane(nnc_minimum(rows - row, %s));",
                size_code(size_subtract(line->extent, line->value)));
    writer_line(writer, "int32_t places[NNC_LANES];");
    open_loop(emitter, "lane", (Range){"0", "NNC_LANES"}, 1);
    emit_place(emitter, schedule, "places[lane]", "term + lane", left->offset,
               left_test(emitter, schedule));
    writer_close_block(writer);
    writer_line(writer,
                "nnc_gather_turned(left + row * %" PRId64 " + term, %" PRId64
                ", %s, %s, places, count);",
                schedule->pitch, schedule->pitch, storage_code(left->buffer->layout.stored),
                buffer_name(emitter->arena, left->buffer));
    writer_close_block(writer);
    writer_close_block(writer);
}

static void emit_gathering(Emitter *emitter, const PackedSchedule *schedule)
{
    Writer *writer = emitter->writer;
    writer_line(writer, "const int64_t padded = nnc_padded_depth(depth);");
    open_loop(emitter, "term", (Range){"0", "padded"}, 1);
    emit_place(emitter, schedule, "lines[term]", "term", first_line(schedule),
               guards_test(emitter->arena, schedule->right->guards));
    writer_close_block(writer);
    if (schedule->turns)
        emit_turns(emitter, schedule);
    else
        emit_runs(emitter, schedule);
    writer_line(writer,
                "for (int64_t row = 0; row < rows; row++)\n"
                "    nnc_gather_zeros(left + row * %" PRId64 " + depth, padded - depth);",
                schedule->pitch);
}

// The right operand is known to be within bounds only if some row passes the stage's guards.
static void emit_skip(Emitter *emitter, const PackedSchedule *schedule)
{
    const char *guards = guards_test(emitter->arena, emitter->nest->stage.guards);
    if (!guards)
        return;
    writer_line(emitter->writer, "bool is_wanted = false;");
    open_item_rows(emitter, schedule);
    writer_line(emitter->writer, "is_wanted |= %s;", guards);
    writer_close_block(emitter->writer);
    writer_line(emitter->writer, "if (!is_wanted)\n    continue;");
}

static void emit_shifts(Emitter *emitter, const PackedSchedule *schedule)
{
    const char *column = schedule->column->name;
    writer_line(emitter->writer, "int32_t shifts[%" PRId64 "];",
                schedule->item_columns / emitter->lanes);
    open_loop(emitter, column, (Range){"column_begin", "column_end"}, emitter->lanes);
    writer_line(emitter->writer, "shifts[(%s - column_begin) / NNC_LANES] = %s;", column,
                size_code(size_subtract(schedule->right->access.offset, first_line(schedule))));
    writer_close_block(emitter->writer);
}

void emit_half_products(Emitter *emitter, const PackedSchedule *schedule, const char *group)
{
    Writer *writer = emitter->writer;
    const Buffer *right = schedule->right->access.buffer;
    const char *all = size_code(axes_count(emitter->nest->pool, schedule->terms));
    emit_skip(emitter, schedule);
    emit_shifts(emitter, schedule);
    writer_line(writer, "int32_t *const lines = (void *)gathered_rows;");
    writer_line(writer, "nnc_gathered *const left = (void *)(lines + %" PRId64 ");",
                schedule->pitch);
    if (schedule->has_pieces) {
        writer_open_block(writer,
                          "for (int64_t first_term = 0; !first_term || first_term < %s; "
                          "first_term += %" PRId64 ")",
                          all, schedule->piece_depth);
        writer_line(writer, "const int64_t depth = nnc_minimum(%s - first_term, %" PRId64 ");", all,
                    schedule->piece_depth);
        emit_gathering(emitter, schedule);
    } else {
        writer_open_block(writer, "%s", "");
        writer_line(writer, "const int64_t first_term = 0, depth = %s;", all);
        writer_open_block(writer, "if (gathered != %s)", group);
        writer_line(writer, "gathered = %s;", group);
        emit_gathering(emitter, schedule);
        writer_close_block(writer);
    }
    int64_t panel = right->layout.panel;
    bool has_spare_columns = panel && panel % emitter->lanes == 0 &&
                             size_is_multiple(first_line(schedule), emitter->lanes);
    writer_line(writer,
                "nnc_multiply_halves((nnc_item){sums, left, %" PRId64 ", %" PRId64 ", rows},\n"
                "    (nnc_lines){%s, %s, lines, shifts, depth, column_end - column_begin,\n"
                "                %s, %" PRId64 ", first_term > 0});",
                schedule->item_columns, schedule->pitch, buffer_name(emitter->arena, right),
                storage_code(right->layout.stored),
                has_spare_columns ? "INT32_MAX" : "column_end - column_begin", panel);
    writer_close_block(writer);
}
