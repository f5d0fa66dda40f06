// Layers that slide a window along a sequence or over an image: convolutions, pools, upsampling.
#include "frontend/builtins/builtin.h"

// A variant is the number of spatial axes and any of these.
enum { RANK_BITS = 3, AVERAGE = 4 };

// In the order of padding_words.
typedef enum { PADDING_VALID, PADDING_SAME, PADDING_CAUSAL, PADDING_NUMBER } Padding;

typedef struct {
    Window window; // its `before` and `extent` follow from the operand's shape, by fit_window
    Padding padding;
    int64_t amounts[MAX_WINDOW_RANK];
    int64_t groups;
} Sliding;

// ---- Geometry ----

// On both sides together, for any padding but strided `same`.
static int64_t total_padding(const Sliding *sliding, int d)
{
    bool is_fixed = sliding->padding == PADDING_VALID || sliding->padding == PADDING_NUMBER;
    return is_fixed ? 2 * sliding->amounts[d] : window_reach(&sliding->window, d) - 1;
}

static Window fit_window(const Sliding *sliding, const Shape *shape)
{
    Window window = sliding->window;
    for (int d = 0; d < window.rank; d++) {
        const Size *length = shape->extents[AXIS_TIME + d];
        if (sliding->padding == PADDING_SAME)
            window_pad_same(&window, d, length, false);
        else if (sliding->padding == PADDING_CAUSAL)
            window_pad(&window, d, length, total_padding(sliding, d), 0);
        else
            window_pad(&window, d, length, sliding->amounts[d], sliding->amounts[d]);
    }
    return window;
}

// ---- Lowering ----

// Also reports the masked samples that are too short for the window.
static Window lower_window(Lowering *at)
{
    const Sliding *sliding = at->layer->settings;
    const Mask *mask = at->layer->operands.items[0]->type.mask;
    int64_t shortest = window_reach(&sliding->window, 0) - total_padding(sliding, 0);
    if (mask && shortest > 1)
        build_fault(
            at->builder,
            build_with_constant(at->builder, OP_LESS, lower_lengths(at, mask), (double)shortest),
            arena_format(at->builder->module->arena,
                         "is too short for %s, which needs at least %d steps",
                         at->builder->origin.layer, (int)shortest));

    Window window = fit_window(sliding, &at->operands.items[0]->shape);
    for (int d = 0; d < window.rank; d++)
        window.extent[d] = at->shape.extents[AXIS_TIME + d];
    return window;
}

// The operand, with `fill` at its absent steps.
static Node *lower_filled(Lowering *at, double fill)
{
    Node *present = lower_presence(at, &at->layer->operands.items[0]->type);
    return build_where_present(at->builder, present, at->operands.items[0], fill);
}

static Node *lower_convolution(Lowering *at)
{
    const Sliding *sliding = at->layer->settings;
    Window window = lower_window(at);
    Node *y = build_convolution(at->builder, lower_filled(at, 0), at->operands.items[1], &window,
                                sliding->groups);
    return build_bias(at->builder, y, optional_operand(at, 2));
}

static Node *lower_transposed(Lowering *at)
{
    const Sliding *sliding = at->layer->settings;
    Window window = sliding->window;
    for (int d = 0; d < window.rank; d++) {
        window.before[d] = fixed_index(at, sliding->amounts[d]);
        window.extent[d] = at->shape.extents[AXIS_HEIGHT + d];
    }
    Node *y = build_transposed_convolution(at->builder, at->operands.items[0],
                                           at->operands.items[1], &window, 1);
    return build_bias(at->builder, y, optional_operand(at, 2));
}

static Node *lower_max_pool(Lowering *at)
{
    Window window = lower_window(at);
    Node *y = build_pool(at->builder, COMBINE_MAXIMUM, lower_filled(at, -INFINITY), &window);
    return build_where_present(at->builder, lower_presence(at, &at->layer->type), y, 0);
}

static Node *lower_average_pool(Lowering *at)
{
    Window window = lower_window(at);
    return build_average_pool(at->builder, at->operands.items[0], &window,
                              lower_presence(at, &at->layer->operands.items[0]->type));
}

static Node *lower_upsample(Lowering *at)
{
    return build_upsample(at->builder, at->operands.items[0], at->layer->settings);
}

// ---- Checking ----

