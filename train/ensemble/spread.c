// Quantiles over the members of an ensemble.
#include "train/ensemble/spread.h"

#include <stdlib.h>

static int compare_values(const void *left, const void *right)
{
    double first = *(const double *)left, second = *(const double *)right;
    return (first > second) - (first < second);
}

Spread spread_of(Arena *arena, const json_t *array)
{
    double *values = NEW_ARRAY(arena, double, json_array_size(array) + 1);
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_is_number(json_array_get(array, i)))
            values[count++] = json_number_value(json_array_get(array, i));
    qsort(values, count, sizeof *values, compare_values);
    return (Spread){values, count};
}

double spread_quantile(const Spread *spread, double fraction)
{
    double place = fraction * (double)(spread->count - 1);
    size_t below = (size_t)place, above = below + 1 < spread->count ? below + 1 : below;
    return spread->values[below] +
           (place - (double)below) * (spread->values[above] - spread->values[below]);
}
