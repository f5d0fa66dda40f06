// Convolution, pooling and normalisation as compositions of primitives.
#include "ir/tensor/layers.h"

enum { CHANNELS = 1, SPATIAL = 2 }; // positions of axes

// ---- Windows ----

int64_t window_reach(const Window *window, int d)
{
    return window->dilation[d] * (window->kernel[d] - 1) + 1;
}

void window_pad(Window *window, int d, const Size *length, int64_t before, int64_t after)
{
    int64_t stride = window->stride[d];
    window->before[d] = size_constant(length->pool, before);
    window->extent[d] =
        size_over(size_plus(length, before + after - window_reach(window, d) + stride), stride);
}

void window_pad_same(Window *window, int d, const Size *length, bool odd_first)
{
    int64_t stride = window->stride[d];
    const Size *extent = size_over_up(length, stride);
    const Size *covered = size_plus(size_times(extent, stride), window_reach(window, d) - stride);
    const Size *total = size_subtract(covered, length);
    if (window_reach(window, d) == 1)
        total = size_constant(length->pool, 0);
    else if (window_reach(window, d) < stride)
        total = size_maximum(total, size_constant(length->pool, 0));
    window->before[d] = size_over(size_plus(total, odd_first), 2);
    window->extent[d] = extent;
}

static const Size *window_index(const Window *window, int d, const Size *position, const Size *tap)
{
    const Size *start = size_subtract(size_times(position, window->stride[d]), window->before[d]);
    return size_add(start, size_times(tap, window->dilation[d]));
}

// ---- Convolution ----

static void map_append(IndexMap *map, const Size *index)
{
    map->index[map->rank++] = index;
}

// Splits an axis into [groups, the rest].
static Node *split_groups(Builder *builder, Node *x, int axis, int64_t groups)
{
    if (groups == 1)
        return x;
    Shape shape = {0};
    for (int d = 0; d < x->shape.rank; d++) {
        if (d == axis)
            shape_append(&shape, size_constant(builder->module->sizes, groups));
        shape_append(&shape, size_over(x->shape.extents[d], d == axis ? groups : 1));
    }
    return build_reshape(builder, x, shape);
}

// The result's axes are [batch, (group,) filter, position…], and the summed ones [tap…, channel].
static Node *convolve(Builder *builder, Node *x, Node *weight, const Window *window, int64_t groups,
                      bool transposed)
{
    SizePool *pool = builder->module->sizes;
    const Size *batch = x->shape.extents[0];
    const Size *filters =
        transposed ? size_times(weight->shape.extents[1], groups) : weight->shape.extents[0];
    Shape whole = SHAPE(batch, filters);
    Shape shape = SHAPE(batch);
    IndexMap x_map = INDEX_MAP(size_axis(pool, 0));
    IndexMap weight_map = {0};
    if (groups > 1) {
        shape_append(&shape, size_constant(pool, groups));
        map_append(&x_map, size_axis(pool, 1));
        map_append(&weight_map, size_axis(pool, 1));
    }
    const Size *filter = size_axis(pool, shape.rank);
    shape_append(&shape, size_over(filters, groups));

    int first_position = shape.rank;
    int first_tap = first_position + window->rank;
    const Size *channel = size_axis(pool, first_tap + window->rank);
    map_append(&x_map, channel);
    map_append(&weight_map, transposed ? channel : filter);
    map_append(&weight_map, transposed ? filter : channel);

    Shape summed = {0};
    for (int d = 0; d < window->rank; d++) {
        const Size *position = size_axis(pool, first_position + d);
        const Size *tap = size_axis(pool, first_tap + d);
        shape_append(&whole, window->extent[d]);
        shape_append(&shape, window->extent[d]);
        shape_append(&summed, size_constant(pool, window->kernel[d]));
        map_append(&weight_map, tap);
        if (transposed) {
            x_map.divisor[x_map.rank] = window->stride[d] > 1 ? window->stride[d] : 0;
            map_append(&x_map, size_subtract(size_add(position, window->before[d]),
                                             size_times(tap, window->dilation[d])));
        } else {
            map_append(&x_map, window_index(window, d, position, tap));
        }
    }
    shape_append(&summed, size_over(x->shape.extents[CHANNELS], groups));

    x = split_groups(builder, x, CHANNELS, groups);
    weight = split_groups(builder, weight, 0, groups);
    Node *result = build_contract(builder, x, x_map, weight, weight_map, shape, summed);
    return groups == 1 ? result : build_reshape(builder, result, whole);
}

Node *build_convolution(Builder *builder, Node *x, Node *weight, const Window *window,
                        int64_t groups)
{
    return convolve(builder, x, weight, window, groups, false);
}

Node *build_transposed_convolution(Builder *builder, Node *x, Node *weight, const Window *window,
                                   int64_t groups)
{
    return convolve(builder, x, weight, window, groups, true);
}

Node *build_bias(Builder *builder, Node *x, Node *bias)
{
    return bias ? build_add(builder, x, build_align(builder, bias, x->shape.rank, CHANNELS)) : x;
}

// ---- Pooling ----

