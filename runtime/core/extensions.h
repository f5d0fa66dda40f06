// Instructions for bytes and for bf16, which only some processors of an instruction set have.
//
// A library has versions of a function with them and without, and picks one when it is called.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

// A processor that lacks one of these is likely to lack those after it too.
enum {
    NNC_AVX_VNNI = 1 << 0,
    NNC_AVX512_VNNI = 1 << 1,
    NNC_AVX512_BF16 = 1 << 2,
    NNC_AMX = 1 << 3, // for both bytes and bf16
    NNC_ARM_DOT = 1 << 4,
    NNC_ARM_I8MM = 1 << 5,
    NNC_ARM_BF16 = 1 << 6,
    NNC_LAST_EXTENSION = NNC_ARM_BF16,
};

#if defined(__x86_64__)

#include <cpuid.h>

// Only for a processor that has AVX2, and AVX-512 if the answer is to be about that.
static inline unsigned nnc_find_extensions(void)
{
    // AMX-BF16, AMX-TILE and AMX-INT8 in CPUID; the configuration and the tiles in XCR0.
    enum { AMX = 1 << 22 | 1 << 24 | 1 << 25, TILE_STATE = 3 << 17 };
    uint32_t last_subleaf, ecx, edx, eax = 0, saved, unused[3];
    __cpuid_count(7, 0, last_subleaf, unused[0], ecx, edx);
    if (last_subleaf >= 1)
        __cpuid_count(7, 1, eax, unused[0], unused[1], unused[2]);
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused[0]) : "c"(0));
    return (eax & 1 << 4 ? NNC_AVX_VNNI : 0) | (ecx & 1 << 11 ? NNC_AVX512_VNNI : 0) |
           (eax & 1 << 5 ? NNC_AVX512_BF16 : 0) |
           ((edx & AMX) == AMX && (saved & TILE_STATE) == TILE_STATE ? NNC_AMX : 0);
}

#elif defined(__aarch64__)

#include <sys/auxv.h>

static inline unsigned nnc_find_extensions(void)
{
    unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
    return (first & 1 << 20 ? NNC_ARM_DOT : 0) | (second & 1 << 13 ? NNC_ARM_I8MM : 0) |
           (second & 1 << 14 ? NNC_ARM_BF16 : 0);
}

#else

static inline unsigned nnc_find_extensions(void)
{
    return 0;
}

#endif

// Linux kills a process that touches a tile without asking first. The permission covers all its
// threads and forks, and makes their signal frames 8 KB larger for good. So Linux refuses if a
// thread's alternate signal stack is too small, and a host can forbid the question.
static inline bool nnc_ask_for_tiles(void)
{
    const char *forbidden = getenv("NNC_NO_AMX");
    if (forbidden && *forbidden && *forbidden != '0')
        return false;
    long result = -1;
#if defined(__x86_64__)
    enum { ARCH_PRCTL = 158, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"((long)ARCH_PRCTL), "D"((long)REQUEST_PERMISSION), "S"((long)TILE_DATA)
                     : "rcx", "r11", "memory");
#endif
    return result == 0;
}

// It remembers both answers, and asks for the tiles only when nothing else is missing.
static inline bool nnc_can_use(unsigned wanted)
{
    enum { FOUND = NNC_LAST_EXTENSION << 1, ASKED = FOUND << 1, PERMITTED = ASKED << 1 };
    static atomic_uint known;
    if (!(atomic_load(&known) & FOUND))
        atomic_fetch_or(&known, nnc_find_extensions() | FOUND);
    if (wanted & ~atomic_load(&known))
        return false;
    if (wanted & NNC_AMX && !(atomic_load(&known) & ASKED))
        atomic_fetch_or(&known, nnc_ask_for_tiles() ? ASKED | PERMITTED : ASKED);
    return !(wanted & NNC_AMX) || atomic_load(&known) & PERMITTED;
}
