// Prints the schedules in which a thread, or a team of threads, takes a point or a vector of them.
#include "codegen/cuda/emit.h"

// A thread's f32 sum rounds away more of each term as it grows, so a long one is taken in pieces.
enum { PIECE_STEPS = 256, LONGEST_PLAIN_SUM = 4 * PIECE_STEPS };

const char *combiner_code(Combiner combiner)
{
    static const char *const names[] = {[COMBINE_SUM] = "SUM",
                                        [COMBINE_PRODUCT] = "PRODUCT",
                                        [COMBINE_MINIMUM] = "MINIMUM",
                                        [COMBINE_MAXIMUM] = "MAXIMUM"};
    return names[combiner];
}

static bool is_along(const Schedule *schedule)
{
    return schedule->kind == SCHEDULE_REDUCE_ALONG;
}

static Lanes parallel_lanes(const Schedule *schedule)
{
    return is_along(schedule) ? (Lanes){.width = 1} : schedule->lanes;
}

static const char *times(Emitter *emitter, const char *code, int factor)
{
    return factor == 1 ? code : arena_format(emitter->arena, "%s * %d", code, factor);
}

// Declares the parallel axes, and `member` for a team. Returns the condition for having a point.
static const char *emit_point(Emitter *emitter, const Schedule *schedule)
{
    Writer *writer = emitter->writer;
    int teams = THREADS / schedule->team, width = parallel_lanes(schedule).width;
    const char *team = "thread";
    if (schedule->team > 1) {
        int divisor = is_along(schedule) ? schedule->team : teams;
        team =
            arena_format(emitter->arena, "thread %c %d", is_along(schedule) ? '/' : '%', divisor);
        writer_line(writer, "const int member = thread %c %d;", is_along(schedule) ? '%' : '/',
                    divisor);
    }
    const char *within = times(emitter, team, width);
    writer_line(writer, "%s point = job * %d + %s;", emitter->integer, schedule->points, within);
    const char *bound =
        bound_code(emitter, "point", axes_count(emitter->pool, schedule->axes), schedule->points);
    if (schedule->points < teams * width)
        bound =
            both(emitter, arena_format(emitter->arena, "%s < %d", within, schedule->points), bound);
    if (bound)
        writer_line(writer, "const bool inside = %s;", bound);
    emit_coordinates(emitter, schedule->axes, "point");
    return both(emitter, bound ? "inside" : NULL, guards_code(emitter, schedule->stage->guards));
}

static const char *reduced_count(Emitter *emitter, const Schedule *schedule)
{
    return index_code(emitter, axes_count(emitter->pool, schedule->reduced));
}

// Without `first`, the loop goes on from where `next` is.
static void open_reduced_loop(Emitter *emitter, const Schedule *schedule, const char *first,
                              const char *end, int stride)
{
    Writer *writer = emitter->writer;
    writer_line(writer, "#pragma unroll %d", schedule->unrolled);
    writer_open_block(writer, "for (%s; next < %s; next += %d)",
                      first ? arena_format(emitter->arena, "%s next = %s", emitter->integer, first)
                            : "",
                      end, stride);
    if (schedule->reduced.count > 1)
        writer_line(writer, "%s rest = next;", emitter->integer);
    emit_coordinates(emitter, schedule->reduced, schedule->reduced.count > 1 ? "rest" : "next");
}

void declare_totals(Emitter *emitter, const Stage *stage, int width)
{
    FOR_EACH (accumulator, stage->accumulators) {
        Element element = accumulator.term->element;
        writer_line(
            emitter->writer, "auto total%zu = splat<%d, %s>(%s);", accumulator_index, width,
            element_c_type(element),
            number_code(emitter->arena, element, combiner_identity(accumulator.combiner, element)));
    }
}

void emit_terms(Emitter *emitter, const Stage *stage, Lanes lanes, bool parallel)
{
    const Scalar *product = stage->accumulators.items[0].term;
    bool on_bytes = multiplies_bytes(stage);
    bool fused =
        on_bytes || (stage->anchor == ANCHOR_CONTRACT && element_is_float(product->element));
    ScalarList scalars = term_scalars(emitter->arena, stage);
    scalars.count -= fused;

    open_lanes(emitter, scalars, lanes);
    FOR_EACH (accumulator, stage->accumulators) {
        const char *total = arena_format(emitter->arena, "total%zu.lanes[%s]", accumulator_index,
                                         parallel && lanes.width > 1 ? "lane" : "0");
        if (fused)
            writer_line(emitter->writer, "%s = %s(%s, %s, %s);", total,
                        on_bytes ? "U8::multiply_add" : "fma",
                        value_code(emitter, product->operands[0]),
                        value_code(emitter, product->operands[1]), total);
        else
            writer_line(emitter->writer, "%s = combine<%s, %s>(%s, %s);", total,
                        combiner_code(accumulator.combiner),
                        element_c_type(accumulator.term->element), total,
                        value_code(emitter, accumulator.term));
    }
    close_lanes(emitter);
}

static bool drifts(Accumulator accumulator)
{
    return accumulator.combiner == COMBINE_SUM && accumulator.term->element == ELEMENT_F32;
}

