// What a warp chain needs of a processor: shared memory, registers and time.
#include "codegen/cuda/families/warp_chain.h"

#include "codegen/cuda/cost/rates.h"

#include <math.h>

enum {
    // For addresses, indices and an epilogue's own values, as the assembler's reports show.
    SPARE_REGISTERS = 40,
    // A thread may have 255, or 128 if two blocks share a processor. The assembler was seen to
    // spill at estimates of 250 and 112.
    MOST_REGISTERS = 224,
    MOST_REGISTERS_FOR_TWO = 96,
    SQUARE_REGISTERS = STRIP * STRIP / WARP,
    INSTRUCTIONS_PER_SQUARE = 24, // to bring one of the weights' into shared memory
    SQUARES_IN_FLIGHT = 4,        // for one warp, on their way there
    INSTRUCTIONS_PER_SUM = 13,    // for a square's columns, in RowSums.add
};

static int64_t larger(int64_t left, int64_t right)
{
    return left > right ? left : right;
}

static int weights_squares(const Weights *weights)
{
    return squares_along(weights->lines) * squares_along(weights->columns);
}

static int64_t shared_load_points(SharedLoad load)
{
    return axes_count(load.axes.items[0]->extent->pool, load.axes)->constant;
}

// A thread keeps one sum for each square's columns.
static int kept_sums(const StripStage *strip)
{
    return (int)strip->stage->accumulators.count * whole_points(strip->parallel) *
           squares_along(strip->parallel.dealt);
}

// ---- Room ----

// The fewest sums for a warp, and then the fewest operands to read.
static void share_gradient(StripStage *strip)
{
    int lines = squares_along(strip->lines), columns = squares_along(strip->parallel.dealt);
    for (int down = 1; down <= STRIPS_AT_ONCE; down++) {
        int across = STRIPS_AT_ONCE / down;
        int tall = (lines + down - 1) / down, wide = (columns + across - 1) / across;
        int more = tall * wide - strip->tall * strip->wide;
        if (down == 1 || more < 0 || (more == 0 && tall + wide < strip->tall + strip->wide)) {
            strip->tall = tall;
            strip->wide = wide;
        }
    }
}

static void lay_out(WarpChain *chain)
{
    int64_t end = 0, exchange = 0, sums_end = 0, square = square_bytes(chain->format);
    FOR_EACH (weights, chain->weights) {
        weights->offset = end;
        end += weights_squares(weights) * square;
    }
    for (size_t i = 0; i < chain->stages.count; i++) {
        StripStage *strip = &chain->stages.items[i];
        FOR_EACH (load, strip->shared_loads) {
            strip->shared_loads.items[load_index].offset = end;
            end += (shared_load_points(load) + MAX_LANES - 1) / MAX_LANES * VECTOR_BYTES;
        }
        if (strip->kind == STRIP_GRADIENT) {
            share_gradient(strip);
            int squares = squares_along(strip->lines) + squares_along(strip->parallel.dealt);
            // tf32 takes two turns in the same room.
            exchange =
                larger(exchange, (int64_t)STRIPS_AT_ONCE * squares * square_bytes(FORMAT_BF16));
        } else if (strip->kind == STRIP_SUMS) {
            strip->sums_offset = sums_end;
            sums_end += (int64_t)strip->stage->accumulators.count * row_sums_bytes(strip);
        }
    }
    chain->exchange_offset = (end + SHARED_BYTES_PER_CYCLE - 1) / SHARED_BYTES_PER_CYCLE *
                             SHARED_BYTES_PER_CYCLE; // so that a matrix has each bank once
    chain->shared_bytes = larger(chain->exchange_offset + exchange, sums_end);
}

// Of the results that stages before `made` leave for the stages from `used` on.
static int held_registers(const WarpChain *chain, size_t made, size_t used)
{
    int count = 0;
    FOR_EACH (held, chain->held)
        if (held->made < made && held->last_use >= used && !is_parked(held, used))
            count += 2 * own_points(held->axis);
    return count;
}

// Of the values that a product's epilogue is the last to read.
static int epilogue_registers(const StripStage *strip)
{
    int count = 0;
    FOR_EACH (load, strip->held_loads)
        if (load.held->last_use == strip->number && !is_parked(load.held, strip->number) &&
            load.axis != strip->reduced.dealt)
            count += 2 * own_points(load.axis);
    return count;
}

// In 16 bits, operands take half the registers, and a chain can afford the quicker order.
bool goes_square_by_square(const WarpChain *chain, const StripStage *strip)
{
    return chain->format == FORMAT_TF32 && epilogue_registers(strip) > SQUARE_REGISTERS;
}

// In tf32, a value that stays in its registers anyway is rounded a square at a time.
static int operand_registers(const WarpChain *chain, const StripStage *strip)
{
    FOR_EACH (load, strip->held_loads)
        if (chain->format == FORMAT_TF32 && load.load == strip->operands[0] &&
            load.held->last_use > strip->number && !load.held->offset &&
            !goes_square_by_square(chain, strip))
            return SQUARE_REGISTERS;
    return own_points(strip->reduced.dealt) * operand_bytes(chain->format, sizeof(float)) / 2;
}

