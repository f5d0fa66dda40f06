// Multi-head self-attention, with the parameters of PyTorch's nn.MultiheadAttention.
#include "frontend/builtins/builtin.h"

typedef struct {
    int64_t heads;
    bool causal;
    int64_t window; // a query sees keys fewer than this many steps away; 0 for all
} Attention;

enum { INPUT, IN_WEIGHT, IN_BIAS, OUT_WEIGHT, OUT_BIAS }; // the operands
enum { QUERIES, KEYS, VALUES };                           // the thirds of the input projection

// Axes of the projections, [batch, head, step, depth].
enum { BATCH, HEAD, STEP, DEPTH, HEADED_RANK };

// Only parameters are reshaped, so the layout of the activations stays free.
static Node *lower_projection(Lowering *at, int third, Shape shape)
{
    Builder *builder = at->builder;
    const Size *features = at->shape.extents[AXIS_FEATURES];
    const Size *start = size_times(features, third);
    const Size *one = fixed_index(at, 1);
    Node *weight = build_slice(builder, at->operands.items[IN_WEIGHT], 0, start, features);
    weight =
        build_reshape(builder, weight, SHAPE(shape.extents[HEAD], shape.extents[DEPTH], features));
    Node *bias = build_slice(builder, at->operands.items[IN_BIAS], 0, start, features);
    bias = build_reshape(builder, bias, SHAPE(one, shape.extents[HEAD], one, shape.extents[DEPTH]));

    const Size *feature = axis_index(at, HEADED_RANK);
    Node *product = build_contract(
        builder, at->operands.items[INPUT],
        INDEX_MAP(axis_index(at, BATCH), feature, axis_index(at, STEP)), weight,
        INDEX_MAP(axis_index(at, HEAD), axis_index(at, DEPTH), feature), shape, SHAPE(features));
    return build_add(builder, product, bias);
}

// A bound on the keys that each query sees, `distance` steps after it.
static Node *relative_bound(Lowering *at, int64_t distance)
{
    const Size *one = fixed_index(at, 1);
    return build_index(at->builder, ELEMENT_I32, SHAPE(one, one, at->shape.extents[AXIS_TIME], one),
                       size_plus(axis_index(at, STEP), distance));
}

static Node *first_key(Lowering *at, const Attention *attention)
{
    return attention->window ? relative_bound(at, 1 - attention->window)
                             : build_constant(at->builder, ELEMENT_I32, 0);
}

static Node *end_of_keys(Lowering *at, const Attention *attention)
{
    if (attention->causal) // a present query has no absent step before it
        return relative_bound(at, 1);
    Node *end = attention->window ? relative_bound(at, attention->window)
                                  : build_constant(at->builder, ELEMENT_I32, INFINITY);
    const Mask *mask = at->layer->type.mask;
    return mask ? build_binary(at->builder, OP_MINIMUM, end,
                               lower_to_rank(at, lower_lengths(at, mask), HEADED_RANK))
                : end;
}

static Node *lower_output(Lowering *at, Node *mixed)
{
    const Size *heads = mixed->shape.extents[HEAD];
    const Size *depth = mixed->shape.extents[DEPTH];
    Node *weight = build_reshape(at->builder, at->operands.items[OUT_WEIGHT],
                                 SHAPE(at->shape.extents[AXIS_FEATURES], heads, depth));
    const Size *head = axis_index(at, at->shape.rank);
    const Size *inner = axis_index(at, at->shape.rank + 1);
    Node *y = build_contract(
        at->builder, mixed,
        INDEX_MAP(axis_index(at, AXIS_BATCH), head, axis_index(at, AXIS_TIME), inner), weight,
        INDEX_MAP(axis_index(at, AXIS_FEATURES), head, inner), at->shape, SHAPE(heads, depth));
    return build_bias(at->builder, y, at->operands.items[OUT_BIAS]);
}

static Node *lower_attention(Lowering *at)
{
    const Attention *attention = at->layer->settings;
    Builder *builder = at->builder;
    const Size *time = at->shape.extents[AXIS_TIME];
    const Size *depth = size_over(at->shape.extents[AXIS_FEATURES], attention->heads);
    Shape headed =
        SHAPE(at->shape.extents[AXIS_BATCH], fixed_index(at, attention->heads), time, depth);

    Node *queries = build_with_constant(builder, OP_MULTIPLY, lower_projection(at, QUERIES, headed),
                                        1 / sqrt((double)depth->constant));
    Node *keys = lower_projection(at, KEYS, headed);
    Node *values = lower_projection(at, VALUES, headed);

    Node *first = first_key(at, attention);
    Node *end = end_of_keys(at, attention);
    return lower_output(at, build_attend(builder, queries, keys, values, first, end));
}

static Value expand_attention(Call *call)
{
    Layer *x = to_sequence(call, take_features(call, "x"));
    Attention attention = {.heads = take_count(call, "heads", REQUIRED)};
    attention.causal = take_flag(call, "causal", false);
    attention.window = take_count(call, "window", 0);
    if (x && features_of(x) % attention.heads != 0)
        reject_operand(call, x, "choose a number of heads that divides the features",
                       "'%s' cannot split %d features into %d heads", call->function,
                       (int)features_of(x), (int)attention.heads);
    if (!x || call->failed)
        return ERROR_VALUE;

    const Size *features = constant_size(call, features_of(x));
    const Size *thrice = size_times(features, 3);
    Layer *operands[OUT_BIAS + 1] = {[INPUT] = x};
    operands[IN_WEIGHT] = add_parameter(call, "in_proj_weight", SHAPE(thrice, features),
                                        (Initializer){.scaling = SCALING_XAVIER});
    operands[IN_BIAS] = add_parameter(call, "in_proj_bias", SHAPE(thrice), constant_initializer(0));
    operands[OUT_WEIGHT] = add_parameter(call, "out_proj.weight", SHAPE(features, features),
                                         default_initializer((double)features_of(x)));
    operands[OUT_BIAS] =
        add_parameter(call, "out_proj.bias", SHAPE(features), constant_initializer(0));

    Layer *layer = add_layer_over(call, lower_attention, x->type, operands, COUNT_OF(operands));
    layer->settings = KEEP(call, attention);
    count_flops(call, layer, layer, 4);
    layer->flops =
        size_multiply(layer->flops, size_plus(extent_of(call, x, AXIS_TIME), 2 * features_of(x)));
    return tensor_value(layer);
}

const Builtin attention_builtins[] = {
    {"attention", "x, heads, causal, window", expand_attention, 0},
    {0},
};