static bool needs_pieces(const Emitter *emitter, const Schedule *schedule, int stride)
{
    bool any = false;
    FOR_EACH (accumulator, schedule->stage->accumulators)
        any |= drifts(accumulator);
    const Size *count = axes_count(emitter->pool, schedule->reduced);
    return any && size_upper_bound(count) / stride > LONGEST_PLAIN_SUM;
}

static void call_on_sums(Emitter *emitter, const Schedule *schedule, const char *function)
{
    FOR_EACH (accumulator, schedule->stage->accumulators)
        if (drifts(accumulator))
            writer_line(emitter->writer, "%s(total%zu, earlier%zu);", function, accumulator_index,
                        accumulator_index);
}

static void emit_pieces(Emitter *emitter, const Schedule *schedule, const char *first, int stride)
{
    Writer *writer = emitter->writer;
    const char *count = reduced_count(emitter, schedule);
    FOR_EACH (accumulator, schedule->stage->accumulators)
        if (drifts(accumulator))
            writer_line(writer, "auto earlier%zu = total%zu;", accumulator_index,
                        accumulator_index);
    writer_line(writer, "#pragma unroll 1");
    writer_open_block(writer, "for (%s next = %s;;)", emitter->integer, first);
    writer_line(writer, "const %s end = next + nnc_minimum(%s - next, %d);", emitter->integer,
                count, PIECE_STEPS * stride);
    open_reduced_loop(emitter, schedule, NULL, "end", stride);
    emit_terms(emitter, schedule->stage, schedule->lanes, !is_along(schedule));
    writer_close_block(writer);
    writer_line(writer, "if (next >= %s)\n    break;", count);
    call_on_sums(emitter, schedule, "set_aside");
    writer_close_block(writer);
    call_on_sums(emitter, schedule, "take_back");
}

static void emit_reduction(Emitter *emitter, const Schedule *schedule, const char *active)
{
    Writer *writer = emitter->writer;
    const Stage *stage = schedule->stage;
    declare_totals(emitter, stage, parallel_lanes(schedule).width);
    int width = is_along(schedule) ? schedule->lanes.width : 1, stride = schedule->team * width;
    const char *first = schedule->team > 1 ? times(emitter, "member", width) : "0";
    open_if(emitter, active);
    if (needs_pieces(emitter, schedule, stride)) {
        emit_pieces(emitter, schedule, first, stride);
    } else {
        open_reduced_loop(emitter, schedule, first, reduced_count(emitter, schedule), stride);
        emit_terms(emitter, schedule->stage, schedule->lanes, !is_along(schedule));
        writer_close_block(writer);
    }
    close_if(emitter, active);
    if (schedule->team > 1)
        FOR_EACH (accumulator, stage->accumulators)
            writer_line(writer, "combine_team<%s, %d, %d>(total%zu, scratch);",
                        combiner_code(accumulator.combiner), schedule->team,
                        is_along(schedule) ? 1 : THREADS / schedule->team, accumulator_index);
}

// Every member reads all the destinations, and makes the updates of those that hash to it.
static void emit_scatter(Emitter *emitter, const Schedule *schedule)
{
    Writer *writer = emitter->writer;
    const Store *store = &schedule->stage->stores.items[0];
    const Size *points = axes_count(emitter->pool, schedule->axes);
    // A team for each point can be more threads than 32 bits count.
    bool many = size_upper_bound(points) > (INT32_MAX - THREADS) / schedule->team;
    writer_line(writer, "%s member = job * %d%s + thread;", many ? "int64_t" : emitter->integer,
                THREADS, many ? "LL" : "");
    writer_line(writer, "%s point = peel(member, %s);", emitter->integer,
                index_code(emitter, points));
    emit_coordinates(emitter, schedule->axes, "point");
    writer_open_block(writer, "if (%s)",
                      both(emitter, arena_format(emitter->arena, "member < %d", schedule->team),
                           guards_code(emitter, schedule->stage->guards)));
    open_reduced_loop(emitter, schedule, "0", reduced_count(emitter, schedule), 1);
    if (schedule->team > 1) {
        ScalarList destination = {0};
        scalar_collect(emitter->arena, store->access.displacement, &destination);
        open_lanes(emitter, destination, schedule->lanes);
        writer_line(writer, "if (mix_bits(%s) %% %d != member)\n    continue;",
                    value_code(emitter, store->access.displacement), schedule->team);
    }
    open_lanes(emitter, epilogue_scalars(emitter->arena, schedule->stage), schedule->lanes);
    writer_line(writer, "%s += %s;", element_code(emitter, &store->access),
                value_code(emitter, store->value));
    writer_close_block(writer);
    writer_close_block(writer);
}

void emit_team_job(Emitter *emitter, const Schedule *schedule)
{
    if (schedule->kind == SCHEDULE_SCATTER) {
        emit_scatter(emitter, schedule);
        return;
    }
    const char *active = emit_point(emitter, schedule);
    if (schedule->stage->accumulators.count)
        emit_reduction(emitter, schedule, active);
    const char *storing = both(emitter, active, schedule->team > 1 ? "member == 0" : NULL);
    open_if(emitter, storing);
    emit_epilogue(emitter, schedule->stage, parallel_lanes(schedule));
    close_if(emitter, storing);
}
