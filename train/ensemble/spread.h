// A figure of each member of an ensemble, in order of size.
#pragma once

#include "support/arena.h"

#include <jansson.h>

typedef struct {
    const double *values;
    size_t count;
} Spread;

// Of the numbers in an array, which may be NULL.
Spread spread_of(Arena *arena, const json_t *array);
// The value this fraction of the way up, between neighbours if need be. There must be one.
double spread_quantile(const Spread *spread, double fraction);