static void take_sizes(Call *call, const char *parameter, const int64_t *fallback, int rank,
                       int64_t *sizes)
{
    for (int d = 0; fallback && d < rank; d++)
        sizes[d] = fallback[d];
    if (!fallback || is_given(call, parameter))
        as_sizes(call, take(call, parameter), 1, rank, sizes);
}

static Sliding take_sliding(Call *call, bool is_pool)
{
    static const int64_t ones[MAX_WINDOW_RANK] = {1, 1, 1, 1};
    Sliding sliding = {.window.rank = call->variant & RANK_BITS};
    Window *window = &sliding.window;
    take_sizes(call, "kernel", NULL, window->rank, window->kernel);
    take_sizes(call, "stride", is_pool ? window->kernel : ones, window->rank, window->stride);
    take_sizes(call, "dilation", ones, window->rank, window->dilation);
    sliding.groups = take_count(call, "groups", 1);
    for (int d = 0; d < window->rank; d++)
        if (window_reach(window, d) > INT32_MAX)
            call_error(call, call->site->span,
                       "the dilated kernel must span fewer than 2^31 steps");
    if (!is_given(call, "padding"))
        return sliding;

    Value padding = take(call, "padding");
    if (padding.kind == VALUE_NUMBER || padding.kind == VALUE_LIST) {
        match_word(call, padding, padding_words, true);
        sliding.padding = PADDING_NUMBER;
        as_sizes(call, padding, 0, window->rank, sliding.amounts);
    } else {
        int word = as_word(call, padding, padding_words, "a number");
        sliding.padding = word < 0 ? PADDING_VALID : (Padding)word;
    }
    return sliding;
}

static Layer *take_signal(Call *call)
{
    Layer *x = take_features(call, "x");
    return (call->variant & RANK_BITS) == 1 ? to_sequence(call, x) : to_image(call, x);
}

static void require_length(Call *call, Layer *layer, int axis, int64_t shortest)
{
    const Layer *x = layer->operands.items[0];
    const Size *length = extent_of(call, x, axis);
    const char *units = x->type.kind == KIND_RNN ? "steps"
                        : axis == AXIS_HEIGHT    ? "rows"
                                                 : "columns";
    if (size_is_constant(length) && length->constant < shortest)
        reject_operand(call, x, "use a smaller kernel, or 'padding = same'",
                       "'%s' needs at least %lld %s, but gets %lld", call->function,
                       (long long)shortest, units, (long long)length->constant);
    else if (shortest > 1)
        require_at_least(
            call, layer, length, constant_size(call, shortest),
            arena_format(call->arena, "needs at least {right} %s, but gets {left}", units));
}

// Gives a layer, made with its operand's extents and mask, those of its result.
static Value finish_sliding(Call *call, Layer *layer, const Sliding *sliding, int64_t flops)
{
    Type *type = &layer->type;
    Window window = fit_window(sliding, &type->shape);
    for (int d = 0; d < window.rank; d++) {
        require_length(call, layer, AXIS_TIME + d,
                       window_reach(&window, d) - total_padding(sliding, d));
        type->shape.extents[AXIS_TIME + d] = window.extent[d];
        flops *= window.kernel[d];
    }
    if (type->mask && sliding->padding == PADDING_SAME && window.stride[0] > 1)
        reject_operand(
            call, layer->operands.items[0], "use 'padding = causal', or a number",
            "strided 'same' padding depends on the length, so it cannot take a masked sequence");
    else if (type->mask)
        type->mask =
            derive_mask(call, type->mask,
                        total_padding(sliding, 0) - window_reach(&window, 0) + window.stride[0],
                        window.stride[0], 1);
    layer->settings = KEEP(call, *sliding);
    count_flops(call, layer, layer, flops);
    return tensor_value(layer);
}

// The weight's shape is [outer, inner, kernel…].
static Layer *add_filters(Call *call, Lower *lower, Layer *x, int64_t filters, const Window *window,
                          int64_t outer, int64_t inner)
{
    Shape shape = SHAPE(constant_size(call, outer), constant_size(call, inner));
    double fan_in = (double)inner;
    for (int d = 0; d < window->rank; d++) {
        shape_append(&shape, constant_size(call, window->kernel[d]));
        fan_in *= (double)window->kernel[d];
    }
    Initializer initializer = default_initializer(fan_in);
    Layer *weight = add_parameter(call, "weight", shape, initializer);
    Layer *bias =
        take_flag(call, "bias", true)
            ? add_parameter(call, "bias", SHAPE(constant_size(call, filters)), initializer)
            : NULL;
    return call->failed
               ? NULL
               : ADD_LAYER(call, lower, with_features(call, x->type, filters), x, weight, bias);
}

