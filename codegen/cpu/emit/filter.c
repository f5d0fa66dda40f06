// Prints a depthwise convolution: a line of the filter and some neighbouring results stay in
// registers, and each vector of the image is loaded once for all the results that it goes into.
#include "codegen/cpu/emit/emitter.h"

// The size for that result and tap of the block that starts at `first`.
static const Size *size_at_place(const FilterSchedule *schedule, const Size *size,
                                 const Size *first, int result, int tap)
{
    return size_substitute(size_substitute(size, schedule->line, size_plus(first, result)),
                           schedule->tap, size_constant(size->pool, tap));
}

// Opens a block that runs only if the pixel for that result and tap exists. Most of a block's do,
// wherever the block is.
static void open_pixel(Emitter *emitter, const FilterSchedule *schedule, int result, int tap)
{
    SizePool *pool = emitter->nest->pool;
    const Size *length = schedule->line->extent;
    const Symbol *block = symbol_create(pool, "block", size_over_up(length, schedule->results));
    const Size *any_first = size_times(block->value, schedule->results);
    const Size *first = symbol_create(pool, "first", length)->value;
    SizeList tests = {0};
    if (result && !size_is_multiple(length, schedule->results))
        LIST_PUSH(emitter->arena, tests, size_subtract(length, size_plus(first, result + 1)));
    FOR_EACH (guard, schedule->image->guards) {
        if (!size_depends_on(guard, schedule->line) || size_depends_on(guard, emitter->vector_axis))
            continue;
        LIST_PUSH(emitter->arena, emitter->assumed, guard);
        if (!size_is_nonnegative(size_at_place(schedule, guard, any_first, result, tap)))
            LIST_PUSH(emitter->arena, tests, size_at_place(schedule, guard, first, result, tap));
    }
    const char *test = guards_test(emitter->arena, tests);
    writer_open_block(emitter->writer, test ? "if (%s)" : "%s", test ? test : "");
}

// Sets `name` to the load for that result and tap.
static void emit_load_at(Emitter *emitter, const FilterSchedule *schedule, const Scalar *load,
                         const char *name, int result, int tap)
{
    Writer *writer = emitter->writer;
    size_t mark = emitter->defined.count;
    writer_line(writer, "const int64_t %s = first + %d, %s = %d;", schedule->line->name, result,
                schedule->tap->name, tap);
    const char *code = vector_code(emitter, load);
    writer_line(writer, "%s = nnc_in_register(%s);", name, code);
    emitter_forget(emitter, mark);
}

// Adds the pixel that the first result would read at the tap `place` to all that do read it.
static void emit_pixel(Emitter *emitter, const FilterSchedule *schedule, int place)
{
    size_t assumed = emitter->assumed.count;
    bool is_open = false;
    for (int result = 0; result < schedule->results; result++) {
        int tap = place - schedule->stride * result;
        if (tap < 0 || tap >= schedule->tap->extent->constant)
            continue;
        if (!is_open) {
            open_pixel(emitter, schedule, result, tap);
            emit_load_at(emitter, schedule, schedule->image, "pixel", result, tap);
            is_open = true;
        }
        writer_line(emitter->writer, "s%d = nnc_fma(pixel, weights[%d], s%d);", result, tap,
                    result);
    }
    if (is_open)
        writer_close_block(emitter->writer);
    emitter->assumed.count = assumed;
}

// Each vector of channels asks for its share of the pixels that the next block adds.
static void emit_pixel_prefetch(Emitter *emitter, const FilterSchedule *schedule)
{
    SizePool *pool = emitter->nest->pool;
    const Symbol *channel = emitter->vector_axis;
    int pixels = schedule->stride * schedule->results;
    Access share = schedule->image->access;
    share.offset = size_at_place(
        schedule, size_substitute(share.offset, channel, size_times(channel->value, pixels)),
        symbol_create(pool, "first", schedule->line->extent)->value, schedule->results,
        (int)schedule->tap->extent->constant - schedule->stride);
    emit_prefetch(emitter, &share, (int64_t)pixels * emitter->lanes);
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
    if (schedule->prefetches)
        emit_pixel_prefetch(emitter, schedule);
    writer_line(writer, "nnc_vector pixel, weights[%d];", taps);
    int reach = schedule->stride * (schedule->results - 1), start = reach < 0 ? reach : 0;
    for (int place = start; place < taps + reach - start; place++) {
        // A weight is loaded when its first result needs it, so a long filter has few live.
        if (place - start < taps) {
            writer_open_block(writer, "%s", "");
            emit_load_at(emitter, schedule, schedule->filter,
                         arena_format(emitter->arena, "weights[%d]", place - start), 0,
                         place - start);
            writer_close_block(writer);
        }
        emit_pixel(emitter, schedule, place);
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

static void emit_epilogue(Emitter *emitter, const FilterSchedule *schedule)
{
    Arena *arena = emitter->arena;
    const Symbol *line = schedule->line;
    const char *count = size_is_multiple(line->extent, schedule->results)
                            ? arena_format(arena, "%d", schedule->results)
                            : arena_format(arena, "nnc_minimum(%s - first, %d)",
                                           size_code(line->extent), schedule->results);
    emitter->accumulators[0] = "sums[result]";
    const char *place = arena_format(arena, "const int64_t %s = first + result;\n", line->name);
    if (interleaving_pays(emitter->nest, schedule->results)) {
        emit_interleaved_stores(
            emitter, schedule->results, axis_scope(emitter, line),
            arena_format(arena, "const int64_t result = nnc_minimum(copy, %s - 1);\n%s", count,
                         place));
        return;
    }
    writer_open_block(emitter->writer, "NNC_UNROLLED for (int result = 0; result < %s; result++)",
                      count);
    writer_append(emitter->writer, place);
    emit_stores(emitter);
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

    emit_available(emitter, emitter->nest->scalars, axis_scope(emitter, channel));
    emit_epilogue(emitter, schedule);
    while (writer->depth > depth)
        writer_close_block(writer);
}
