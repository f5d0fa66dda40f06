// The family for few rows by weights of 8 or 4 bits. A team of threads walks a column's words, and
// each thread widens those that it loads. Where there are columns to spare, a team takes several
// neighbours, which share the loads of the row.
#include "codegen/cuda/families/family.h"

#include "ir/kernel/scalars.h"

#include <math.h>

enum {
    WORDS_IN_FLIGHT = 8, // for one thread
    MOST_STEPS = 1024,   // of a thread's sum; the family of teams takes a longer one in pieces
    BUSY_BLOCKS = 2,     // for each processor
};

static SymbolList word_axes(Arena *arena, const Stage *stage)
{
    return axes_replace(arena, stage->reduced, find_widening(arena, stage).field, NULL, NULL);
}

static bool matches(const Scheduler *scheduler, const Draft *draft)
{
    Arena *arena = size_pool_arena(scheduler->pool);
    return scheduler->optimize && draft->work && draft->mapping.kind == MAPPING_TEAMS &&
           find_widening(arena, draft->stage).field && draft->stage->reduced.count > 1 &&
           size_upper_bound(axes_count(scheduler->pool, word_axes(arena, draft->stage))) <=
               (int64_t)MOST_STEPS * draft->mapping.team;
}

// As many as leave the GPU busy at the smallest sizes.
static Lanes choose_columns(const Scheduler *scheduler, const Draft *draft, int team)
{
    const Stage *stage = draft->stage;
    Lanes lanes = {innermost(stage_roles(size_pool_arena(scheduler->pool), stage).columns), 1};
    if (!lanes.axis || sizes_depend_on(stage->guards, lanes.axis))
        return lanes;
    double jobs = points_at(scheduler, stage->axes, 0) * team / THREADS;
    int least = draft->setting.one_block ? 1 : BUSY_BLOCKS * scheduler->gpu->processors;
    while (lanes.width < MAX_LANES && size_is_multiple(lanes.axis->extent, 2L * lanes.width) &&
           jobs >= 2 * lanes.width * least)
        lanes.width *= 2;
    return lanes;
}

static Schedule complete(const Scheduler *scheduler, const Draft *draft)
{
    Arena *arena = size_pool_arena(scheduler->pool);
    const Stage *stage = draft->stage;
    Schedule schedule = {.kind = SCHEDULE_MATRIX_VECTOR,
                         .stage = stage,
                         .reduced = word_axes(arena, stage),
                         .team = draft->mapping.team};
    double words = points_at(scheduler, schedule.reduced, SCENARIO_COUNT - 1);
    while (schedule.team > words)
        schedule.team /= 2;
    schedule.lanes = choose_columns(scheduler, draft, schedule.team);
    int width = schedule.lanes.width, steps_in_flight = WORDS_IN_FLIGHT / width;
    schedule.axes = axes_ending_in(arena, stage->axes, schedule.lanes.axis);
    schedule.points = THREADS / schedule.team * width;
    schedule.jobs = size_over_up(axes_count(scheduler->pool, schedule.axes), schedule.points);
    schedule.unrolled = (int)fmin(ceil(words / schedule.team), steps_in_flight);
    schedule.scratch_bytes = schedule.team > WARP ? (int64_t)sizeof(float) * THREADS * width : 0;
    return schedule;
}

// Declares `inputs`: the row's elements that go with the word, in the order of first_field.
static void emit_inputs(Emitter *emitter, const Scalar *input, const Symbol *field)
{
    Writer *writer = emitter->writer;
    const char *count = index_code(emitter, field->extent);
    writer_line(writer, "float inputs[%s];\n#pragma unroll", count);
    writer_open_block(writer, "for (int run = 0; run < %s; run += %d)", count, MAX_LANES);
    writer_line(writer, "const int %s = run ^ first_field<%s>();",
                index_code(emitter, field->value), count);
    ScalarList scalars = {0};
    scalar_collect(emitter->arena, input, &scalars);
    open_lanes(emitter, scalars, (Lanes){field, MAX_LANES});
    writer_line(writer, "inputs[run + lane] = %s;", value_code(emitter, input));
    close_lanes(emitter);
    writer_close_block(writer);
}