// Results take the registers of the values that the stage is the last to read.
static int stage_registers(const WarpChain *chain, size_t index)
{
    const StripStage *strip = &chain->stages.items[index];
    int64_t count =
        larger(held_registers(chain, index, index), held_registers(chain, index + 1, index + 1));
    if (strip->kind != STRIP_PRODUCT)
        return (int)count;
    int sums = 2 * own_points(strip->parallel.dealt), replaced = epilogue_registers(strip);
    int64_t both = goes_square_by_square(chain, strip) ? larger(replaced + SQUARE_REGISTERS, sums)
                                                       : replaced + sums;
    return (int)larger(count, held_registers(chain, index, index + 1) +
                                  operand_registers(chain, strip) + both);
}

static int count_registers(const WarpChain *chain)
{
    int64_t lasting = 0, most = 0;
    FOR_EACH (strip, chain->stages) {
        lasting += strip.kind == STRIP_SUMS ? kept_sums(&strip)
                                            : SQUARE_REGISTERS * strip.tall * strip.wide;
        most = larger(most, stage_registers(chain, strip_index));
    }
    return (int)(SPARE_REGISTERS + lasting + most);
}

// The earliest values wait longest for their gradients, so they are the ones to park.
bool fit_warp_chain(WarpChain *chain, const Gpu *gpu)
{
    lay_out(chain);
    chain->registers = count_registers(chain);
    FOR_EACH (held, chain->held) {
        int64_t end =
            chain->shared_bytes + (int64_t)sizeof(float) * THREADS * 2 * own_points(held->axis);
        if (chain->registers <= MOST_REGISTERS || end > gpu->shared_bytes ||
            !is_dealt(held->axis) || held->store->value->element != ELEMENT_F32 ||
            held->last_use <= held->made + 1)
            continue;
        held->offset = chain->shared_bytes;
        chain->shared_bytes = end;
        chain->registers = count_registers(chain);
    }
    return chain->registers <= MOST_REGISTERS && chain->shared_bytes <= gpu->shared_bytes;
}

int warp_chain_blocks(const WarpChain *chain)
{
    return chain->registers <= MOST_REGISTERS_FOR_TWO ? 2 : 1;
}

// ---- Time ----

// What one warp does for one strip.
typedef struct {
    double instructions, squares_multiplied;
    double global_bytes, shared_bytes;
    double latency; // of global memory and barriers
} StripWork;

static void add_access(StripWork *work, const Buffer *buffer, const Symbol *dealt, double points)
{
    bool vectors = dealt && axis_length(dealt) % MAX_LANES == 0;
    work->instructions += points / (vectors ? MAX_LANES : 1);
    work->global_bytes += points * (dealt ? WARP : WARP / MAX_LANES) * buffer_element_bytes(buffer);
}

// Each thread computes the scalars at `points` points.
static void add_scalars(Arena *arena, StripWork *work, const StripStage *strip, ScalarList scalars,
                        const Symbol *dealt, double points)
{
    ScalarList computed = {0};
    bool waits = false;
    FOR_EACH (scalar, scalars) {
        bool is_held = false;
        FOR_EACH (load, strip->held_loads)
            is_held |= load.load == scalar;
        if (scalar->kind != SCALAR_LOAD) {
            LIST_PUSH(arena, computed, scalar);
        } else if (!is_held && scalar_depends_on(arena, scalar, strip->row)) {
            bool whole_rows = dealt && scalar_depends_on(arena, scalar, dealt);
            add_access(work, scalar->access.buffer, whole_rows ? dealt : NULL,
                       whole_rows ? 2 * own_points(dealt) : 2);
            waits |= whole_rows; // the others are few, and start early
        } else if (!is_held) {
            work->instructions += points / (2 * MAX_LANES);
        }
    }
    work->instructions += points * scalars_effort(computed, NULL).instructions;
    work->latency += waits ? GLOBAL_LATENCY : 0;
}

static void add_operand(Arena *arena, StripWork *work, const StripStage *strip, int side,
                        const Symbol *axis)
{
    ScalarList scalars = {0};
    scalar_collect(arena, strip->operands[side], &scalars);
    add_scalars(arena, work, strip, scalars, axis, 2 * own_points(axis));
    work->instructions += own_points(axis);
}

