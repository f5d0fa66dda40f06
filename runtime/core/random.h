// The counter-based generator behind dropout, shared by the interpreter and both back ends.
#pragma once

#include <stdint.h>

// Multipliers of Chris Wellons's "lowbias32" integer mixer.
#define NNC_MIX_FIRST 0x7feb352dU
#define NNC_MIX_SECOND 0x846ca68bU

static inline uint32_t nnc_mix(uint32_t bits)
{
    bits = (bits ^ (bits >> 16)) * NNC_MIX_FIRST;
    bits = (bits ^ (bits >> 15)) * NNC_MIX_SECOND;
    return bits ^ (bits >> 16);
}

// Uniform in [0, 2^31). The key enters twice, so that no two keys give the same stream reordered.
static inline int32_t nnc_random(int32_t key, int32_t counter)
{
    return (int32_t)(nnc_mix(nnc_mix((uint32_t)counter ^ (uint32_t)key) + (uint32_t)key) >> 1);
}