Node *build_pool(Builder *builder, Combiner combiner, Node *x, const Window *window)
{
    SizePool *pool = builder->module->sizes;
    int rank = x->shape.rank;
    Shape pooled = x->shape;
    for (int d = 0; d < window->rank; d++)
        pooled.extents[SPATIAL + d] = window->extent[d];

    Shape shape = pooled;
    IndexMap map = index_map_identity(pool, rank);
    IndexMap without_taps = map;
    unsigned taps = 0;
    for (int d = 0; d < window->rank; d++) {
        map.index[SPATIAL + d] =
            window_index(window, d, size_axis(pool, SPATIAL + d), size_axis(pool, rank + d));
        shape_append(&shape, size_constant(pool, window->kernel[d]));
        map_append(&without_taps, size_constant(pool, 0));
        taps |= 1U << (rank + d);
    }
    Number identity = combiner_identity(combiner, x->element);
    double fill = element_is_float(x->element) ? identity.real : (double)identity.integer;
    Node *windows = build_view(builder, x, shape, map, fill);
    return build_view(builder, build_reduce(builder, combiner, windows, taps), pooled, without_taps,
                      0);
}

static bool reaches_padding(const Window *window, const Shape *shape)
{
    for (int d = 0; d < window->rank; d++) {
        const Size *last = size_times(size_plus(window->extent[d], -1), window->stride[d]);
        const Size *end = size_plus(last, window_reach(window, d));
        if (!size_is(window->before[d], 0) ||
            !size_is_nonnegative(size_subtract(shape->extents[SPATIAL + d], end)))
            return true;
    }
    return false;
}

Node *build_average_pool(Builder *builder, Node *x, const Window *window, Node *present)
{
    Node *sum =
        build_pool(builder, COMBINE_SUM, build_where_present(builder, present, x, 0), window);
    if (!present && !reaches_padding(window, &x->shape)) {
        double taps = 1;
        for (int d = 0; d < window->rank; d++)
            taps *= (double)window->kernel[d];
        return build_with_constant(builder, OP_DIVIDE, sum, taps);
    }

    Shape shape = x->shape;
    for (int d = 0; d < SPATIAL; d++)
        shape.extents[d] =
            present ? present->shape.extents[d] : size_constant(builder->module->sizes, 1);
    Node *ones =
        present ? build_cast(builder, present, x->element) : build_constant(builder, x->element, 1);
    Node *count = build_pool(builder, COMBINE_SUM, build_broadcast(builder, ones, shape), window);
    return build_divide(builder, sum, build_with_constant(builder, OP_MAXIMUM, count, 1));
}

Node *build_upsample(Builder *builder, Node *x, const int64_t *factors)
{
    SizePool *pool = builder->module->sizes;
    Shape result = x->shape;
    Shape repeated = SHAPE(x->shape.extents[0], x->shape.extents[CHANNELS]);
    IndexMap map = index_map_identity(pool, SPATIAL);
    for (int d = SPATIAL; d < x->shape.rank; d++) {
        map_append(&map, size_axis(pool, repeated.rank));
        shape_append(&repeated, x->shape.extents[d]);
        shape_append(&repeated, size_constant(pool, factors[d - SPATIAL]));
        result.extents[d] = size_times(result.extents[d], factors[d - SPATIAL]);
    }
    return build_reshape(builder, build_view(builder, x, repeated, map, 0), result);
}

// ---- Statistics ----

Node *build_where_present(Builder *builder, Node *present, Node *x, double fill)
{
    if (!present)
        return x;
    return build_select(builder, present, x, build_constant(builder, x->element, fill));
}

Node *build_present_count(Builder *builder, const Node *x, unsigned axes, Node *present)
{
    const Size *uniform = size_constant(builder->module->sizes, 1);
    unsigned varying = 0;
    for (int d = 0; d < x->shape.rank; d++) {
        if (!(axes >> d & 1))
            continue;
        if (present && !size_is(present->shape.extents[d], 1))
            varying |= 1U << d;
        else
            uniform = size_multiply(uniform, x->shape.extents[d]);
    }
    Node *count = build_size(builder, x->element, uniform);
    if (!present)
        return count;
    Node *ones = build_cast(builder, present, x->element);
    return build_multiply(
        builder, varying ? build_reduce(builder, COMBINE_SUM, ones, varying) : ones, count);
}

Node *build_present_mean(Builder *builder, Node *x, unsigned axes, Node *present)
{
    if (!present)
        return build_mean(builder, x, axes);
    Node *sum =
        build_reduce(builder, COMBINE_SUM, build_where_present(builder, present, x, 0), axes);
    Node *count = build_present_count(builder, x, axes, present);
    return build_divide(builder, sum, build_with_constant(builder, OP_MAXIMUM, count, 1));
}

Moments build_moments(Builder *builder, Node *x, unsigned axes, Node *present)
{
    Node *mean = with_purpose(build_present_mean(builder, x, axes, present), "mean");
    Node *centred = with_purpose(build_subtract(builder, x, mean), "centred");
    Node *squares = with_purpose(build_multiply(builder, centred, centred), "squares");
    return (Moments){mean,
                     with_purpose(build_present_mean(builder, squares, axes, present), "variance")};
}

Node *build_normalize(Builder *builder, Node *x, Moments moments, Node *scale, double epsilon)
{
    Node *variance = build_with_constant(builder, OP_ADD, moments.variance, epsilon);
    Node *deviation = with_purpose(build_unary(builder, OP_SQRT, variance), "deviation");
    Node *factor =
        build_divide(builder, scale ? scale : build_constant(builder, x->element, 1), deviation);
    return build_multiply(builder, build_subtract(builder, x, moments.mean), factor);
}
