// Which stages share a launch tile by tile, and which reductions are split.
#pragma once

#include "codegen/cuda/cost/chain.h"

// Set the first four, and the arena of `mappings`.
typedef struct {
    const Gpu *gpu;
    OperandFormat format;
    bool from_sm_80; // whether all the library's architectures are
    Tuning *tuning;  // may be NULL
    Table mappings;
    // The chain that was accepted last. A longer one may have fewer rows to be tiled along.
    const Stage *first;
    size_t count;
    Time time;
    Question *question; // about its tiles, or NULL
    Alternative apart;
} Tiler;

Tiling choose_tiling(Tiler *tiler, const Chain *chain);
