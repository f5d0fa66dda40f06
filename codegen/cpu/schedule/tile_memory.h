// Where a tile keeps the values between its stages. Those that are never needed together share
// memory, which is then already in the cache.
#pragma once

#include "ir/kernel/kernel.h"

// Returns the bytes that the part's locals take, and fills in their offsets, if asked.
int64_t place_locals(const Part *part, int64_t *offsets);

// A temporary of run-time size cannot be local, so each tile has a slice of it in the workspace.
// Any slice of `host` may stand in for any of `buffer`.
typedef struct {
    const Buffer *buffer, *host;
    const Size *step; // in elements
} Slices;

typedef LIST(Slices) SlicesList;

SlicesList find_slices(Arena *arena, const Plan *plan, const Kernel *kernel, const Part *part);
