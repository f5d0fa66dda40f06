// Layers that change the number of steps or pixels, one axis at a time: resize and
// adaptive_avgpool.
#include "frontend/builtins/builtin.h"

// In the order of sampling_words.
typedef enum { SAMPLING_NEAREST, SAMPLING_LINEAR } Sampling;

// Along the axis, `to` elements of the result span `from` of the operand.
typedef struct {
    int axis;
    const Size *from, *to;
} Ratio;

static Layer *take_spatial(Call *call)
{
    Layer *x = take_data(call, "x");
    return x && x->type.kind != KIND_RNN && x->type.kind != KIND_CNN3D ? to_image(call, x, KIND_CNN)
                                                                       : x;
}

static Layer *add_resampling(Call *call, Lower *lower, Layer *x, Ratio ratio, const Size *extent)
{
    Type type = x->type;
    type.shape.extents[ratio.axis] = extent;
    Layer *layer = ADD_LAYER(call, lower, type, x);
    layer->settings = KEEP(call, ratio);
    require_at_least(call, layer, extent, constant_size(call, 1),
                     "must give at least {right} element, but would give {left}");
    return layer;
}

// ---- resize, by whole factors ----

static Node *lower_upsample(Lowering *at)
{
    return build_upsample(at->builder, at->operands.items[0], at->layer->settings);
}

static Layer *add_upsample(Call *call, Layer *x, const int64_t *factors)
{
    Type type = x->type;
    for (int d = AXIS_TIME; d < type.shape.rank; d++)
        type.shape.extents[d] = size_times(type.shape.extents[d], factors[d - AXIS_TIME]);
    if (type.mask)
        type.mask = derive_mask(call, type.mask, 0, 1, factors[0]);
    Layer *layer = add_moved(call, lower_upsample, type, x);
    layer->settings = arena_copy(call->arena, factors, MAX_WINDOW_RANK * sizeof *factors);
    return layer;
}

// ---- resize, by any ----

// A whole number for each place along the result's axis.
static Node *lower_along(Lowering *at, Element element, int axis, const Size *formula)
{
    Shape shape = {0};
    for (int d = 0; d < at->shape.rank; d++)
        shape_append(&shape, d == axis ? at->shape.extents[d] : fixed_index(at, 1));
    return build_index(at->builder, element, shape, graph_resolve(at->graph, formula));
}

static Node *lower_taken(Lowering *at, int axis, const Size *place)
{
    return build_gather_along(at->builder, at->operands.items[0], axis,
                              lower_along(at, ELEMENT_I32, axis, place), at->shape);
}

static Node *lower_nearest(Lowering *at)
{
    const Ratio *ratio = at->layer->settings;
    return lower_taken(
        at, ratio->axis,
        size_divide(size_multiply(axis_index(at, ratio->axis), ratio->from), ratio->to));
}

// The centre of element i lies at ((2 i + 1) from − to) / (2 to). A gather stops at the last.
static Node *lower_linear(Lowering *at)
{
    const Ratio *ratio = at->layer->settings;
    Builder *builder = at->builder;
    const Size *halves = size_plus(size_times(axis_index(at, ratio->axis), 2), 1),
               *unit = size_times(ratio->to, 2);
    const Size *centre = size_maximum(size_subtract(size_multiply(halves, ratio->from), ratio->to),
                                      fixed_index(at, 0));
    Node *share =
        build_divide(builder, lower_along(at, at->real, ratio->axis, size_modulo(centre, unit)),
                     build_size(builder, at->real, graph_resolve(at->graph, unit)));
    Node *low = lower_taken(at, ratio->axis, size_divide(centre, unit));
    Node *high = lower_taken(at, ratio->axis, size_plus(size_divide(centre, unit), 1));
    return build_add(builder, low,
                     build_multiply(builder, share, build_subtract(builder, high, low)));
}

static Ratio take_scale(Call *call, int axis, int count)
{
    enum { LARGEST_DENOMINATOR = 1000, LARGEST_SCALE = 1 << 20 };
    Value given = take(call, "scale");
    bool is_list = given.kind == VALUE_LIST && given.list->count == (size_t)count;
    Value value = is_list ? given.list->items[axis - AXIS_TIME] : given;
    value.purpose = given.purpose;
    double scale = as_real(call, value, RANGE_POSITIVE);
    for (int from = 1; !call->failed && from <= LARGEST_DENOMINATOR && scale <= LARGEST_SCALE;
         from++)
        if (fabs(scale * from - round(scale * from)) <= 1e-12 * scale * from)
            return (Ratio){axis, constant_size(call, from),
                           constant_size(call, llround(scale * from))};
    reject_value(call, value, "a simple fraction, such as 2 or 3 / 4,");
    return (Ratio){axis, constant_size(call, 1), constant_size(call, 1)};
}

