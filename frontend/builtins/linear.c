// Multiplies the features by a matrix, or looks rows up in one.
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
    Node *product = lower_projected_heads(at);
    return product ? build_bias(at->builder, product, optional_operand(at, 2))
                   : lower_product(at, false);
}

bool is_plain_linear(const Layer *x)
{
    return x->lower == lower_linear;
}

static Node *lower_transposed(Lowering *at)
{
    return lower_product(at, true);
}

Layer *take_weights(Call *call, const char *parameter, int rank, const char *axes)
{
    Value w = take(call, parameter);
    if (w.kind == VALUE_TENSOR && w.layer->type.kind == KIND_TENSOR &&
        w.layer->type.shape.rank == rank && !w.layer->type.indices &&
        size_is_constant(shape_count(call->graph->sizes, &w.layer->type.shape)))
        return w.layer;
    reject_value(call, w, arena_format(call->arena, "a param of shape %s", axes));
    return NULL;
}

Layer *take_bias_for(Call *call, int64_t count)
{
    if (!is_given(call, "bias"))
        return NULL;
    const char *axes = arena_format(call->arena, "[%lld]", (long long)count);
    Layer *bias = take_weights(call, "bias", 1, axes);
    if (bias && !size_is(extent_of(call, bias, 0), count))
        return reject_operand(call, bias, NULL, "'%s' needs a bias of shape %s", call->function,
                              axes);
    return bias;
}

static Value expand_linear(Call *call)
{
    Layer *x = take_features(call, "x");
    bool transposed = take_flag(call, "transposed", false);
    const char *axes = transposed ? "[in, out]" : "[out, in]";
    Layer *w = take_weights(call, "w", 2, axes);
    if (call->failed)
        return ERROR_VALUE;
    int64_t expected = w->type.shape.extents[!transposed]->constant;
    if (expected != features_of(x)) {
        reject_operand(call, x, NULL, "'%s' gets %d features, but its weights expect %d",
                       call->function, (int)features_of(x), (int)expected);
        note_operand(call, w);
        report_help(call->diagnostics, "the weights' shape is %s", axes);
        return ERROR_VALUE;
    }
    int64_t units = w->type.shape.extents[transposed]->constant;
    Layer *layer = ADD_LAYER(call, transposed ? lower_transposed : lower_linear,
                             with_features(call, x->type, units), x, w, take_bias_for(call, units));
    count_flops(call, layer, layer, 2 * features_of(x));
    return tensor_value(layer);
}

static Node *lower_look_up(Lowering *at)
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

static Value expand_look_up(Call *call)
{
    Layer *x = to_indices(call, take_data(call, "x"));
    Layer *table = take_weights(call, "table", 2, "[count, size]");
    if (x && (!x->type.indices || features_of(x) != 1))
        reject_operand(call, x, "declare tokens as 'rnn(1, dtype = i32)' or 'ff(1, dtype = i32)'",
                       "'%s' needs one i32 index for each sample or step", call->function);
    if (!x || call->failed)
        return ERROR_VALUE;

    declare_range(x, constant_size(call, 0), extent_of(call, table, 0), "token");
    Type type = with_features(call, x->type, extent_of(call, table, 1)->constant);
    type.indices = false;
    return tensor_value(ADD_LAYER(call, lower_look_up, type, x, table));
}

const Builtin linear_builtins[] = {
    {"linear", "x, w, bias, transposed", expand_linear, 0},
    {"look_up", "x, table", expand_look_up, 0},
    {0},
};