static Value expand_convolution(Call *call)
{
    Layer *x = take_signal(call);
    int64_t filters = take_count(call, "filters", REQUIRED);
    Sliding sliding = take_sliding(call, false);
    if (call->failed)
        return ERROR_VALUE;
    if (features_of(x) % sliding.groups != 0 || filters % sliding.groups != 0)
        return tensor_value(reject_operand(
            call, x, NULL, "%d groups must divide both the %d channels and the %d filters",
            (int)sliding.groups, (int)features_of(x), (int)filters));

    int64_t channels = features_of(x) / sliding.groups;
    Layer *layer =
        add_filters(call, lower_convolution, x, filters, &sliding.window, filters, channels);
    return layer ? finish_sliding(call, layer, &sliding, 2 * channels) : ERROR_VALUE;
}

static Value expand_transposed(Call *call)
{
    Layer *x = take_signal(call);
    int64_t filters = take_count(call, "filters", REQUIRED);
    Sliding sliding = take_sliding(call, false);
    if (sliding.padding == PADDING_SAME || sliding.padding == PADDING_CAUSAL)
        call_error(call, take(call, "padding").span, "'%s' needs a number for 'padding'",
                   call->function);
    const Window *window = &sliding.window;
    Layer *layer = call->failed ? NULL
                                : add_filters(call, lower_transposed, x, filters, window,
                                              features_of(x), filters);
    if (!layer)
        return ERROR_VALUE;

    for (int d = 0; d < window->rank; d++) {
        int64_t stride = window->stride[d];
        int64_t excess = window->kernel[d] - stride - 2 * sliding.amounts[d];
        require_length(call, layer, AXIS_HEIGHT + d, (stride - excess) / stride);
        layer->type.shape.extents[AXIS_HEIGHT + d] =
            size_plus(size_times(extent_of(call, x, AXIS_HEIGHT + d), stride), excess);
    }
    layer->settings = KEEP(call, sliding);
    count_flops(call, layer, x, 2 * filters * window->kernel[0] * window->kernel[1]);
    return tensor_value(layer);
}

static Value expand_pool(Call *call)
{
    Layer *x = take_signal(call);
    Sliding sliding = take_sliding(call, true);
    for (int d = 0; d < sliding.window.rank; d++)
        if (sliding.amounts[d] >= sliding.window.kernel[d])
            call_error(call, take(call, "padding").span,
                       "the padding must be smaller than the kernel, or a window would be empty");
    if (call->failed)
        return ERROR_VALUE;
    Lower *lower = call->variant & AVERAGE ? lower_average_pool : lower_max_pool;
    return finish_sliding(call, ADD_LAYER(call, lower, x->type, x), &sliding, 1);
}

static Value expand_upsample(Call *call)
{
    Layer *x = take_data(call, "x");
    if (x && x->type.kind != KIND_RNN)
        x = to_image(call, x);
    if (!x)
        return ERROR_VALUE;
    Type type = x->type;
    int64_t factors[MAX_WINDOW_RANK] = {0};
    take_sizes(call, "factor", NULL, type.shape.rank - AXIS_TIME, factors);
    for (int d = AXIS_TIME; d < type.shape.rank; d++)
        type.shape.extents[d] = size_times(type.shape.extents[d], factors[d - AXIS_TIME]);
    if (type.mask)
        type.mask = derive_mask(call, type.mask, 0, 1, factors[0]);
    Layer *layer = ADD_LAYER(call, lower_upsample, type, x);
    layer->settings = KEEP(call, factors);
    return tensor_value(layer);
}

#define CONVOLUTION "x, filters, kernel, stride, padding, dilation, groups, bias"
#define POOL "x, kernel, stride, padding"

const Builtin window_builtins[] = {
    {"conv1d", CONVOLUTION, expand_convolution, 1},
    {"conv2d", CONVOLUTION, expand_convolution, 2},
    {"conv2d_transpose", "x, filters, kernel, stride, padding, bias", expand_transposed, 2},
    {"maxpool1d", POOL, expand_pool, 1},
    {"maxpool2d", POOL, expand_pool, 2},
    {"avgpool1d", POOL, expand_pool, 1 | AVERAGE},
    {"avgpool2d", POOL, expand_pool, 2 | AVERAGE},
    {"upsample", "x, factor", expand_upsample, 0},
    {0},
};