static Value expand_resize(Call *call)
{
    Layer *x = take_spatial(call), *like = is_given(call, "like") ? take_data(call, "like") : NULL;
    int mode = is_given(call, "mode") ? as_word(call, take(call, "mode"), sampling_words, NULL)
                                      : SAMPLING_NEAREST;
    if (is_given(call, "scale") == is_given(call, "like"))
        call_error(call, call->site->span, "'%s' needs either 'scale' or 'like'", call->function);
    if (!x || call->failed)
        return ERROR_VALUE;
    if (like && like->type.kind != x->type.kind)
        return tensor_value(reject_operand(call, like, NULL, "'%s' needs kind %s for 'like'",
                                           call->function, kind_name(x->type.kind)));

    int count = x->type.shape.rank - AXIS_TIME;
    Ratio ratios[MAX_WINDOW_RANK];
    int64_t factors[MAX_WINDOW_RANK] = {0};
    bool repeats = mode == SAMPLING_NEAREST && !like;
    for (int d = 0; d < count; d++) {
        int axis = AXIS_TIME + d;
        ratios[d] = like ? (Ratio){axis, extent_of(call, x, axis), extent_of(call, like, axis)}
                         : take_scale(call, axis, count);
        repeats &= size_is(ratios[d].from, 1);
        factors[d] = ratios[d].to->constant;
    }
    if (repeats)
        return tensor_value(add_upsample(call, x, factors));
    if (!check_not_masked(call, x, "interpolate a masked sequence") ||
        (like && !check_not_masked(call, like, "take the length of a masked sequence")))
        return ERROR_VALUE;
    x = mode == SAMPLING_LINEAR ? to_real(call, x) : x;
    for (const Ratio *ratio = ratios; ratio < ratios + count; ratio++)
        if (ratio->from != ratio->to)
            x = add_resampling(
                call, mode == SAMPLING_LINEAR ? lower_linear : lower_nearest, x, *ratio,
                like ? ratio->to
                     : size_divide(size_multiply(extent_of(call, x, ratio->axis), ratio->to),
                                   ratio->from));
    return tensor_value(x);
}

// ---- adaptive_avgpool ----

// Result i is the mean from ⌊i n / m⌋ up to ⌈(i + 1) n / m⌉. The windows are as long as the
// longest, and what lies past a shorter one counts as 0.
static Node *lower_adaptive(Lowering *at)
{
    Builder *builder = at->builder;
    int axis = ((const Ratio *)at->layer->settings)->axis, rank = at->shape.rank;
    Node *x = at->operands.items[0];
    const Size *length = x->shape.extents[axis], *place = axis_index(at, axis),
               *tap = axis_index(at, rank);
    int64_t count = at->shape.extents[axis]->constant;
    const Size *first = size_over(size_multiply(place, length), count);
    const Size *span =
        size_subtract(size_over_up(size_multiply(size_plus(place, 1), length), count), first);

    Shape shape = at->shape, varying = {0};
    bool is_even = size_is_multiple(length, count);
    shape_append(&shape, size_plus(size_over_up(length, count), !is_even));
    for (int d = 0; d <= rank; d++)
        shape_append(&varying, d == axis || d == rank ? shape.extents[d] : fixed_index(at, 1));
    Node *windows;
    if (is_even && size_is_constant(length)) {
        IndexMap map = index_map_identity(at->sizes, rank);
        map.index[axis] = size_add(first, tap);
        windows = build_view(builder, x, shape, map, 0);
    } else {
        Node *inside = build_with_constant(
            builder, OP_LESS, build_index(builder, ELEMENT_I32, varying, size_subtract(tap, span)),
            0);
        Node *places = build_index(builder, ELEMENT_I32, varying, size_add(first, tap));
        windows = build_where_present(builder, inside,
                                      build_gather_along(builder, x, axis, places, shape), 0);
    }
    Node *sums =
        build_reshape(builder, build_reduce(builder, COMBINE_SUM, windows, 1U << rank), at->shape);
    return build_divide(builder, sums, lower_along(at, at->real, axis, span));
}

static Value expand_adaptive(Call *call)
{
    Layer *x = require_reals(call, take_spatial(call));
    if (!x || !check_not_masked(call, x, "divide a masked sequence into equal parts"))
        return ERROR_VALUE;
    int64_t sizes[MAX_WINDOW_RANK];
    int count = x->type.shape.rank - AXIS_TIME;
    as_sizes(call, take(call, "size"), 1, count, sizes);
    for (int d = 0; d < count && !call->failed; d++) {
        Layer *pooled = add_resampling(call, lower_adaptive, x, (Ratio){.axis = AXIS_TIME + d},
                                       constant_size(call, sizes[d]));
        count_flops(call, pooled, x, 1);
        x = pooled;
    }
    return tensor_value(x);
}

const Builtin resampling_builtins[] = {
    {"resize", "x, scale, like, mode", expand_resize, 0},
    {"adaptive_avgpool", "x, size", expand_adaptive, 0},
    {0},
};
