// Prints the walks of a recurrence, in which a thread keeps the same rows and units throughout the
// loop. recurrence.c says why. A point is `row × units + unit`, and belongs to that thread modulo
// THREADS.
#include "codegen/cuda/emit.h"

static const char *walk_name(Emitter *emitter, const Schedule *schedule, const Walk *walk)
{
    return arena_format(emitter->arena, "%s%d", walk == &schedule->input ? "input" : "output",
                        schedule->number);
}

static const char *points_code(Emitter *emitter, const Schedule *schedule, const Walk *walk)
{
    return index_code(emitter, size_times(axes_count(emitter->pool, walk->rows), schedule->units));
}

// Opens a loop over the gates of `point`, with `row`, `column` and the walk's axes.
static void open_gates(Emitter *emitter, const Schedule *schedule, const Walk *walk)
{
    Writer *writer = emitter->writer;
    const char *integer = emitter->integer;
    writer_line(writer, "%s row = point;\nconst int unit = peel(row, %d);", integer,
                schedule->units);
    writer_line(writer, "#pragma unroll");
    writer_open_block(writer, "for (int gate = 0; gate < %d; gate++)", (int)walk->gates);
    writer_line(writer, "const int column = gate * %d + unit%s;", schedule->units,
                walk->first ? arena_format(emitter->arena, " - %d", (int)-walk->first) : "");
    if (walk->gates * schedule->units > walk->width)
        writer_line(writer, "if (column < 0 || column >= %d)\n    continue;", (int)walk->width);
    if (walk->rows.count > 1)
        writer_line(writer, "%s rows = row;", integer);
    emit_coordinates(emitter, walk->rows, walk->rows.count > 1 ? "rows" : "row");
    if (walk->columns.count > 1)
        writer_line(writer, "%s columns = column;", integer);
    emit_coordinates(emitter, walk->columns, walk->columns.count > 1 ? "columns" : "column");
}

// A thread holds the loads of one point: its next in this step, or else its first in the next.
static void emit_prefetcher(Emitter *emitter, const Schedule *schedule, const Walk *walk)
{
    if (!walk->prefetched.count)
        return;
    Writer *writer = emitter->writer;
    const char *name = walk_name(emitter, schedule, walk);
    const char *points = points_code(emitter, schedule, walk);
    FOR_EACH (load, walk->prefetched)
        writer_line(writer, "Vector<%s, 1> %s_ahead%zu[%d] = {};", element_c_type(load->element),
                    name, load_index, (int)walk->gates);
    writer_open_block(writer, "const auto prefetch_%s = [&](%s step, %s point)", name,
                      emitter->integer, emitter->integer);
    writer_line(writer, "if (point >= %s)\n    step++, point = thread;", points);
    writer_line(writer, "if (step >= %s || point >= %s)\n    return;",
                index_code(emitter, schedule->stage->loop->extent), points);
    open_gates(emitter, schedule, walk);
    open_lanes(emitter, walk->prefetched, schedule->lanes);
    FOR_EACH (load, walk->prefetched)
        writer_line(writer, "%s_ahead%zu[gate].lanes[0] = %s;", name, load_index,
                    value_code(emitter, load));
    writer_close_block(writer);
    writer->depth--;
    writer_line(writer, "};\nprefetch_%s(0, thread);", name);
}

void emit_prefetchers(Emitter *emitter, const Schedule *schedule)
{
    emit_prefetcher(emitter, schedule, &schedule->input);
    emit_prefetcher(emitter, schedule, &schedule->output);
}

void open_walk(Emitter *emitter, const Schedule *schedule, const Walk *walk)
{
    Writer *writer = emitter->writer;
    Arena *arena = emitter->arena;
    const char *first = "thread", *end = points_code(emitter, schedule, walk);
    if (schedule->kind == SCHEDULE_RESIDENT && !size_is(schedule->jobs, 1)) {
        int each = schedule->resident.rows * schedule->units;
        first = arena_format(arena, "job * %d + ((thread - job * %d) & (THREADS - 1))", each, each);
        end = arena_format(arena, "nnc_minimum((job + 1) * %d, %s)", each, end);
    }
    writer_line(writer, "#pragma unroll 1");
    writer_open_block(writer, "for (%s point = %s; point < %s; point += THREADS)", emitter->integer,
                      first, end);
    open_gates(emitter, schedule, walk);
    FOR_EACH (load, walk->prefetched)
        table_put_pointer(&emitter->loaded, load,
                          arena_format(arena, "%s_ahead%zu[gate]",
                                       walk_name(emitter, schedule, walk), load_index));
}

void close_walk(Emitter *emitter, const Schedule *schedule, const Walk *walk)
{
    emitter->loaded = (Table){.arena = emitter->arena};
    writer_close_block(emitter->writer);
    if (walk->prefetched.count)
        writer_line(emitter->writer, "prefetch_%s(step, point + THREADS);",
                    walk_name(emitter, schedule, walk));
    writer_close_block(emitter->writer);
}

void emit_elementwise_walk(Emitter *emitter, const Schedule *schedule)
{
    emitter->value_count = 0;
    open_walk(emitter, schedule, &schedule->output);
    emit_epilogue(emitter, schedule->stage, schedule->lanes);
    close_walk(emitter, schedule, &schedule->output);
}
