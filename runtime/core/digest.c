// Tells data apart.
#include "runtime/core/element.h"
#include "runtime/core/source.h"

// Each step can be undone, so a change to any one word changes the result.
static uint64_t absorb(uint64_t state, uint64_t word)
{
    state = (state ^ word) * 0x9e3779b97f4a7c15U;
    state = (state ^ (state >> 32)) * 0xbf58476d1ce4e5b9U;
    return state ^ (state >> 29);
}

uint64_t nnc_digest(uint64_t digest, const void *data, size_t bytes)
{
    enum { LANES = 8 }; // independent chains of products keep up with memory
    uint64_t lanes[LANES] = {0};
    size_t rounds = bytes / sizeof lanes;
    for (size_t round = 0; round < rounds; round++)
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] = absorb(lanes[lane], NNC_READ_AS(uint64_t, data, round * LANES + lane));
    for (size_t lane = 0; lane < LANES; lane++)
        digest = absorb(digest, lanes[lane]);
    for (size_t i = rounds * sizeof lanes; i < bytes; i++)
        digest = absorb(digest, NNC_READ_AS(uint8_t, data, i));
    return absorb(digest, bytes);
}
