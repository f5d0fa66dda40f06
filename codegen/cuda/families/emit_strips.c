// Prints what a warp does to its strip in one stage of a warp chain. Every loop is unrolled, so
// that all arrays are registers. Columns beyond an axis's end hold zeros, and rows beyond the last
// repeat it, and are neither stored nor summed.
#include "codegen/cuda/families/emit_strips.h"

#include "codegen/common/backend.h"

Lanes dealt_lanes(const Symbol *axis)
{
    int width = MAX_LANES;
    while (axis_length(axis) % width)
        width /= 2;
    return (Lanes){axis, width};
}

void open_unrolled(Emitter *emitter, const char *name, int count, int step)
{
    writer_line(emitter->writer, "#pragma unroll");
    writer_open_block(emitter->writer, "for (int %s = 0; %s < %d; %s%s)", name, name, count, name,
                      step > 1 ? arena_format(emitter->arena, " += %d", step) : "++");
}

const char *whole_point_code(Emitter *emitter, SymbolList axes)
{
    const Size *point = size_constant(emitter->pool, 0);
    FOR_EACH (axis, axes)
        point = size_add(size_multiply(point, axis->extent), axis->value);
    return index_code(emitter, point);
}

void emit_lanes_store(Emitter *emitter, const Access *access, const char *vector, Lanes lanes)
{
    if (access_is_vector(access, (SizeList){0}, lanes)) {
        writer_line(emitter->writer, "store(&%s, %s);", element_code(emitter, access), vector);
        return;
    }
    open_lanes(emitter, (ScalarList){0}, lanes);
    writer_line(emitter->writer, "%s = %s;", element_code(emitter, access),
                lane_code(emitter, vector));
    close_lanes(emitter);
}

// ---- Loops over a thread's points ----

static void open_rows(Emitter *emitter, const StripStage *strip)
{
    open_unrolled(emitter, "half", 2, 1);
    writer_line(emitter->writer, "const int %s = %s;", index_code(emitter, strip->row->value),
                strip->kind == STRIP_GRADIENT ? "afresh(rows[half])" : "rows[half]");
}

static bool is_ragged(const Symbol *dealt)
{
    return axis_length(dealt) % STRIP;
}

static void open_dealt(Emitter *emitter, const Symbol *axis)
{
    if (!axis)
        return;
    const char *name = index_code(emitter, axis->value);
    open_unrolled(emitter, "own", own_points(axis), dealt_lanes(axis).width);
    writer_line(emitter->writer, "const int %s = own_column(own);", name);
    if (is_ragged(axis))
        writer_open_block(emitter->writer, "if (own < %d || %s < %d)", own_points(axis) - MAX_LANES,
                          name, (int)axis_length(axis));
}

static void close_dealt(Emitter *emitter, const Symbol *axis)
{
    for (int open = axis ? 1 + is_ragged(axis) : 0; open > 0; open--)
        writer_close_block(emitter->writer);
}

static void open_whole(Emitter *emitter, SymbolList axes)
{
    FOR_EACH (axis, axes)
        open_unrolled(emitter, index_code(emitter, axis->value), (int)axis_length(axis), 1);
}

static void close_whole(Emitter *emitter, SymbolList axes)
{
    for (size_t i = 0; i < axes.count; i++)
        writer_close_block(emitter->writer);
}

// ---- Values that are on chip ----

static bool contains(ScalarList scalars, const Scalar *wanted)
{
    FOR_EACH (scalar, scalars)
        if (scalar == wanted)
            return true;
    return false;
}

static void name_load(Emitter *emitter, const Scalar *load, const char *code)
{
    const char *name = arena_format(emitter->arena, "v%d", emitter->value_count++);
    writer_line(emitter->writer, "const auto %s = %s;", name, code);
    table_put_pointer(&emitter->loaded, load, name);
}

static const char *element_index(Emitter *emitter, const Symbol *axis, int64_t shift)
{
    if (is_dealt(axis))
        return shift ? arena_format(emitter->arena, "own + %d", (int)shift / MAX_LANES) : "own";
    return index_code(emitter,
                      size_plus(axis ? axis->value : size_constant(emitter->pool, 0), shift));
}

static const char *held_code(Emitter *emitter, const StripStage *strip, HeldLoad load, int width)
{
    Arena *arena = emitter->arena;
    const Held *held = load.held;
    const char *index = element_index(emitter, load.axis, load.shift);
    if (!is_dealt(load.axis))
        return arena_format(arena, "splat<%d>(held%zu[half][%s])", width, held->number, index);
    if (is_parked(held, strip->number))
        return arena_format(arena, "load<%d>(parked(%lld, half * %d + %s))", width,
                            (long long)held->offset, own_points(held->axis), index);
    return arena_format(arena, "lanes_from<%d>(&held%zu[half][%s])", width, held->number, index);
}

