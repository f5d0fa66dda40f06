// The table of instruction sets, and which of them this machine has.
#include "codegen/cpu/processor.h"

#include "runtime/core/extensions.h"

#include <string.h>

enum { X86_64_V4, X86_64_V3, X86_64_V2, X86_64, ARMV8, PORTABLE, PROCESSOR_COUNT };

// Widest first.
static const Processor table[PROCESSOR_COUNT] = {
    [X86_64_V4] = {"x86-64-v4",
                   "v4",
                   64,
                   32,
                   "-march=x86-64-v4",
                   {"avx2", "fma", "bmi2", "avx512f", "avx512vl", "avx512bw", "avx512dq",
                    "avx512cd"},
                   NNC_AVX512_VNNI | NNC_AVX512_BF16 | NNC_AMX},
    [X86_64_V3] = {"x86-64-v3",
                   "v3",
                   32,
                   16,
                   "-march=x86-64-v3",
                   {"avx2", "fma", "bmi", "bmi2"},
                   NNC_AVX_VNNI},
    // Without FMA, a product needs a register of its own.
    [X86_64_V2] = {"x86-64-v2", "v2", 16, 14, "-march=x86-64-v2", {"sse4.2", "popcnt"}, 0},
    [X86_64] = {"x86-64", "v1", 16, 14, "-march=x86-64", {NULL}, 0},
    [ARMV8] = {"armv8-a",
               "armv8",
               16,
               32,
               "-march=armv8-a",
               {NULL},
               NNC_ARM_DOT | NNC_ARM_I8MM | NNC_ARM_BF16},
    [PORTABLE] = {"portable", "portable", 16, 14, NULL, {NULL}, 0},
};

static int native(void)
{
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi2"))
        return X86_64;
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                  __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
    return avx512 ? X86_64_V4 : X86_64_V3;
#elif defined(__aarch64__)
    return ARMV8;
#else
    return PORTABLE;
#endif
}

unsigned native_extensions(void)
{
    unsigned possible = table[native()].extensions;
    return possible ? possible & nnc_find_extensions() : 0;
}

static int find(const char *name)
{
    if (strcmp(name, "native") == 0)
        return native();
    for (int i = 0; i < PROCESSOR_COUNT; i++)
        if (strcmp(name, table[i].name) == 0)
            return i;
    return -1;
}

static const char *unknown(Arena *arena, const char *name)
{
    const char *message = arena_format(arena, "unknown processor '%s'; choose from native", name);
    for (int i = 0; i < PROCESSOR_COUNT; i++)
        message = arena_format(arena, "%s, %s", message, table[i].name);
    return message;
}

const char *processors_parse(Arena *arena, const char *names, ProcessorList *processors)
{
    bool wanted[PROCESSOR_COUNT] = {false};
    do {
        size_t length = strcspn(names, ",");
        const char *name = arena_substring(arena, names, length);
        int found = find(name);
        if (found < 0)
            return unknown(arena, name);
        wanted[found] = true;
        names += length;
    } while (*names++);

    for (int i = 0; i < PROCESSOR_COUNT; i++)
        if (wanted[i])
            LIST_PUSH(arena, *processors, &table[i]);
    if (wanted[ARMV8] && processors->count > 1)
        return "armv8-a cannot share a library with another processor";
    return NULL;
}
