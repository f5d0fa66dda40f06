// Prints the epilogue of a contraction, over the sums that its microkernels left in the scratch.
#include "codegen/cpu/emit/product.h"

#include <inttypes.h>

// Dividing by a run-time extent for each row would cost as much as a small epilogue.
static void emit_row_advance(const Product *product, SymbolList axes)
{
    FOR_EACH_REVERSED (axis, axes) {
        if (axis_index == 0) {
            writer_line(product->writer, "next_%s++;", axis->name);
            break;
        }
        writer_open_block(product->writer, "if (++next_%s == %s)", axis->name,
                          size_code(axis->extent));
        writer_line(product->writer, "next_%s = 0;", axis->name);
    }
    close_blocks(product, (int)axes.count - 1);
}

// Of a block's rows, in as few equal groups as will do.
static int interleaved_rows(const ProductSchedule *schedule)
{
    enum { MOST_ROWS = 6 };
    int groups = (schedule->block_rows + MOST_ROWS - 1) / MOST_ROWS;
    return (schedule->block_rows + groups - 1) / groups;
}

// Past the end of a short block, its last row is done again.
static void emit_interleaved(const Product *product)
{
    const ProductSchedule *schedule = product->schedule;
    Emitter *emitter = product->emitter;
    const Symbol *column = schedule->column;
    int copies = interleaved_rows(schedule);
    SymbolList axes = block_axes(product);
    Scope varying = 0;
    FOR_EACH (axis, axes)
        varying |= axis_scope(emitter, axis);
    Writer point = {.arena = product->arena};
    writer_line(&point, "const int64_t row = nnc_minimum(first + copy, rows - 1);");
    emit_digits(&point, axes, "(first_row + row)");

    emitter->vector_axis = column;
    emitter->accumulators[0] = arena_format(
        product->arena,
        "nnc_load(&sums[((block - block_begin) * %d + row) * %" PRId64 " + %s - column_begin])",
        schedule->block_rows, schedule->item_columns, column->name);
    open_loop(emitter, "first", (Range){"0", "rows"}, copies);
    open_loop(emitter, column->name, (Range){"column_begin", "column_end"}, emitter->lanes);
    emit_lane_count(emitter);
    emit_interleaved_stores(emitter, copies, varying, writer_text(&point));
    close_blocks(product, 2);
}

static void emit_row_by_row(const Product *product)
{
    const ProductSchedule *schedule = product->schedule;
    Emitter *emitter = product->emitter;
    Writer *writer = product->writer;
    const Symbol *column = schedule->column;
    SymbolList axes = block_axes(product);
    FOR_EACH (axis, axes)
        writer_line(writer, "int64_t next_%s = %s;", axis->name, axis->name);
    open_loop(emitter, "row", (Range){"0", "rows"}, 1);
    FOR_EACH (axis, axes)
        writer_line(writer, "const int64_t %s = next_%s;", axis->name, axis->name);
    emit_row_advance(product, axes);
    const char *guards = guards_test(product->arena, emitter->nest->stage.guards);
    if (guards)
        writer_line(writer, "if (!(%s))\n    continue;", guards);
    writer_line(writer,
                "const nnc_real *row_sums = sums + ((block - block_begin) * %d + row) * %" PRId64
                ";",
                schedule->block_rows, schedule->item_columns);

    emitter->vector_axis = column;
    emitter->accumulators[0] =
        arena_format(product->arena, "nnc_load(&row_sums[%s - column_begin])", column->name);
    open_loop(emitter, column->name, (Range){"column_begin", "column_end"}, emitter->lanes);
    emit_lane_count(emitter);
    emit_stores(emitter);
    close_blocks(product, 2);
}

void emit_block_epilogue(const Product *product)
{
    if (interleaving_pays(product->emitter->nest, interleaved_rows(product->schedule)))
        emit_interleaved(product);
    else
        emit_row_by_row(product);
}
