// Prints a tile of a warp chain: the block brings in the weights, its warps take the strips in
// turn, and it stores what they have summed over the rows.
#include "codegen/cuda/families/emit_strips.h"

// ---- Before the strips ----

static const char *emit_value(Emitter *emitter, const Scalar *value, Lanes lanes)
{
    ScalarList scalars = {0};
    scalar_collect(emitter->arena, value, &scalars);
    open_lanes(emitter, scalars, lanes);
    return value_code(emitter, value);
}

// Opens a loop in which `takers` take `count` things. Those that are left over take the last again,
// since a branch would keep the next loads waiting until these have arrived.
static void open_turns(Emitter *emitter, const char *name, const char *taker, int takers, int count)
{
    Writer *writer = emitter->writer;
    writer_line(writer, "#pragma unroll 4");
    writer_open_block(writer, "for (int turn = 0; turn < %d; turn += %d)", count, takers);
    if (count % takers)
        writer_line(writer, "int %s = nnc_minimum(turn + %s, %d);", name, taker, count - 1);
    else
        writer_line(writer, "int %s = turn + %s;", name, taker);
}

// Returns the condition that it exists, or NULL if it always does.
static const char *declare_point(Emitter *emitter, const Symbol *axis, const char *square,
                                 const char *within, bool may_overrun)
{
    const char *name = index_code(emitter, axis->value);
    writer_line(emitter->writer, "const int %s = %s * %d + %s;", name, square, STRIP, within);
    return may_overrun || axis->extent->constant % STRIP
               ? arena_format(emitter->arena, "%s < %s", name, index_code(emitter, axis->extent))
               : NULL;
}

// Opens loops over the thread's points in `squares` squares of a matrix, side by side from the one
// at `down` and `across`. Unless they `may_overrun`, they begin inside it. Returns the condition
// that close_squares needs.
static const char *open_squares(Emitter *emitter, const Symbol *lines, const char *down,
                                const Symbol *columns, const char *across, int squares,
                                bool may_overrun)
{
    open_unrolled(emitter, "half", 2, 1);
    open_unrolled(emitter, "own", squares * MAX_LANES, dealt_lanes(columns).width);
    const char *inside = declare_point(emitter, lines, down, "own_line(half)", may_overrun);
    const char *condition = both(
        emitter, inside, declare_point(emitter, columns, across, "own_column(own)", may_overrun));
    open_if(emitter, condition);
    return condition;
}

static void close_squares(Emitter *emitter, const char *condition)
{
    close_if(emitter, condition);
    writer_close_block(emitter->writer);
    writer_close_block(emitter->writer);
}

static void emit_weights(Emitter *emitter, OperandFormat format, const Weights *weights)
{
    Writer *writer = emitter->writer;
    int across = squares_along(weights->columns);
    open_turns(emitter, "square", "warp", STRIPS_AT_ONCE, squares_along(weights->lines) * across);
    writer_line(writer, "float values[2][%d] = {};", MAX_LANES);
    const char *condition = open_squares(
        emitter, weights->lines, arena_format(emitter->arena, "square / %d", across),
        weights->columns, arena_format(emitter->arena, "square %% %d", across), 1, false);
    const char *value = emit_value(emitter, weights->value, dealt_lanes(weights->columns));
    writer_line(writer, "values[half][own%s] = %s;", emitter->lanes.width > 1 ? " + lane" : "",
                value);
    close_lanes(emitter);
    close_squares(emitter, condition);
    writer_line(writer, "Square<%s>::round(values, 0).put(%lld + square * %d);",
                format_code(format), (long long)weights->offset, square_bytes(format));
    writer_close_block(writer);
}

static void emit_shared_load(Emitter *emitter, SharedLoad load)
{
    Writer *writer = emitter->writer;
    open_turns(emitter, "point", "thread", THREADS,
               (int)axes_count(emitter->pool, load.axes)->constant);
    writer_line(writer, "float &value = ((float *)(shared + %lld))[point];",
                (long long)load.offset);
    emit_coordinates(emitter, load.axes, "point");
    writer_line(writer, "value = %s;", emit_value(emitter, load.load, (Lanes){.width = 1}));
    writer_close_block(writer);
}

static void declare_sums(Emitter *emitter, const WarpChain *chain)
{
    Writer *writer = emitter->writer;
    if (chain->has_gradients)
        writer_line(writer, "constexpr int exchange = %lld;", (long long)chain->exchange_offset);
    FOR_EACH (strip, chain->stages) {
        const Symbol *columns = strip.parallel.dealt;
        if (strip.kind == STRIP_GRADIENT)
            writer_line(writer, "Gradient<%s, %d, %d, %d, %d> gradient%zu;",
                        format_code(chain->format), squares_along(strip.lines),
                        squares_along(columns), strip.tall, strip.wide, strip_index);
        for (size_t i = 0; strip.kind == STRIP_SUMS && i < strip.stage->accumulators.count; i++)
            writer_line(writer, "RowSums<%d, %d, %s> sums%zu_%zu;", whole_points(strip.parallel),
                        columns ? squares_along(columns) : 0,
                        strip.reduced.dealt ? "true" : "false", strip_index, i);
    }
}

