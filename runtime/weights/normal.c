// Initial values that come from a normal distribution.
#include "runtime/core/instance.h"
#include "runtime/weights/initial.h"

#include <math.h>

// Box and Muller.
static double random_normal(uint64_t key, size_t index)
{
    double radius = sqrt(-2 * log(1 - nnc_initial_fraction(key, 2 * index)));
    return radius * cos(2 * M_PI * nnc_initial_fraction(key, 2 * index + 1));
}

static void fill_spheres(const nnc_initial *initial, const nnc_stretch *stretch)
{
    size_t width = (size_t)initial->second;
    double squares = 0;
    for (size_t i = 0, index = stretch->first; width > 0 && i < stretch->count; i++, index++) {
        if (i == 0 || index % width == 0) {
            squares = 0;
            for (size_t column = 0; column < width; column++)
                squares += pow(random_normal(stretch->key, index - index % width + column), 2);
        }
        nnc_write_element(stretch->element, stretch->data, i,
                          initial->first * random_normal(stretch->key, index) / sqrt(squares));
    }
}

void nnc_draw_normally(const nnc_initial *initial, const nnc_stretch *stretch)
{
    if (initial->kind == NNC_INITIAL_SPHERE) {
        fill_spheres(initial, stretch);
        return;
    }
    for (size_t i = 0; i < stretch->count; i++)
        nnc_write_element(stretch->element, stretch->data, i,
                          initial->first +
                              initial->second * random_normal(stretch->key, stretch->first + i));
}
