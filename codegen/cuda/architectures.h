// The GPU architectures that a library is compiled for.
#pragma once

#include "codegen/cuda/cost/cost.h"
#include "codegen/cuda/toolkit.h"

// Reads names such as "sm_80", from the oldest; none gives the default. Returns an error or NULL.
const char *read_archs(Arena *arena, StringList names, ArchList *archs);
bool archs_contain(ArchList archs, int wanted);
// Each once, from the newest. Hopper's own, NNC_SM_90A, is not among them.
ArchList generations_of(Arena *arena, ArchList archs);
// What a generation's kernels are scheduled for: its newest GPU, with the least shared memory.
Gpu generation_gpu(ArchList archs, int generation);
// 0 after the newest.
int next_generation(ArchList generations, int generation);
