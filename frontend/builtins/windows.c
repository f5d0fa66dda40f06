// Slides a window along a sequence or over an image: the primitives of convolutions and pools.
#include "frontend/builtins/builtin.h"

// In the order of padding_words.
typedef enum { PADDING_VALID, PADDING_SAME, PADDING_CAUSAL, PADDING_NUMBER } Padding;

typedef struct {
    Window window; // its `before` and `extent` follow from the operand's shape, by fit_window
    Padding padding;
    int64_t amounts[MAX_WINDOW_RANK];
    int64_t groups;
    int64_t shortest; // the fewest steps that a transposed convolution takes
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

void lower_shortest(Lowering *at, int64_t shortest)
{
    const Mask *mask = at->layer->operands.items[0]->type.mask;
    if (mask && shortest > 1)
        build_fault(
            at->builder,
            build_with_constant(at->builder, OP_LESS, lower_lengths(at, mask), (double)shortest),
            arena_format(at->builder->module->arena,
                         "is too short for %s, which needs at least %d steps",
                         at->builder->origin.layer, (int)shortest));
}

static Window lower_window(Lowering *at)
{
    const Sliding *sliding = at->layer->settings;
    lower_shortest(at, window_reach(&sliding->window, 0) - total_padding(sliding, 0));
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
    lower_shortest(at, sliding->shortest);
    Node *y = build_transposed_convolution(at->builder, lower_filled(at, 0), at->operands.items[1],
                                           &window, sliding->groups);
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

// ---- Checking ----

static void take_sizes(Call *call, const char *parameter, const int64_t *fallback, int rank,
                       int64_t *sizes)
{
    for (int d = 0; fallback && d < rank; d++)
        sizes[d] = fallback[d];
    if (!fallback || is_given(call, parameter))
        as_sizes(call, take(call, parameter), 1, rank, sizes);
}

// The kernel is that of the weights, or without any an argument and the default stride.
static Sliding take_sliding(Call *call, const Layer *x, const Layer *weights)
{
    static const int64_t ones[MAX_WINDOW_RANK] = {1, 1, 1, 1};
    Sliding sliding = {.window.rank = x->type.shape.rank - AXIS_TIME};
    Window *window = &sliding.window;
    for (int d = 0; weights && d < window->rank; d++)
        window->kernel[d] = extent_of(call, weights, AXIS_TIME + d)->constant;
    if (!weights)
        take_sizes(call, "kernel", NULL, window->rank, window->kernel);
    take_sizes(call, "stride", weights ? ones : window->kernel, window->rank, window->stride);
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
    if (x && x->type.kind != KIND_RNN && !kind_is_image(x->type.kind))
        return reject_operand(call, x, "give it steps or pixels with 'reshape'",
                              "'%s' needs rnn, cnn or cnn3d, but gets ff", call->function);
    return x;
}

static void require_length(Call *call, Layer *layer, int axis, int64_t shortest)
{
    const Layer *x = layer->operands.items[0];
    const Size *length = extent_of(call, x, axis);
    static const char *const from_the_end[] = {"columns", "rows", "slices"};
    const char *units =
        x->type.kind == KIND_RNN ? "steps" : from_the_end[x->type.shape.rank - 1 - axis];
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

// The weights' first axis is split among the groups, and `channels` is what they take in all.
static bool check_groups(Call *call, const Layer *x, const Layer *w, int64_t groups,
                         int64_t channels)
{
    int64_t first = extent_of(call, w, 0)->constant;
    if (first % groups != 0) {
        reject_operand(call, w, NULL,
                       "'%s' cannot split the weights' first axis of %d into %d groups",
                       call->function, (int)first, (int)groups);
    } else if (channels != features_of(x)) {
        reject_operand(call, x, NULL, "'%s' gets %d channels, but its weights expect %lld",
                       call->function, (int)features_of(x), (long long)channels);
        note_operand(call, w);
    }
    return !call->failed;
}

static Value expand_convolution(Call *call)
{
    Layer *x = take_signal(call);
    Layer *w =
        x ? take_weights(call, "w", x->type.shape.rank, "[filters, channels / groups, kernel...]")
          : NULL;
    if (!w)
        return ERROR_VALUE;
    Sliding sliding = take_sliding(call, x, w);
    int64_t filters = extent_of(call, w, 0)->constant, channels = extent_of(call, w, 1)->constant;
    Layer *bias = take_bias_for(call, filters);
    if (!check_groups(call, x, w, sliding.groups, channels * sliding.groups))
        return ERROR_VALUE;
    Layer *layer =
        ADD_LAYER(call, lower_convolution, with_features(call, x->type, filters), x, w, bias);
    return finish_sliding(call, layer, &sliding, 2 * channels);
}

static Value expand_transposed(Call *call)
{
    Layer *x = take_signal(call);
    Layer *w =
        x ? take_weights(call, "w", x->type.shape.rank, "[channels, filters / groups, kernel...]")
          : NULL;
    if (!w)
        return ERROR_VALUE;
    Sliding sliding = take_sliding(call, x, w);
    if (sliding.padding == PADDING_SAME || sliding.padding == PADDING_CAUSAL)
        call_error(call, take(call, "padding").span, "'%s' needs a number for 'padding'",
                   call->function);
    const Window *window = &sliding.window;
    int64_t extra[MAX_WINDOW_RANK] = {0};
    if (is_given(call, "output_padding"))
        as_sizes(call, take(call, "output_padding"), 0, window->rank, extra);
    for (int d = 0; d < window->rank; d++)
        if (extra[d] >= window->stride[d] && extra[d] >= window->dilation[d])
            call_error(call, take(call, "output_padding").span,
                       "'output_padding' must be smaller than the stride or the dilation");
    int64_t filters = extent_of(call, w, 1)->constant * sliding.groups;
    Layer *bias = take_bias_for(call, filters);
    if (!check_groups(call, x, w, sliding.groups, extent_of(call, w, 0)->constant))
        return ERROR_VALUE;

    int64_t flops = 2 * filters / sliding.groups;
    Layer *layer =
        ADD_LAYER(call, lower_transposed, with_features(call, x->type, filters), x, w, bias);
    for (int d = 0; d < window->rank; d++) {
        int64_t stride = window->stride[d];
        int64_t excess = window_reach(window, d) - stride - 2 * sliding.amounts[d] + extra[d];
        sliding.shortest = (stride - excess) / stride;
        require_length(call, layer, AXIS_TIME + d, sliding.shortest);
        layer->type.shape.extents[AXIS_TIME + d] =
            size_plus(size_times(extent_of(call, x, AXIS_TIME + d), stride), excess);
        if (x->type.mask)
            layer->type.mask =
                derive_mask(call, derive_mask(call, x->type.mask, 0, 1, stride), excess, 1, 1);
        flops *= window->kernel[d];
    }
    layer->settings = KEEP(call, sliding);
    count_flops(call, layer, x, flops);
    return tensor_value(layer);
}

static Value expand_pool(Call *call)
{
    Layer *x = take_signal(call);
    if (!x)
        return ERROR_VALUE;
    Sliding sliding = take_sliding(call, x, NULL);
    for (int d = 0; d < sliding.window.rank; d++)
        if (sliding.amounts[d] >= sliding.window.kernel[d])
            call_error(call, take(call, "padding").span,
                       "the padding must be smaller than the kernel, or a window would be empty");
    if (call->failed)
        return ERROR_VALUE;
    Lower *lower = call->variant ? lower_average_pool : lower_max_pool;
    return finish_sliding(call, ADD_LAYER(call, lower, x->type, x), &sliding, 1);
}

const Builtin window_builtins[] = {
    {"convolve", "x, w, bias, stride, padding, dilation, groups", expand_convolution, 0},
    {"convolve_transposed", "x, w, bias, stride, padding, output_padding, dilation, groups",
     expand_transposed, 0},
    {"window_max", "x, kernel, stride, padding", expand_pool, false},
    {"window_mean", "x, kernel, stride, padding", expand_pool, true},
    {0},
};