// Lets open_lanes find those of the scalars that are in registers or in shared memory.
static void name_loads(Emitter *emitter, const StripStage *strip, ScalarList scalars, Lanes lanes)
{
    Arena *arena = emitter->arena;
    emitter->loaded = (Table){.arena = arena};
    FOR_EACH (load, strip->held_loads)
        if (contains(scalars, load.load))
            name_load(emitter, load.load, held_code(emitter, strip, load, lanes.width));
    FOR_EACH (load, strip->shared_loads)
        if (contains(scalars, load.load))
            name_load(emitter, load.load,
                      arena_format(arena, "load<%d>((float *)(shared + %lld) + %s)", lanes.width,
                                   (long long)load.offset, whole_point_code(emitter, load.axes)));
}

// Fills a new array with the operand. Only a sum over the rows needs zeros for the missing ones.
static void emit_operand(Emitter *emitter, const StripStage *strip, int side, const Symbol *axis)
{
    Writer *writer = emitter->writer;
    const char *array = side ? "right" : "left";
    ScalarList scalars = {0};
    scalar_collect(emitter->arena, strip->operands[side], &scalars);
    writer_line(writer, "float %s[2][%d] = {};", array, own_points(axis));
    open_rows(emitter, strip);
    open_dealt(emitter, axis);
    name_loads(emitter, strip, scalars, dealt_lanes(axis));
    open_lanes(emitter, scalars, dealt_lanes(axis));
    const char *value = value_code(emitter, strip->operands[side]);
    writer_line(writer, "%s[half][own%s] = %s;", array, emitter->lanes.width > 1 ? " + lane" : "",
                strip->kind == STRIP_GRADIENT
                    ? arena_format(emitter->arena, "exists[half] ? %s : 0", value)
                    : value);
    close_lanes(emitter);
    close_dealt(emitter, axis);
    writer_close_block(writer);
}

// Over the reduced axes beside the row, into the totals.
static void emit_reduced_loops(Emitter *emitter, const StripStage *strip)
{
    const Symbol *dealt = strip->parallel.dealt ? strip->parallel.dealt : strip->reduced.dealt;
    open_whole(emitter, strip->reduced.whole);
    open_dealt(emitter, strip->reduced.dealt);
    name_loads(emitter, strip, term_scalars(emitter->arena, strip->stage), dealt_lanes(dealt));
    emit_terms(emitter, strip->stage, dealt_lanes(dealt), strip->parallel.dealt);
    close_dealt(emitter, strip->reduced.dealt);
    close_whole(emitter, strip->reduced.whole);
}

static const char *result_code(Emitter *emitter, const Scalar *value)
{
    if (value->kind != SCALAR_POINTWISE || value->opcode != OP_RELU ||
        value->element != ELEMENT_F32)
        return value_code(emitter, value);
    return arena_format(emitter->arena, "rectify(%s)", value_code(emitter, value->operands[0]));
}

static void emit_results(Emitter *emitter, const WarpChain *chain, const StripStage *strip)
{
    Writer *writer = emitter->writer;
    Arena *arena = emitter->arena;
    const Stage *stage = strip->stage;
    Lanes lanes = dealt_lanes(strip->parallel.dealt);
    ScalarList scalars = epilogue_scalars(arena, stage);
    FOR_EACH (store, stage->stores)
        if (store.access.buffer->kind != BUFFER_LOCAL)
            writer_line(writer, "Vector<%s, %d> result%zu;", element_c_type(store.value->element),
                        lanes.width, store_index);
    name_loads(emitter, strip, scalars, lanes);
    open_lanes(emitter, scalars, lanes);
    FOR_EACH (store, stage->stores) {
        const char *value = result_code(emitter, store.value);
        FOR_EACH (held, chain->held)
            if (held->store == &stage->stores.items[store_index])
                writer_line(writer, "held%zu[half][%s%s] = %s;", held->number,
                            element_index(emitter, held->axis, 0), lanes.width > 1 ? " + lane" : "",
                            value);
        if (store.access.buffer->kind != BUFFER_LOCAL)
            writer_line(writer, "%s = %s;",
                        lane_code(emitter, arena_format(arena, "result%zu", store_index)), value);
    }
    close_lanes(emitter);
    FOR_EACH (store, stage->stores) {
        if (store.access.buffer->kind == BUFFER_LOCAL)
            continue;
        open_if(emitter, lanes.axis ? "exists[half]" : "exists[half] && thread % 4 == 0");
        emit_lanes_store(emitter, &store.access, arena_format(arena, "result%zu", store_index),
                         lanes);
        writer_close_block(writer);
    }
}

// ---- Stages ----

