// Convolutions and pooling.
#include "frontend/onnx/operator.h"
#include "ir/tensor/layers.h"

#include <math.h>

enum { CHANNELS = 1, SPATIAL = 2 }; // positions of axes

typedef enum { PADDING_GIVEN, PADDING_VALID, PADDING_SAME_UPPER, PADDING_SAME_LOWER } Padding;

typedef struct {
    Window window;
    Padding padding;
    int64_t pads[2 * MAX_WINDOW_RANK]; // all the beginnings, then all the ends
} Geometry;

// `count` numbers, each `least` if the attribute is not given.
static void read_numbers(const OnnxCall *call, const char *name, int count, int64_t least,
                         int64_t *numbers)
{
    enum { LARGEST = 1 << 24 };
    IntegerList given = integers_attribute(call, name);
    if (given.count && given.count != (size_t)count)
        refuse(call->importer, "'%s' has %zu numbers, but needs %d", name, given.count, count);
    for (int i = 0; i < count; i++) {
        numbers[i] = given.count ? given.items[i] : least;
        if (numbers[i] < least || numbers[i] > LARGEST)
            refuse(call->importer, "'%s' cannot hold %lld", name, (long long)numbers[i]);
    }
}

static Node *windowed_operand(const OnnxCall *call)
{
    return operand_of_rank(call, 0, SPATIAL + 1, SPATIAL + MAX_WINDOW_RANK);
}

