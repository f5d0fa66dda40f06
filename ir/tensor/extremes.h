// Bounds on a value's elements that hold whatever the data, as after a clamp or a mask.
#pragma once

#include "ir/tensor/module.h"

// Both ends are included, and either may be infinite. A float may also be NaN.
typedef struct {
    double low, high;
} Extremes;

Extremes node_extremes(const Node *node);

static inline bool extremes_are_within(Extremes extremes, double low, double high)
{
    return extremes.low >= low && extremes.high <= high;
}