static void add_stage(Arena *arena, StripWork *work, const StripStage *strip, OperandFormat format)
{
    const Symbol *columns = strip->parallel.dealt;
    double results = 2.0 * whole_points(strip->parallel) * own_points(columns);
    double read = 0, multiplied = 0, steps = operand_bytes(format, sizeof(float)) / 2.0;
    if (strip->kind == STRIP_PRODUCT) {
        add_operand(arena, work, strip, 0, strip->reduced.dealt);
        read = multiplied = weights_squares(strip->weights);
    } else if (strip->kind == STRIP_GRADIENT) {
        add_operand(arena, work, strip, 0, strip->lines);
        add_operand(arena, work, strip, 1, columns);
        int shown = squares_along(strip->lines) + squares_along(columns);
        multiplied = STRIPS_AT_ONCE * strip->tall * strip->wide;
        read = STRIPS_AT_ONCE * (strip->tall + strip->wide) + shown;
        work->instructions += 3 * shown;
        work->latency += steps * 2 * BARRIER_LATENCY;
    } else if (strip->stage->accumulators.count) {
        double terms = results * whole_points(strip->reduced) * own_points(strip->reduced.dealt);
        add_scalars(arena, work, strip, term_scalars(arena, strip->stage),
                    columns ? columns : strip->reduced.dealt, terms);
        work->instructions += strip->stage->anchor == ANCHOR_CONTRACT ? 0 : terms;
        work->instructions += strip->kind == STRIP_SUMS ? INSTRUCTIONS_PER_SUM * kept_sums(strip)
                              : strip->reduced.dealt    ? 4 * results
                                                        : 0;
    }
    FOR_EACH (load, strip->held_loads)
        if (is_parked(load.held, strip->number))
            work->shared_bytes += (double)(STRIP * axis_length(load.axis)) * sizeof(float);
    work->instructions += steps * (read + 2 * multiplied);
    work->squares_multiplied += multiplied;
    work->shared_bytes += read * square_bytes(format);
    if (strip->kind == STRIP_SUMS || strip->kind == STRIP_GRADIENT)
        return;
    add_scalars(arena, work, strip, epilogue_scalars(arena, strip->stage), columns, results);
}

// Before there are locals, a result that a later stage reads is taken to need no store.
static void add_stores(StripWork *work, const WarpChain *chain, const StripStage *strip)
{
    for (size_t i = 0; i < strip->stage->stores.count; i++) {
        const Store *store = &strip->stage->stores.items[i];
        const Buffer *buffer = store->access.buffer;
        bool stays = buffer->kind == BUFFER_LOCAL;
        FOR_EACH (held, chain->held)
            stays |= held->store == store && !store->access.offset && !buffer->variable;
        if (!stays)
            add_access(work, buffer, strip->parallel.dealt,
                       2.0 * whole_points(strip->parallel) * own_points(strip->parallel.dealt));
    }
}

// For the whole block: bringing in the weights before the first strip, and storing the sums.
static Cost fixed_cost(const WarpChain *chain)
{
    double squares = 0, bytes = 0;
    FOR_EACH (weights, chain->weights) {
        const Buffer *buffer = weights->value->access.buffer;
        squares += weights_squares(weights);
        bytes += (double)(axis_length(weights->lines) * axis_length(weights->columns)) *
                 (buffer ? buffer_element_bytes(buffer) : (int)sizeof(float));
    }
    FOR_EACH (strip, chain->stages)
        if (strip.kind == STRIP_GRADIENT)
            bytes += (double)(axis_length(strip.lines) * axis_length(strip.parallel.dealt)) *
                     sizeof(float);
    double busy =
        fmax(bytes / BYTES_PER_CYCLE, squares * INSTRUCTIONS_PER_SQUARE * WARP / LANES_PER_CYCLE);
    double waits = ceil(squares / (STRIPS_AT_ONCE * SQUARES_IN_FLIGHT));
    return (Cost){.latency = fmax(busy + GLOBAL_LATENCY, waits * GLOBAL_LATENCY) + BARRIER_LATENCY,
                  .busy = busy};
}

Cost warp_chain_cost(const WarpChain *chain, double tiles, double rows_in_tile)
{
    Arena *arena = arena_create();
    StripWork work = {0};
    FOR_EACH (strip, chain->stages) {
        add_stage(arena, &work, &strip, chain->format);
        if (strip.kind == STRIP_POINTS || strip.kind == STRIP_PRODUCT)
            add_stores(&work, chain, &strip);
    }
    arena_destroy(arena);
    double multiplying = work.squares_multiplied * STRIP * STRIP * STRIP /
                         multiply_adds_per_cycle(chain->format, sizeof(float));
    double filled = fmin(1, rows_in_tile / STRIP);
    double busy = fmax(fmax(work.instructions * WARP / LANES_PER_CYCLE, multiplying),
                       fmax(work.shared_bytes / SHARED_BYTES_PER_CYCLE,
                            filled * work.global_bytes / BYTES_PER_CYCLE));
    double strips = ceil(rows_in_tile / STRIP), rounds = ceil(strips / STRIPS_AT_ONCE);
    strips = chain->has_gradients ? rounds * STRIPS_AT_ONCE : strips;
    // A warp that is alone starts an instruction every other cycle.
    double round = fmax(strips / rounds * busy, 2 * work.instructions) + work.latency;
    Cost fixed = fixed_cost(chain);
    return (Cost){.blocks = tiles,
                  .latency = fixed.latency + rounds * round,
                  .busy = fixed.busy + strips * busy,
                  .resident = warp_chain_blocks(chain)};
}