// ---- The strips ----

// With gradients, a warp that has no strip left still has its share of them to sum.
static void open_strips(Emitter *emitter, const WarpChain *chain)
{
    Writer *writer = emitter->writer;
    const StripStage *first = chain->stages.items;
    writer_line(writer, "const int strips = %s;", index_code(emitter, first->stage->loop->extent));
    writer_line(writer, "#pragma unroll 1");
    if (chain->has_gradients) {
        writer_open_block(writer, "for (int first = 0; first < strips; first += WARPS)");
        writer_line(writer, "const %s step = nnc_minimum(first + warp, strips - 1);",
                    emitter->integer);
    } else {
        writer_open_block(writer, "for (%s step = warp; step < strips; step += WARPS)",
                          emitter->integer);
    }
    const char *has_strip = chain->has_gradients ? "first + warp < strips && " : "";
    writer_line(writer, "const int last = %s - 1;", index_operand(emitter, first->row->extent));
    writer_line(writer, "const bool exists[2] = {%sown_line(0) <= last, %sown_line(1) <= last};",
                has_strip, has_strip);
    writer_line(writer, "const int rows[2] = {nnc_minimum(own_line(0), last), "
                        "nnc_minimum(own_line(1), last)};");
}

// ---- After them ----

static void store_gradient(Emitter *emitter, const StripStage *strip)
{
    Writer *writer = emitter->writer;
    Arena *arena = emitter->arena;
    size_t number = strip->number;
    Lanes lanes = dealt_lanes(strip->parallel.dealt);
    open_unrolled(emitter, "square", strip->tall, 1);
    const char *condition = open_squares(
        emitter, strip->lines, arena_format(arena, "(gradient%zu.first_line() + square)", number),
        strip->parallel.dealt, arena_format(arena, "gradient%zu.first_column()", number),
        strip->wide, true);
    writer_line(writer, "const auto total = gradient%zu.total<%d>(square, half, own);", number,
                lanes.width);
    emit_lanes_store(emitter, &strip->stage->stores.items[0].access, "total", lanes);
    close_squares(emitter, condition);
    writer_close_block(writer);
}

static long long sums_offset(const StripStage *strip, size_t accumulator)
{
    return strip->sums_offset + (int64_t)accumulator * row_sums_bytes(strip);
}

static void store_sums(Emitter *emitter, const StripStage *strip)
{
    Writer *writer = emitter->writer;
    const Symbol *columns = strip->parallel.dealt;
    SymbolList axes = axes_ending_in(emitter->arena, strip->stage->axes, columns);
    writer_open_block(writer, "for (int next = thread; next < %s; next += THREADS)",
                      index_code(emitter, axes_count(emitter->pool, axes)));
    writer_line(writer, "int point = next;");
    emit_coordinates(emitter, axes, "point");
    FOR_EACH (store, strip->stage->stores)
        writer_line(writer, "%s = sums%zu_%zu.total(shared + %lld, %s, %s);",
                    element_code(emitter, &store.access), strip->number, store_index,
                    sums_offset(strip, store_index),
                    whole_point_code(emitter, strip->parallel.whole),
                    columns ? index_code(emitter, columns->value) : "0");
    writer_close_block(writer);
}

static void store_all_sums(Emitter *emitter, const WarpChain *chain)
{
    Writer *writer = emitter->writer;
    bool has_sums = false;
    FOR_EACH (strip, chain->stages) {
        has_sums |= strip.kind == STRIP_SUMS;
        if (strip.kind == STRIP_GRADIENT)
            store_gradient(emitter, &strip);
    }
    if (!has_sums)
        return;
    writer_line(writer, "__syncthreads();");
    FOR_EACH (strip, chain->stages)
        for (size_t i = 0; strip.kind == STRIP_SUMS && i < strip.stage->accumulators.count; i++)
            writer_line(writer, "sums%zu_%zu.publish(shared + %lld);", strip_index, i,
                        sums_offset(&strip, i));
    writer_line(writer, "__syncthreads();");
    FOR_EACH (strip, chain->stages)
        if (strip.kind == STRIP_SUMS)
            store_sums(emitter, &strip);
}

void emit_warp_chain(Emitter *emitter, const PartSchedule *part)
{
    const WarpChain *chain = part->warp_chain;
    Writer *writer = emitter->writer;
    emitter->value_count = 0;
    writer_line(writer, "const int warp = thread / %d;", WARP);
    FOR_EACH (weights, chain->weights)
        emit_weights(emitter, chain->format, weights);
    FOR_EACH (strip, chain->stages)
        FOR_EACH (load, strip.shared_loads)
            emit_shared_load(emitter, load);
    writer_line(writer, "__syncthreads();");
    writer_blank_line(writer);
    declare_sums(emitter, chain);
    open_strips(emitter, chain);
    for (size_t number = 0; number < chain->stages.count; number++)
        emit_strip_stage(emitter, part, number);
    writer_close_block(writer);
    store_all_sums(emitter, chain);
}
