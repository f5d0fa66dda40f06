// Layers that multiply the features by a matrix, or look rows up in one.
#include "frontend/builtins/builtin.h"

static Node *lower_product(Lowering *at, bool transposed)
{
    Node *x = at->operands.items[0];
    const Size *feature = axis_index(at, at->shape.rank), *unit = axis_index(at, AXIS_FEATURES);
    IndexMap x_map = index_map_identity(at->sizes, x->shape.rank);
    x_map.index[AXIS_FEATURES] = feature;
    Node *product = build_contract(at->builder, x, x_map, at->operands.items[1],
                                   transposed ? INDEX_MAP(feature, unit) : INDEX_MAP(unit, feature),
                                   at->shape, SHAPE(x->shape.extents[AXIS_FEATURES]));
    return build_bias(at->builder, product, optional_operand(at, 2));
}

static Node *lower_linear(Lowering *at)
{
    return lower_product(at, false);
}

static Node *lower_transposed(Lowering *at)
{
    return lower_product(at, true);
}

static Layer *add_linear(Call *call, Layer *x, Layer *weight, Layer *bias, bool transposed)
{
    Type type = with_features(call, x->type, weight->type.shape.extents[transposed]->constant);
    Layer *layer =
        ADD_LAYER(call, transposed ? lower_transposed : lower_linear, type, x, weight, bias);
    count_flops(call, layer, layer, 2 * features_of(x));
    return layer;
}

static Value expand_dense(Call *call)
{
    check_features_are_plain(call, "x");
    Layer *x = take_features(call, "x");
    const Size *units = constant_size(call, take_count(call, "units", REQUIRED));
    bool has_bias = take_flag(call, "bias", true);
    bool transposed = take_flag(call, "transposed", false);
    if (call->failed)
        return ERROR_VALUE;
    Kind kind = x->type.kind;
    if (kind == KIND_RNN)
        x = to_steps(call, x, true);
    else if (kind_is_image(kind))
        x = to_flat(call, x);
    if (!x)
        return ERROR_VALUE;

    Initializer initializer = default_initializer((double)features_of(x));
    Layer *weight = (transposed ? add_transposed_parameter : add_parameter)(
        call, "weight", SHAPE(units, constant_size(call, features_of(x))), initializer);
    Layer *bias = has_bias ? add_parameter(call, "bias", SHAPE(units), initializer) : NULL;
    Layer *y = add_linear(call, x, weight, bias, transposed);
    return tensor_value(kind == KIND_RNN ? from_steps(call, y, true) : y);
}

static Value expand_linear(Call *call)
{
    Layer *x = take_features(call, "x");
    Value w = take(call, "w");
    if (w.kind != VALUE_TENSOR || w.layer->type.kind != KIND_TENSOR ||
        w.layer->type.shape.rank != 2 || w.layer->type.indices ||
        !size_is_constant(shape_count(call->graph->sizes, &w.layer->type.shape)))
        reject_value(call, w, "a param of shape [out, in]");
    if (call->failed)
        return ERROR_VALUE;
    int64_t expected = w.layer->type.shape.extents[1]->constant;
    if (expected == features_of(x))
        return tensor_value(add_linear(call, x, w.layer, NULL, false));
    reject_operand(call, x, NULL, "'%s' gets %d features, but its weights expect %d",
                   call->function, (int)features_of(x), (int)expected);
    note_operand(call, w.layer);
    report_help(call->diagnostics, "the weights' shape is [out, in]");
    return ERROR_VALUE;
}

static Node *lower_embedding(Lowering *at)
{
    Node *tokens = at->operands.items[0];
    Node *table = at->operands.items[1];
    lower_index_check(at, tokens, table->shape.extents[0], "token");
    IndexMap token_map = index_map_identity(at->sizes, at->shape.rank);
    token_map.index[AXIS_FEATURES] = fixed_index(at, 0);
    return build_gather(at->builder, table,
                        INDEX_MAP(fixed_index(at, 0), axis_index(at, AXIS_FEATURES)), 0, tokens,
                        token_map, at->shape);
}

static Value expand_embedding(Call *call)
{
    Layer *x = to_indices(call, take_data(call, "x"));
    const Size *count = constant_size(call, take_count(call, "count", REQUIRED));
    int64_t size = take_count(call, "size", REQUIRED);
    if (x && (!x->type.indices || features_of(x) != 1))
        reject_operand(call, x, "declare tokens as 'rnn(1, dtype = i32)' or 'ff(1, dtype = i32)'",
                       "'%s' needs one i32 index for each sample or step", call->function);
    if (!x || call->failed)
        return ERROR_VALUE;

    declare_range(x, constant_size(call, 0), count, "token");
    Layer *table = add_parameter(call, "weight", SHAPE(count, constant_size(call, size)),
                                 (Initializer){.initial = {INITIAL_NORMAL, 0, 1}});
    Type type = with_features(call, x->type, size);
    type.indices = false;
    return tensor_value(ADD_LAYER(call, lower_embedding, type, x, table));
}

const Builtin linear_builtins[] = {
    {"dense", "x, units, bias, transposed", expand_dense, 0},
    {"linear", "x, w", expand_linear, 0},
    {"embedding", "x, count, size", expand_embedding, 0},
    {0},
};