static void emit_points(Emitter *emitter, const WarpChain *chain, const StripStage *strip)
{
    const Stage *stage = strip->stage;
    open_rows(emitter, strip);
    open_whole(emitter, strip->parallel.whole);
    open_dealt(emitter, strip->parallel.dealt);
    if (stage->accumulators.count) {
        declare_totals(emitter, stage, dealt_lanes(strip->parallel.dealt).width);
        emit_reduced_loops(emitter, strip);
    }
    FOR_EACH (accumulator, stage->accumulators)
        if (strip->reduced.dealt)
            writer_line(emitter->writer, "combine_row<%s>(total%zu);",
                        combiner_code(accumulator.combiner), accumulator_index);
    emit_results(emitter, chain, strip);
    close_dealt(emitter, strip->parallel.dealt);
    close_whole(emitter, strip->parallel.whole);
    writer_close_block(emitter->writer);
}

static void emit_product(Emitter *emitter, const WarpChain *chain, const StripStage *strip)
{
    Writer *writer = emitter->writer;
    const Symbol *columns = strip->parallel.dealt;
    emit_operand(emitter, strip, 0, strip->reduced.dealt);
    writer_line(writer, "float sums[2][%d] = {};", own_points(columns));
    writer_line(writer, "multiply_strip<%s, %s, %s>(sums, left, %lld);", format_code(chain->format),
                strip->transposed ? "true" : "false",
                goes_square_by_square(chain, strip) ? "true" : "false",
                (long long)strip->weights->offset);
    open_rows(emitter, strip);
    open_dealt(emitter, columns);
    writer_line(writer, "const auto total0 = lanes_from<%d>(&sums[half][own]);",
                dealt_lanes(columns).width);
    emit_results(emitter, chain, strip);
    close_dealt(emitter, columns);
    writer_close_block(writer);
}

static void emit_sums(Emitter *emitter, const StripStage *strip)
{
    Writer *writer = emitter->writer;
    const Stage *stage = strip->stage;
    const Symbol *columns = strip->parallel.dealt;
    int width = dealt_lanes(columns).width;
    open_whole(emitter, strip->parallel.whole);
    for (size_t i = 0; i < stage->accumulators.count; i++)
        writer_line(writer, "float terms%zu[%d] = {};", i, own_points(columns));
    open_dealt(emitter, columns);
    declare_totals(emitter, stage, width);
    open_rows(emitter, strip);
    writer_open_block(writer, "if (exists[half])");
    emit_reduced_loops(emitter, strip);
    writer_close_block(writer);
    writer_close_block(writer);
    for (size_t i = 0; i < stage->accumulators.count; i++)
        writer_line(writer, "lanes_to(&terms%zu[%s], total%zu);", i, columns ? "own" : "0", i);
    close_dealt(emitter, columns);
    for (size_t i = 0; i < stage->accumulators.count; i++)
        writer_line(writer, "sums%zu_%zu.add(%s, terms%zu);", strip->number, i,
                    whole_point_code(emitter, strip->parallel.whole), i);
    close_whole(emitter, strip->parallel.whole);
}

static void emit_gradient(Emitter *emitter, const StripStage *strip)
{
    emit_operand(emitter, strip, 0, strip->lines);
    emit_operand(emitter, strip, 1, strip->parallel.dealt);
    writer_line(emitter->writer, "gradient%zu.add(exchange, left, right);", strip->number);
}

void emit_strip_stage(Emitter *emitter, const PartSchedule *part, size_t number)
{
    const WarpChain *chain = part->warp_chain;
    Writer *writer = emitter->writer;
    const StripStage *strip = &chain->stages.items[number];
    writer_blank_line(writer);
    if (!emitter->anonymous)
        writer_line(writer, "// %s: %s", layers_comment(emitter->arena, strip->stage->layers),
                    schedule_text(emitter->arena, &part->stages.items[number]));
    FOR_EACH (held, chain->held)
        if (held->made == number)
            writer_line(writer, "%s held%zu[2][%d] = {};",
                        element_c_type(held->store->value->element), held->number,
                        own_points(held->axis));
    writer_open_block(writer, "%s", "");
    emitter->value_count = 0;
    switch (strip->kind) {
    case STRIP_POINTS:
        emit_points(emitter, chain, strip);
        break;
    case STRIP_PRODUCT:
        emit_product(emitter, chain, strip);
        break;
    case STRIP_SUMS:
        emit_sums(emitter, strip);
        break;
    case STRIP_GRADIENT:
        emit_gradient(emitter, strip);
        break;
    }
    writer_close_block(writer);
    FOR_EACH (held, chain->held)
        if (held->made == number && held->offset)
            writer_line(writer, "park(%lld, held%zu);", (long long)held->offset, held->number);
    emitter->loaded = (Table){.arena = emitter->arena};
}
