// How a library holds the embedded weights that --quantize rounds: as steps within groups.
//
// Each group keeps its least and its greatest weight exactly, and its first and last step stand for
// them. Rounding the result again therefore finds the same scale and the same steps, and inference
// gives what it would from the original weights.
#pragma once

#include <math.h>
#include <stddef.h>

// Seen as [any, length, inner], a variable has a group for each `block` places along the middle.
typedef struct nnc_grouping {
    int bits; // 8 or 4; 0 for a variable that is kept exactly
    size_t length, inner, block;
} nnc_grouping;

typedef struct {
    float least, greatest;
} nnc_bounds;

typedef struct {
    nnc_bounds bounds;
    int last, zero; // steps
    float scale;
} nnc_steps;

static inline size_t nnc_group_of(const nnc_grouping *grouping, size_t element)
{
    size_t row = element / grouping->inner;
    size_t blocks = (grouping->length + grouping->block - 1) / grouping->block;
    size_t block = row / grouping->length * blocks + row % grouping->length / grouping->block;
    return block * grouping->inner + element % grouping->inner;
}

// Follows the groups of successive elements, and divides only at the start of a run. Starts zeroed.
typedef struct {
    size_t group, run_end;
} nnc_group_cursor;

static inline size_t nnc_next_group(const nnc_grouping *grouping, nnc_group_cursor *cursor,
                                    size_t element)
{
    if (element < cursor->run_end)
        return cursor->group += grouping->inner > 1;
    size_t place = element % grouping->length, rest = grouping->block - place % grouping->block;
    if (grouping->inner > 1)
        rest = grouping->inner - element % grouping->inner;
    else if (rest > grouping->length - place)
        rest = grouping->length - place;
    *cursor = (nnc_group_cursor){nnc_group_of(grouping, element), element + rest};
    return cursor->group;
}

// Of a variable with that many elements.
static inline size_t nnc_group_count(const nnc_grouping *grouping, size_t count)
{
    return nnc_group_of(grouping, count - 1) + 1;
}

// As passes/precision/quantize.c spaces them. The bounds include 0, and for 8 bits are symmetric.
static inline nnc_steps nnc_steps_between(nnc_bounds bounds, int bits)
{
    if (bits == 8)
        return (nnc_steps){bounds, 254, 127, bounds.greatest / 127};
    float scale = (bounds.greatest - bounds.least) / 15;
    return (nnc_steps){bounds, 15, scale > 0 ? (int)lrintf(-bounds.least / scale) : 0, scale};
}

static inline float nnc_step_value(const nnc_steps *steps, int step)
{
    return step == 0             ? steps->bounds.least
           : step == steps->last ? steps->bounds.greatest
                                 : (float)(step - steps->zero) * steps->scale;
}
