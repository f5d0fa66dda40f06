// Follows a number that is not finite back to the operation that made it.
#pragma once

#include "ir/interpret/interpret.h"

// One element of one node.
typedef struct {
    const Node *node; // NULL if there is no such element
    int64_t at[MAX_RANK];
    double value;
    double operands[3]; // of an element-wise operation
} Sighting;

typedef struct {
    Sighting origin;    // it read only finite numbers; or it is a load, a constant or a fill
    Sighting first_nan; // if the origin is infinite: where that became NaN, if it did
} Trail;

// From the first such element of `root`. `values` are what machine_run gave. An infinity that does
// not reach the root, as in a mask, is on no trail.
Trail trace_not_finite(Machine *machine, const Tensor *values, const Node *root);
// The element of any float that has the largest finite magnitude, but for constants.
Sighting find_largest(Machine *machine, const Tensor *values, const Function *function);