// Every thread goes round the loop equally often, so that the loads of an unrolled one all start
// together. Returns the condition that it has opened within the loop, if any.
static const char *open_words(Emitter *emitter, const Schedule *schedule)
{
    Writer *writer = emitter->writer;
    SymbolList axes = schedule->reduced;
    const Size *block = LIST_LAST(axes)->extent;
    int64_t sharers = 1;
    // If a team takes whole blocks, a thread keeps its place in them, and its addresses step
    // evenly.
    if (axes.count > 1 && size_is_constant(block) && schedule->team % block->constant == 0) {
        sharers = block->constant;
        writer_line(writer, "const int %s = member %% %lld;",
                    index_code(emitter, axes.items[--axes.count]->value), (long long)sharers);
    }
    const Size *count = axes_count(emitter->pool, axes);
    int stride = (int)(schedule->team / sharers);
    writer_line(writer, "#pragma unroll %d", schedule->unrolled);
    writer_open_block(writer, "for (%s first = 0; first < %s; first += %d)", emitter->integer,
                      index_code(emitter, count), stride);
    writer_line(writer, "%s next = first + member / %lld;", emitter->integer, (long long)sharers);
    const char *bound = bound_code(emitter, "next", count, stride);
    open_if(emitter, bound);
    emit_coordinates(emitter, axes, "next");
    return bound;
}

static void emit_words(Emitter *emitter, const Schedule *schedule)
{
    Writer *writer = emitter->writer;
    PackedWeights weights = find_widening(emitter->arena, schedule->stage);
    const char *bound = open_words(emitter, schedule);
    emit_inputs(emitter, schedule->stage->accumulators.items[0].term->operands[0], weights.field);
    const Scalar *loads[] = {weights.word, weights.zero, weights.scale};
    open_lanes(emitter, (ScalarList){loads, COUNT_OF(loads), COUNT_OF(loads)}, schedule->lanes);
    const char *total = lane_code(emitter, "total0");
    writer_line(writer, "%s = fma(weigh_by_fields(inputs, %s, %s), %s, %s);", total,
                value_code(emitter, weights.word), value_code(emitter, weights.zero),
                value_code(emitter, weights.scale), total);
    close_lanes(emitter);
    close_if(emitter, bound);
    writer_close_block(writer);
}

static void emit(Emitter *emitter, const Schedule *schedule)
{
    Writer *writer = emitter->writer;
    writer_line(writer, "const int member = thread %% %d;", schedule->team);
    writer_line(writer, "%s point = job * %d + thread / %d * %d;", emitter->integer,
                schedule->points, schedule->team, schedule->lanes.width);
    const char *bound =
        bound_code(emitter, "point", axes_count(emitter->pool, schedule->axes), schedule->points);
    if (bound)
        writer_line(writer, "const bool inside = %s;", bound);
    emit_coordinates(emitter, schedule->axes, "point");
    const char *active =
        both(emitter, bound ? "inside" : NULL, guards_code(emitter, schedule->stage->guards));
    declare_totals(emitter, schedule->stage, schedule->lanes.width);
    open_if(emitter, active);
    emit_words(emitter, schedule);
    close_if(emitter, active);
    if (schedule->team > 1)
        writer_line(writer, "combine_team<SUM, %d, 1>(total0, scratch);", schedule->team);
    writer_open_block(writer, "if (%s)", both(emitter, active, "member == 0"));
    emit_epilogue(emitter, schedule->stage, schedule->lanes);
    writer_close_block(writer);
}

static const char *text(Arena *arena, const Schedule *schedule)
{
    int width = schedule->lanes.width;
    return arena_format(arena, "matrix-vector by %d%s%s", schedule->team,
                        width > 1 ? arena_format(arena, " ×%d", width) : "",
                        product_format_text(arena, schedule));
}

static DeviceFiles files(const Schedule *schedule)
{
    (void)schedule;
    return FILE_FIELDS;
}

const Family matrix_vector_family = {0, matches, complete, mapped_cost, emit, text, files};
