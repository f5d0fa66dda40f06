// A recurrence whose weights are too many for one block, in one launch all the same. Its units are
// cut into slices and its samples into groups, and a block keeps one slice's weights on chip for
// one group. The blocks of a group wait for each other before they read the whole state.
#pragma once

#include "codegen/cuda/schedule.h"

enum {
    FIRST_SLICING_ARCH = 80,
    MOST_GROUPS = 128,
    // A release, an atomic and a poll, each a round trip to the L2 cache.
    SLICE_BARRIER_CYCLES = 1200,
};

typedef struct {
    Launch launch;
    int slices;            // 0 if the recurrence cannot be sliced, or would not gain
    const Symbol *groups;  // among the launch's sizes: as many as the GPU has room for
    const Size *condition; // see Variant
} SlicedLoop;

// `steps` are the kernels that the host would otherwise launch at each step.
SlicedLoop slice_loop(const Scheduler *scheduler, KernelList steps);
// Whether a recurrence that has no offsets yet looks as if it could be sliced.
bool may_be_sliced(Arena *arena, const Chain *chain);

// ---- slice_barriers.c ----

// A recurrence's stages for one block.
typedef struct {
    StageList stages;
    SymbolList tiles; // the group and the slice
    // For each stage: its row, which is NULL for a single sample, and its unit in the slice.
    const Symbol **rows, **units;
    int64_t slices;
} SlicedStages;

// For each stage, whether the group's blocks must wait for each other before it.
const bool *place_slice_barriers(Arena *arena, const SlicedStages *sliced);