// All but the window's padding and extent. `weight` may be NULL.
static Geometry read_geometry(const OnnxCall *call, const Node *x, const Node *weight)
{
    Geometry geometry = {
        .window.rank = x->shape.rank - SPATIAL,
        .padding = choice_attribute(call, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER")};
    Window *window = &geometry.window;
    bool stated = integers_attribute(call, "kernel_shape").count;
    if (!weight && !stated)
        refuse(call->importer, "%s lacks its attribute 'kernel_shape'", call->row->name);
    read_numbers(call, "kernel_shape", window->rank, 1, window->kernel);
    read_numbers(call, "strides", window->rank, 1, window->stride);
    read_numbers(call, "dilations", window->rank, 1, window->dilation);
    read_numbers(call, "pads", 2 * window->rank, 0, geometry.pads);
    for (int i = 0; i < 2 * window->rank; i++)
        if (geometry.pads[i] && geometry.padding != PADDING_GIVEN)
            refuse(call->importer, "'pads' and 'auto_pad' cannot both be given");
    for (int d = 0; weight && d < window->rank; d++) {
        int64_t taps = weight->shape.extents[SPATIAL + d]->constant;
        if (stated && taps != window->kernel[d])
            refuse(call->importer, "'kernel_shape' disagrees with the weights");
        window->kernel[d] = taps;
    }
    return geometry;
}

// In ceil mode a last, partial window counts, provided that it starts before the end padding.
static void place_windows(const OnnxCall *call, Geometry *geometry, const Node *x)
{
    Window *window = &geometry->window;
    bool ceiling = integer_attribute(call, "ceil_mode", 0) && geometry->padding == PADDING_GIVEN;
    for (int d = 0; d < window->rank; d++) {
        const Size *length = x->shape.extents[SPATIAL + d];
        int64_t before = geometry->pads[d], after = geometry->pads[window->rank + d];
        int64_t reach = window_reach(window, d);
        if (ceiling)
            after = after + window->stride[d] < reach ? after + window->stride[d] - 1 : reach - 1;
        if (geometry->padding >= PADDING_SAME_UPPER)
            window_pad_same(window, d, length, geometry->padding == PADDING_SAME_LOWER);
        else
            window_pad(window, d, length, before, after);
        window->extent[d] =
            checked_length(call->importer, window->extent[d], 1, "the number of windows that fit");
    }
}

// ---- Convolutions ----

static Node *read_weight(const OnnxCall *call, const Node *x, int64_t *groups)
{
    operand_of_rank(call, 1, x->shape.rank, x->shape.rank);
    Node *weight = operand_like(call, 1, x);
    const Size *count = extent_product(call->importer, &weight->shape, 0, weight->shape.rank);
    if (!size_is_constant(count) || count->constant == 0)
        refuse(call->importer, "the weights of %s need a constant shape, not %s", call->row->name,
               shape_text(call->importer->arena, &weight->shape));
    *groups = integer_attribute(call, "group", 1);
    if (*groups < 1 || weight->shape.extents[0]->constant % *groups)
        refuse(call->importer, "weights of shape %s do not divide into %lld groups",
               shape_text(call->importer->arena, &weight->shape), (long long)*groups);
    return weight;
}

static Node *with_channels(const OnnxCall *call, Node *x, const Size *channels)
{
    Shape shape = x->shape;
    shape.extents[CHANNELS] = channels;
    return fit_shape(call->importer, x, shape, "the input");
}

static Node *add_bias(const OnnxCall *call, Node *x)
{
    return build_bias(call->builder, x,
                      shaped_operand(call, 2, x, SHAPE(x->shape.extents[CHANNELS])));
}

static Node *import_conv(OnnxCall *call)
{
    int64_t groups;
    Node *x = windowed_operand(call), *weight = read_weight(call, x, &groups);
    x = with_channels(call, x, size_times(weight->shape.extents[CHANNELS], groups));
    Geometry geometry = read_geometry(call, x, weight);
    place_windows(call, &geometry, x);
    return add_bias(call, build_convolution(call->builder, x, weight, &geometry.window, groups));
}

// Given the result's length, the padding follows from it. A result longer than the windows cover
// grows at its end.
static void place_transposed(const OnnxCall *call, Geometry *geometry, const Node *x)
{
    Window *window = &geometry->window;
    int64_t extra[MAX_WINDOW_RANK];
    read_numbers(call, "output_padding", window->rank, 0, extra);
    IntegerList wanted = integers_attribute(call, "output_shape");
    if (wanted.count && wanted.count != (size_t)window->rank &&
        wanted.count != (size_t)x->shape.rank)
        refuse(call->importer, "'output_shape' needs %d numbers", window->rank);
    for (int d = 0; d < window->rank; d++) {
        const Size *stretched = size_times(x->shape.extents[SPATIAL + d], window->stride[d]);
        const Size *full =
            size_plus(stretched, window_reach(window, d) - window->stride[d] + extra[d]);
        window->before[d] = fixed_size(call->importer, geometry->pads[d]);
        window->extent[d] = size_plus(full, -geometry->pads[d] - geometry->pads[window->rank + d]);
        if (wanted.count || geometry->padding >= PADDING_SAME_UPPER) {
            window->extent[d] =
                wanted.count
                    ? fixed_size(call->importer, wanted.items[wanted.count - window->rank + d])
                    : stretched;
            const Size *total =
                size_maximum(size_subtract(full, window->extent[d]), fixed_size(call->importer, 0));
            window->before[d] =
                size_over(size_plus(total, geometry->padding != PADDING_SAME_UPPER), 2);
        }
        window->extent[d] =
            checked_length(call->importer, window->extent[d], 1, "the result's length");
    }
}

static Node *import_conv_transpose(OnnxCall *call)
{
    int64_t groups;
    Node *x = windowed_operand(call), *weight = read_weight(call, x, &groups);
    x = with_channels(call, x, weight->shape.extents[0]);
    Geometry geometry = read_geometry(call, x, weight);
    place_transposed(call, &geometry, x);
    return add_bias(
        call, build_transposed_convolution(call->builder, x, weight, &geometry.window, groups));
}

// ---- Pooling ----

// Padding that is counted still leaves out the part of a ceil-mode window that lies beyond it.
static Node *import_average_pool(OnnxCall *call)
{
    Builder *builder = call->builder;
    Node *x = windowed_operand(call);
    Geometry geometry = read_geometry(call, x, NULL);
    place_windows(call, &geometry, x);
    if (!integer_attribute(call, "count_include_pad", 0))
        return build_average_pool(builder, x, &geometry.window, NULL);

    Window inside = geometry.window;
    Shape padded = SHAPE(fixed_size(call->importer, 1), fixed_size(call->importer, 1));
    double taps = 1;
    for (int d = 0; d < inside.rank; d++) {
        int64_t padding = geometry.pads[d] + geometry.pads[inside.rank + d];
        shape_append(&padded, size_plus(x->shape.extents[SPATIAL + d], padding));
        inside.before[d] = fixed_size(call->importer, 0);
        taps *= (double)inside.kernel[d];
    }
    Node *count = integer_attribute(call, "ceil_mode", 0) && geometry.padding == PADDING_GIVEN
                      ? build_pool(builder, COMBINE_SUM,
                                   build_filled(call->importer, x->element, padded, 1), &inside)
                      : build_constant(builder, x->element, taps);
    return build_divide(builder, build_pool(builder, COMBINE_SUM, x, &geometry.window), count);
}

static Node *import_lp_pool(OnnxCall *call)
{
    Builder *builder = call->builder;
    Node *x = windowed_operand(call);
    int64_t order = integer_attribute(call, "p", 2);
    if (order < 1)
        refuse(call->importer, "'p' must be positive");
    Geometry geometry = read_geometry(call, x, NULL);
    place_windows(call, &geometry, x);
    Node *powers =
        build_with_constant(builder, OP_POWER, build_unary(builder, OP_ABS, x), (double)order);
    return build_with_constant(builder, OP_POWER,
                               build_pool(builder, COMBINE_SUM, powers, &geometry.window),
                               1 / (double)order);
}

// Each element's place in the whole tensor, with the spatial axes in either order.
static Node *flat_positions(const OnnxCall *call, const Shape *shape, bool column_major)
{
    const Size *position = fixed_size(call->importer, 0);
    for (int i = 0; i < shape->rank; i++) {
        int d = i >= SPATIAL && column_major ? shape->rank - 1 + SPATIAL - i : i;
        position =
            size_add(size_multiply(position, shape->extents[d]), axis_size(call->importer, d));
    }
    return build_index(call->builder, ELEMENT_I32, *shape, position);
}

// The place of the first largest element in each window.
static Node *positions_of_maxima(const OnnxCall *call, Node *x, const Window *window)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    int rank = x->shape.rank;
    Shape shape = x->shape;
    IndexMap map = index_map_identity(importer->module->sizes, rank);
    for (int d = 0; d < window->rank; d++) {
        const Size *start = size_times(map.index[SPATIAL + d], window->stride[d]);
        const Size *tap = size_times(axis_size(importer, rank + d), window->dilation[d]);
        map.index[SPATIAL + d] = size_subtract(size_add(start, tap), window->before[d]);
        shape.extents[SPATIAL + d] = window->extent[d];
        shape_append(&shape, fixed_size(importer, window->kernel[d]));
    }
    unsigned taps = axis_range(rank, shape.rank);
    Node *windows = build_view(builder, x, shape, map, -INFINITY);
    Node *places =
        build_view(builder, flat_positions(call, &x->shape, false), shape, map, INFINITY);
    Node *largest = build_reduce(builder, COMBINE_MAXIMUM, windows, taps);
    Node *first = remove_axes(
        importer, build_position_of(builder, windows, largest, places, taps, COMBINE_MINIMUM),
        taps);
    if (integer_attribute(call, "storage_order", 0)) {
        Shape flat = SHAPE(extent_product(importer, &x->shape, 0, rank));
        first = build_take(
            importer, reshape_to(importer, flat_positions(call, &x->shape, true), flat), 0, first);
    }
    return build_cast(builder, first, ELEMENT_I64);
}

static Node *import_max_pool(OnnxCall *call)
{
    Node *x = windowed_operand(call);
    Geometry geometry = read_geometry(call, x, NULL);
    place_windows(call, &geometry, x);
    if (wants_result(call, 1))
        set_result(call, 1, positions_of_maxima(call, x, &geometry.window));
    return build_pool(call->builder, COMBINE_MAXIMUM, x, &geometry.window);
}

#define GEOMETRY "auto_pad dilations kernel_shape pads strides "

const Operator window_operators[] = {
    {"Conv", import_conv, TAKES_NUMBERS, 2, 3, GEOMETRY "group", 0},
    {"ConvTranspose", import_conv_transpose, TAKES_FLOATS, 2, 3,
     GEOMETRY "group output_padding output_shape", 0},
    {"AveragePool", import_average_pool, TAKES_FLOATS, 1, 1, GEOMETRY "ceil_mode count_include_pad",
     0},
    {"LpPool", import_lp_pool, TAKES_FLOATS, 1, 1, GEOMETRY "ceil_mode p", 0},
    {"MaxPool", import_max_pool, TAKES_ANY, 1, 1, GEOMETRY "ceil_mode storage_order", 0},
    {0},
};
