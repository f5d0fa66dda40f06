// Prints how an item gathers its rows and multiplies them by weights that are packed in words.
#include "codegen/cpu/emit/packed.h"

#include "ir/tensor/words.h"

#include <inttypes.h>

static int64_t row_length(const PackedSchedule *schedule)
{
    return schedule->word_count * (WORD_BITS / schedule->bits);
}

static void emit_gathering(Emitter *emitter, const PackedSchedule *schedule, const char *group)
{
    Writer *writer = emitter->writer;
    writer_line(writer, "nnc_gathered *const left = (void *)gathered_rows;");
    writer_open_block(writer, "if (gathered != %s)", group);
    writer_line(writer, "gathered = %s;", group);
    writer_line(writer, "nnc_gathered *to = left;");
    open_item_rows(emitter, schedule);
    FOR_EACH (tap, schedule->taps)
        open_loop(emitter, tap->name, (Range){"0", size_code(tap->extent)}, 1);
    const char *inside = guards_test(emitter->arena, schedule->left->guards);
    if (inside)
        writer_print(writer,
                     "if (!(%s))\n    __builtin_memset(to, 0, %" PRId64 " * sizeof *to);\nelse ",
                     inside, schedule->run_length->constant);
    writer_line(writer, "nnc_gather_left(to, %s, %s, %" PRId64 ", %d);",
                run_address(emitter, schedule->left, schedule->taps),
                size_code(schedule->left_step), schedule->run_length->constant, schedule->bits);
    if (schedule->taps.count || most_points(schedule->rows) > 1)
        writer_line(writer, "to += %" PRId64 ";", schedule->run_length->constant);
    for (size_t i = 0; i < schedule->taps.count + 1; i++)
        writer_close_block(writer);
    if (schedule->kernel->settles)
        writer_line(writer, "note = nnc_settle_%s(left, rows, %" PRId64 ");",
                    packed_kernel_suffix(schedule->kernel), row_length(schedule));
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
                    run_address(emitter, schedule->left, none));
    }
    writer_line(writer, "const nnc_packed right = {column_end - column_begin,");
    writer_print(
        writer, "    %s, %" PRId64 ", %s, %" PRId64 ", %d",
        run_address(emitter, schedule->words, none), schedule->words->access.buffer->layout.panel,
        size_code(panel_step(schedule->words, column)), schedule->word_count, schedule->bits);
    if (schedule->scales)
        writer_print(writer, ", %" PRId64 ",\n    %s,\n    %s, %" PRId64 ", %" PRId64 ", %s, %s",
                     schedule->block_words, run_address(emitter, schedule->zeros, none),
                     run_address(emitter, schedule->scales, none), schedule->zero_step,
                     schedule->scale_step, size_code(panel_step(schedule->zeros, column)),
                     size_code(panel_step(schedule->scales, column)));
    writer_line(writer, "};");
    const Size *row_step = schedule->row_step
                               ? schedule->row_step
                               : size_constant(emitter->nest->pool, row_length(schedule));
    writer_line(writer, "nnc_multiply_%s((nnc_item){sums, left, %" PRId64 ", %s, rows%s}, right);",
                packed_kernel_suffix(schedule->kernel), schedule->item_columns, size_code(row_step),
                schedule->kernel->settles ? ", note" : "");
    writer_close_block(writer);
}

void emit_word_products(Emitter *emitter, const PackedSchedule *schedule, const char *group)
{
    if (!schedule->row_step)
        emit_gathering(emitter, schedule, group);
    emit_products(emitter, schedule);
}
