// Convolution, pooling and normalisation as compositions of primitives, for every front end.
// Tensors are channels-first: [batch, channels, spatial axes…].
#pragma once

#include "ir/tensor/builder.h"

enum { MAX_WINDOW_RANK = 4 };

// Along spatial axis d, position p of the result sees the elements
// p × stride + k × dilation − before, for k in [0, kernel). Those out of range are padding.
typedef struct {
    int rank;
    int64_t kernel[MAX_WINDOW_RANK], stride[MAX_WINDOW_RANK], dilation[MAX_WINDOW_RANK];
    const Size *before[MAX_WINDOW_RANK];
    const Size *extent[MAX_WINDOW_RANK]; // of the result
} Window;

// The distance from a window's first element to its last, plus one.
int64_t window_reach(const Window *window, int d);
// These set `before` and `extent` along d, for an input of that length.
void window_pad(Window *window, int d, const Size *length, int64_t before, int64_t after);
// Gives ⌈length / stride⌉ positions. Odd padding goes at the end, unless `odd_first`.
void window_pad_same(Window *window, int d, const Size *length, bool odd_first);

// `weight` is [filters, channels / groups, kernel…].
Node *build_convolution(Builder *builder, Node *x, Node *weight, const Window *window,
                        int64_t groups);
// The transpose of that: x's position p adds to the result's p × stride + k × dilation − before.
// `weight` is [channels, filters / groups, kernel…].
Node *build_transposed_convolution(Builder *builder, Node *x, Node *weight, const Window *window,
                                   int64_t groups);
// Adds a vector along the channels, unless it is NULL.
Node *build_bias(Builder *builder, Node *x, Node *bias);

// Combines each window. Padding holds the combiner's identity.
Node *build_pool(Builder *builder, Combiner combiner, Node *x, const Window *window);
// Counts neither padding nor, if `present` is given, the elements where that is false.
Node *build_average_pool(Builder *builder, Node *x, const Window *window, Node *present);
// Repeats each element factors[d] times along spatial axis d.
Node *build_upsample(Builder *builder, Node *x, const int64_t *factors);

// x where the bool `present`, which broadcasts, is true or NULL; elsewhere `fill`.
Node *build_where_present(Builder *builder, Node *present, Node *x, double fill);
// How many of x's elements along the axes are present; a float that broadcasts.
Node *build_present_count(Builder *builder, const Node *x, unsigned axes, Node *present);
// The mean of those elements, or 0 if there are none.
Node *build_present_mean(Builder *builder, Node *x, unsigned axes, Node *present);

// Both keep the rank of the tensor they describe.
typedef struct {
    Node *mean, *variance;
} Moments;

// The biased variance, taken around the mean so that it does not cancel. `present` may be NULL.
Moments build_moments(Builder *builder, Node *x, unsigned axes, Node *present);
// (x − mean) × (scale / √(variance + epsilon)), where `scale` broadcasts or is NULL.
Node *build_normalize(Builder *builder, Node *x, Moments moments, Node *scale, double epsilon);
