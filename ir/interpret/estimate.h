// What can be told of an element without the data: it is an expression in the sizes, as a position
// is, or one of a few numbers, as a mask is, or unknown.
#pragma once

#include "ir/tensor/module.h"

enum { MOST_CASES = 4 };

typedef struct {
    const Size *exact; // of an integer; may be NULL
    int count;         // of `cases`, or 0 if they are unknown
    Number cases[MOST_CASES];
} Estimate;

// The elements in question: those at `index` for which least <= distance <= most. The index and the
// distance are in symbols that have extents. Either limit may be NULL.
typedef struct {
    const Size *index[MAX_RANK];
    const Size *distance, *least, *most;
    // If given, it gains each d such that the elements may change from distance d - 1 to d.
    SizeList *edges;
} Region;

// Every element, with no distance.
Region whole_region(SizePool *pool, const Shape *shape);

// The node broadcasts to the region's index. These rely on the module's requirements.
Estimate estimate(const Module *module, const Node *node, const Region *region);
bool is_always(const Module *module, const Node *node, const Region *region, double value);
bool is_surely_nonnegative(const Module *module, const Size *size);
bool are_surely_equal(const Module *module, const Size *left, const Size *right);
