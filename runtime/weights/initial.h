// The random numbers that initial values are made from.
#pragma once

#include <stdint.h>

// Output number `counter` of SplitMix64 (Steele, Lea and Flood, 2014).
static inline uint64_t nnc_initial_bits(uint64_t key, uint64_t counter)
{
    uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
}

// In [0, 1).
static inline double nnc_initial_fraction(uint64_t key, uint64_t counter)
{
    return (double)(nnc_initial_bits(key, counter) >> 11) * 0x1p-53;
}
