// Prints a depthwise convolution: a line of the filter and some neighbouring results stay in
// registers, and each vector of the image is loaded once for all the results that it goes into.
#include "codegen/cpu/emit/emitter.h"

// Most of a block's pixels lie inside the line, wherever the block is.
static void assume_inside(Emitter *emitter, const FilterSchedule *schedule, int result, int tap)
{
    SizePool *pool = emitter->nest->pool;
    const Symbol *block =
        symbol_create(pool, "block", size_over_up(schedule->line->extent, schedule->results));
    const Size *place = size_plus(size_times(block->value, schedule->results), result);
    FOR_EACH (guard, schedule->image->guards)
        if (size_is_nonnegative(size_substitute(size_substitute(guard, schedule->line, place),
                                                schedule->tap, size_constant(pool, tap))))
            LIST_PUSH(emitter->arena, emitter->assumed, guard);
}

// Sets `name` to the load for that result and tap, or to 0 if the line ends before the result.
static void emit_load_at(Emitter *emitter, const FilterSchedule *schedule, const Scalar *load,
                         const char *name, int result, int tap)
{
    Writer *writer = emitter->writer;
    const Symbol *line = schedule->line;
    size_t mark = emitter->defined.count, assumed = emitter->assumed.count;
    assume_inside(emitter, schedule, result, tap);
    writer_line(writer, "%s = nnc_splat(0);", name);
    if (result && !size_is_multiple(line->extent, schedule->results))
        writer_open_block(writer, "if (first + %d < %s)", result, size_code(line->extent));
    else
        writer_open_block(writer, "%s", "");
    writer_line(writer, "const int64_t %s = first + %d, %s = %d;", line->name, result,
                schedule->tap->name, tap);
    const char *code = vector_code(emitter, load);
    writer_line(writer, "%s = nnc_in_register(%s);", name, code);
    writer_close_block(writer);
    emitter_forget(emitter, mark);
    emitter->assumed.count = assumed;
}

static void emit_filter_line(Emitter *emitter, const FilterSchedule *schedule)
{
    Writer *writer = emitter->writer;
    int taps = (int)schedule->tap->extent->constant;
    // A line of the image that is all padding is left out.
    FOR_EACH (guard, schedule->image->guards)
        if (!size_depends_on(guard, schedule->line) && !size_depends_on(guard, schedule->tap) &&
            !size_depends_on(guard, emitter->vector_axis))
            LIST_PUSH(emitter->arena, emitter->assumed, guard);
    const char *inside = guards_test(emitter->arena, emitter->assumed);
    if (inside)
        writer_open_block(writer, "if (%s)", inside);
    writer_line(writer, "nnc_vector pixel, weights[%d];", taps);
    int reach = schedule->stride * (schedule->results - 1);
    for (int place = reach < 0 ? reach : 0; place < taps + (reach < 0 ? 0 : reach); place++) {
        bool loaded = false;
        for (int result = 0; result < schedule->results; result++) {
            int tap = place - schedule->stride * result;
            if (tap < 0 || tap >= taps)
                continue;
            // A weight is loaded when its first result needs it, so a long filter has few live.
            if (result == (reach < 0 ? schedule->results - 1 : 0))
                emit_load_at(emitter, schedule, schedule->filter,
                             arena_format(emitter->arena, "weights[%d]", tap), 0, tap);
            if (!loaded)
                emit_load_at(emitter, schedule, schedule->image, "pixel", result, tap);
            loaded = true;
            writer_line(writer, "s%d = nnc_fma(pixel, weights[%d], s%d);", result, tap, result);
        }
    }
    if (inside)
        writer_close_block(writer);
    emitter->assumed.count = 0;
}

static void emit_sums(Emitter *emitter, const FilterSchedule *schedule)
{
    Writer *writer = emitter->writer;
    SymbolList reduced = emitter->nest->stage.reduced;
    for (int result = 0; result < schedule->results; result++)
        writer_line(writer, "nnc_vector s%d = {0};", result);
    FOR_EACH (axis, reduced)
        if (axis != schedule->tap)
            open_loop(emitter, axis->name, (Range){"0", size_code(axis->extent)}, 1);
    emit_filter_line(emitter, schedule);
    for (size_t i = 1; i < reduced.count; i++)
        writer_close_block(writer);
    writer_append(writer, "const nnc_vector sums[] = {s0");
    for (int result = 1; result < schedule->results; result++)
        writer_print(writer, ", s%d", result);
    writer_line(writer, "};");
}

void emit_filter(Emitter *emitter, const FilterSchedule *schedule)
{
    Writer *writer = emitter->writer;
    const Split *items = &schedule->items;
    const Symbol *line = schedule->line, *channel = LIST_LAST(emitter->nest->stage.axes);
    int depth = writer->depth;
    open_loop(emitter, "item", (Range){"begin", "end"}, 1);
    emit_piece(emitter, items, "item");
    FOR_EACH (axis, items->axes)
        if (!items->block || axis_index >= items->position)
            open_loop(emitter, axis == line ? "first" : axis->name,
                      piece_range(emitter, items, axis), axis == line ? schedule->results : 1);
    emitter->vector_axis = channel;
    open_loop(emitter, channel->name, (Range){"0", size_code(channel->extent)}, emitter->lanes);
    emit_lane_count(emitter);
    emit_sums(emitter, schedule);

    const char *end = arena_format(emitter->arena, "nnc_minimum(first + %d, %s)", schedule->results,
                                   size_code(line->extent));
    emit_available(emitter, emitter->nest->scalars, axis_scope(emitter, channel));
    open_loop(emitter, line->name, (Range){"first", end}, 1);
    emitter->accumulators[0] = arena_format(emitter->arena, "sums[%s - first]", line->name);
    emit_stores(emitter);
    while (writer->depth > depth)
        writer_close_block(writer);
}
