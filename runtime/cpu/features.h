// Asks an x86-64 processor what it can do. __builtin_cpu_supports would add 4 KB to a library.
#pragma once

#include <cpuid.h>
#include <stdint.h>

// The low half is ECX of CPUID's leaf 1, and the high half EBX of its leaf 7.
#define NNC_FEATURE(bit) ((uint64_t)1 << (bit))
#define NNC_HAS_FMA NNC_FEATURE(12)
#define NNC_HAS_SSE4_2 NNC_FEATURE(20)
#define NNC_HAS_POPCNT NNC_FEATURE(23)
#define NNC_HAS_BMI NNC_FEATURE(32 + 3)
#define NNC_HAS_AVX2 NNC_FEATURE(32 + 5)
#define NNC_HAS_BMI2 NNC_FEATURE(32 + 8)
#define NNC_HAS_AVX512F NNC_FEATURE(32 + 16)
#define NNC_HAS_AVX512DQ NNC_FEATURE(32 + 17)
#define NNC_HAS_AVX512CD NNC_FEATURE(32 + 28)
#define NNC_HAS_AVX512BW NNC_FEATURE(32 + 30)
#define NNC_HAS_AVX512VL NNC_FEATURE(32 + 31)

// Without those whose registers the system does not save.
static inline uint64_t nnc_processor_features(void)
{
    enum { YMM_STATE = 0x06, ZMM_STATE = 0xe6 }; // bits of XCR0
    uint32_t last_leaf, low, high = 0, saved = 0, unused[3];
    __cpuid(0, last_leaf, unused[0], unused[1], unused[2]);
    __cpuid(1, unused[0], unused[1], low, unused[2]);
    if (last_leaf >= 7)
        __cpuid_count(7, 0, unused[0], high, unused[1], unused[2]);
    if (low & bit_OSXSAVE)
        __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused[0]) : "c"(0));
    uint64_t features = (uint64_t)high << 32 | low;
    if (~saved & YMM_STATE)
        features &= ~(NNC_HAS_FMA | NNC_HAS_AVX2);
    if (~saved & ZMM_STATE)
        features &= ~(NNC_HAS_AVX512F | NNC_HAS_AVX512DQ | NNC_HAS_AVX512CD | NNC_HAS_AVX512BW |
                      NNC_HAS_AVX512VL);
    return features;
}
