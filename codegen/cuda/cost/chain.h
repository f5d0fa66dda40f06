// The modelled time of a chain's stages: tiled in one launch, or each in its own.
#pragma once

#include "codegen/cuda/cost/cost.h"
#include "ir/kernel/target.h"

// For the launch that adds up partial results, which mostly has other work too.
enum { SHARED_LAUNCH_PRICE = LAUNCH_PRICE / 2 };

typedef struct {
    double cycles[SCENARIO_COUNT];
} Time;

// Stages [begin, end) of the chain.
typedef struct {
    size_t begin, end;
} Range;

typedef struct {
    Arena *arena;
    const Gpu *gpu;
    OperandFormat format;
    Table *mappings; // by Work: its best, since a growing chain asks for the same again and again
    const Chain *chain;
    Scenarios scenarios;
    struct Member *members;
} Model;

Model describe_chain(Arena *arena, const Gpu *gpu, OperandFormat format, Table *mappings,
                     const Chain *chain);

Time add_times(Time left, Time right);
Time plus_cycles(Time time, double cycles);
bool has_partials(const Chain *chain, Range range);
double tile_count(const Chain *chain, Tiling tiling, Scenario sizes);
bool locals_fit(const Model *model, Tiling tiling);
bool wastes_sectors(const Model *model, Range range, Tiling tiling);
// Whether it splits a plain matrix product into more partial sums than the L2 cache holds, in the
// largest calls. What small calls gain cannot make up for that, and for the loss of cuBLAS.
bool spoils_large_product(const Model *model, Range range, Tiling tiling);
// Whether it is one reduction, whose tiles each get as many blocks as they can use.
bool is_split(const Model *model, Range range);
// The tiles for a warp chain along that row. Their depth is 0 if the stages cannot be one.
Tiling warp_chain_tiling(const Model *model, Range range, int depth);

// With the later stages that add up any partial results.
Time tiled_time(const Model *model, Range range, Tiling tiling);
// One stage with the whole GPU, and a launch for each step of its loop.
Time untiled_time(const Model *model, size_t index);
