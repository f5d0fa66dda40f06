// A warp chain: each warp takes a strip of 16 rows through all the stages of a part, with the
// values between them in its registers and the weights in shared memory. Unlike the other families,
// it takes a whole part or nothing. device/warp_chain.cuh says which thread has what.
#pragma once

#include "codegen/cuda/cost/cost.h"

enum {
    STRIP = 16, // rows, and the side of a square
    STRIPS_AT_ONCE = THREADS / WARP,
    // A shorter axis is not dealt to a row's four threads: each takes all of it, in f32.
    LEAST_DEALT = 8,
};

// A result that later stages read from registers.
typedef struct {
    const Store *store;
    const Symbol *axis;    // its only one beside the row, or NULL
    size_t made, last_use; // stages
    size_t number;
    // If not 0, where it is parked in shared memory. Only the next stage then reads the registers.
    int64_t offset;
} Held;

// A load that reads it, from `shift` columns on.
typedef struct {
    const Scalar *load;
    const Held *held;
    const Symbol *axis; // or NULL
    int64_t shift;
} HeldLoad;

// A load that is the same for all rows, as a bias is, and so is copied to shared memory.
typedef struct {
    const Scalar *load;
    SymbolList axes; // the dealt one last
    int64_t offset;
} SharedLoad;

// A product's right operand. A layer and its gradient share one.
typedef struct {
    const Scalar *value;
    const Symbol *lines, *columns; // the second is contiguous in memory, if either is
    int64_t offset;                // in shared memory
} Weights;

typedef enum {
    STRIP_POINTS,   // without tensor cores, and within each row
    STRIP_PRODUCT,  // rows times weights
    STRIP_SUMS,     // over the rows
    STRIP_GRADIENT, // a product that sums over the rows
} StripKind;

typedef struct {
    const Symbol *dealt; // or NULL
    SymbolList whole;
} StripAxes;

typedef struct {
    const Stage *stage;
    size_t number;
    StripKind kind;
    const Symbol *row;
    // Beside the row. A gradient has no such `reduced`, but its `lines`.
    StripAxes parallel, reduced;
    const Symbol *lines;
    const Scalar *operands[2]; // on tensor cores
    const Weights *weights;
    bool transposed; // whether their lines are the terms
    int tall, wide;  // a warp's share of a gradient, in squares
    LIST(HeldLoad) held_loads;
    LIST(SharedLoad) shared_loads;
    int64_t sums_offset; // in shared memory, which is free once all strips are done
} StripStage;

typedef struct WarpChain {
    OperandFormat format;
    LIST(StripStage) stages;
    LIST(Held *) held;
    LIST(Weights *) weights;
    bool has_gradients; // and so the warps keep in step
    int64_t exchange_offset, shared_bytes;
    int registers; // an estimate
} WarpChain;

static inline int64_t axis_length(const Symbol *axis)
{
    return axis ? axis->extent->constant : 1;
}

static inline bool is_dealt(const Symbol *axis)
{
    return axis_length(axis) >= LEAST_DEALT;
}

static inline int squares_along(const Symbol *axis)
{
    return (int)((axis_length(axis) + STRIP - 1) / STRIP);
}

// How many of the axis's points one thread has.
static inline int own_points(const Symbol *axis)
{
    return is_dealt(axis) ? squares_along(axis) * MAX_LANES : (int)axis_length(axis);
}

static inline int whole_points(StripAxes axes)
{
    int64_t points = 1;
    FOR_EACH (axis, axes.whole)
        points *= axis_length(axis);
    return (int)points;
}

static inline bool is_parked(const Held *held, size_t reader)
{
    return held->offset && reader > held->made + 1;
}

static inline int square_bytes(OperandFormat format)
{
    return STRIP * STRIP * operand_bytes(format, sizeof(float));
}

// In shared memory, for one accumulator of a stage that sums over the rows.
static inline int64_t row_sums_bytes(const StripStage *strip)
{
    int columns = strip->parallel.dealt ? STRIP * squares_along(strip->parallel.dealt) : 1;
    return (int64_t)sizeof(float) * STRIPS_AT_ONCE * whole_points(strip->parallel) * columns;
}

// For stages that are not tiled yet, of which each one's first `depth` row axes would be. NULL if
// they are not of the form, or need more than the GPU has.
const WarpChain *warp_chain_of_stages(Arena *arena, const Gpu *gpu, OperandFormat format,
                                      StageList stages, const SymbolList *row_axes, int depth);

// ---- cost/warp_chain.c ----

// Of a product; see multiply_strip in device/warp_chain.cuh.
bool goes_square_by_square(const WarpChain *chain, const StripStage *strip);
// Lays out shared memory and counts registers. Returns whether there is enough of both.
bool fit_warp_chain(WarpChain *chain, const Gpu *gpu);
// On one processor.
int warp_chain_blocks(const WarpChain *chain);
Cost warp_chain_cost(const WarpChain *chain, double tiles, double rows_in_tile);
