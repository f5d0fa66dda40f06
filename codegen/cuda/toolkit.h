// NVIDIA's run-time compiler and linker, opened when needed so that nnc runs without them.
#pragma once

#include "support/cache.h"
#include "support/list.h"

#include <stdbool.h>

typedef struct Toolkit Toolkit;
typedef LIST(int) ArchList;

// On failure `ptx` and `cubin` are NULL, and the log says why.
typedef struct {
    const char *ptx;
    const void *cubin;
    size_t cubin_size;
    const char *log; // with ptxas's report of registers and spills
} Compiled;

// NULL, with the cause in `error`, if there is no usable NVRTC. `cache` may be NULL.
Toolkit *toolkit_open(Arena *arena, Cache *cache, const char **error);
// Oldest first.
ArchList toolkit_archs(const Toolkit *toolkit, Arena *arena);
// "80", or "90a" for NNC_SM_90A.
const char *arch_suffix(Arena *arena, int arch);

// These two may run on several threads at once, each with an arena of its own.
Compiled toolkit_compile(const Toolkit *toolkit, Arena *arena, const char *source, int arch,
                         bool to_cubin);
// Fails without nvJitLink, which is optional.
Compiled toolkit_assemble(const Toolkit *toolkit, Arena *arena, const char *ptx, int arch);
bool toolkit_can_assemble(const Toolkit *toolkit);
