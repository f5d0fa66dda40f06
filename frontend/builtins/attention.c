// Scaled dot-product attention.
#include "ir/tensor/attention.h"
#include "frontend/builtins/builtin.h"
#include "ir/tensor/written_out.h"

typedef struct {
    int64_t heads, key_heads;
    bool causal;
    int64_t window; // a query sees keys fewer than this many steps away; 0 for all
    double scale, dropout;
    const Mask *key_mask; // NULL if being causal already hides the absent keys
} Attention;

// The axes of the operands of the IR's attention.
enum { BATCH, HEAD, GROUP, STEP, DEPTH, HEADED_RANK };

// ---- Heads ----

// A bound on the keys that each query sees, `distance` steps after it.
static Node *relative_bound(Lowering *at, int64_t distance)
{
    const Size *one = fixed_index(at, 1);
    return build_index(at->builder, ELEMENT_I32,
                       SHAPE(one, one, one, at->shape.extents[AXIS_TIME], one),
                       size_plus(axis_index(at, STEP), distance));
}

static Node *end_of_keys(Lowering *at, const Attention *attention)
{
    Node *end = attention->causal   ? relative_bound(at, 1)
                : attention->window ? relative_bound(at, attention->window)
                                    : NULL;
    if (!attention->key_mask)
        return end;
    Node *lengths = lower_to_rank(at, lower_lengths(at, attention->key_mask), HEADED_RANK);
    return end ? build_binary(at->builder, OP_MINIMUM, end, lengths) : lengths;
}

// Each query has a key of its own for the generator, since the scores may be too many to count.
static Node *dropout_factors(Lowering *at, double rate, Shape rows, const Size *key_count)
{
    Builder *builder = at->builder;
    const Size *row = fixed_index(at, 0);
    for (int d = 0; d < DEPTH; d++)
        row = size_add(size_multiply(row, rows.extents[d]), axis_index(at, d));
    rows.extents[DEPTH] = fixed_index(at, 1);
    Node *draws = build_binary(builder, OP_RANDOM,
                               lower_draws(at, build_index(builder, ELEMENT_I32, rows, row)),
                               lower_positions(at, ELEMENT_I32, HEADED_RANK, DEPTH, key_count));
    return lower_dropped(at, draws, build_constant(builder, at->real, 1), rate);
}

static Node *lower_heads(Lowering *at, Node *const *matrices, Node *bias)
{
    const Attention *attention = at->layer->settings;
    Node *operands[ATTEND_MOST_OPERANDS] = {
        matrices[0],
        matrices[1],
        matrices[2],
        [ATTEND_FIRST] = attention->window ? relative_bound(at, 1 - attention->window) : NULL,
        [ATTEND_END] = end_of_keys(at, attention),
        [ATTEND_BIAS] = bias,
    };
    if (at->training && attention->dropout > 0)
        operands[ATTEND_FACTOR] = dropout_factors(at, attention->dropout, matrices[0]->shape,
                                                  matrices[1]->shape.extents[STEP]);
    Node *mix = build_attend(at->builder, YIELD_MIX, attention->scale, operands);
    // The gradient of the whole operation could not be differentiated again.
    return at->layer->is_differentiated ? write_out_attention(at->builder, mix) : mix;
}

// From [batch, features, time].
static Node *split_heads(Lowering *at, Node *x, int64_t heads, int64_t group)
{
    Builder *builder = at->builder;
    const Size *depth = size_over(x->shape.extents[AXIS_FEATURES], heads * group);
    x = build_reshape(builder, x,
                      SHAPE(x->shape.extents[AXIS_BATCH], fixed_index(at, heads),
                            fixed_index(at, group), depth, x->shape.extents[AXIS_TIME]));
    x = build_permute(builder, x, (int[]){BATCH, HEAD, GROUP, DEPTH, STEP});
    Shape shape = x->shape;
    shape.extents[BATCH] = at->shape.extents[AXIS_BATCH];
    return build_broadcast(builder, x, shape);
}

// ---- Projections. A `linear` next to attention works head by head. Then only parameters are
// reshaped, and the layout of the activations stays free. ----

static bool is_own_projection(const Layer *x)
{
    return is_plain_linear(x) && x->reader_count == 1 && !x->is_source;
}

static Node *project_to_heads(Lowering *at, const Layer *projection, int64_t heads)
{
    Builder *builder = at->builder;
    Layer *const *operands = projection->operands.items;
    Node *x = at->nodes[operands[0]->id], *weight = at->nodes[operands[1]->id];
    const Size *one = fixed_index(at, 1), *summed = x->shape.extents[AXIS_FEATURES];
    Shape shape = SHAPE(at->shape.extents[AXIS_BATCH], fixed_index(at, heads), one,
                        x->shape.extents[AXIS_TIME], size_over(weight->shape.extents[0], heads));
    weight =
        build_reshape(builder, weight, SHAPE(shape.extents[HEAD], shape.extents[DEPTH], summed));

    const Size *feature = axis_index(at, HEADED_RANK);
    const Size *sample =
        size_is(x->shape.extents[AXIS_BATCH], 1) ? fixed_index(at, 0) : axis_index(at, BATCH);
    Node *product = build_contract(
        builder, x, INDEX_MAP(sample, feature, axis_index(at, STEP)), weight,
        INDEX_MAP(axis_index(at, HEAD), axis_index(at, DEPTH), feature), shape, SHAPE(summed));
    if (projection->operands.count < 3)
        return product;
    return build_add(
        builder, product,
        build_reshape(builder, at->nodes[operands[2]->id],
                      SHAPE(one, shape.extents[HEAD], one, one, shape.extents[DEPTH])));
}

static Node *lower_attend(Lowering *at);

Node *lower_projected_heads(Lowering *at)
{
    const Layer *x = at->layer->operands.items[0];
    const Attention *attention = x->settings;
    if (x->lower != lower_attend || x->is_source || attention->heads != attention->key_heads)
        return NULL;
    Node *mix = at->operands.items[0]->operands[0]->operands[0]; // see the end of lower_attend
    const Size *heads = mix->shape.extents[HEAD], *depth = mix->shape.extents[DEPTH];
    Node *weight = build_reshape(at->builder, at->operands.items[1],
                                 SHAPE(at->shape.extents[AXIS_FEATURES], heads, depth));
    const Size *head = axis_index(at, at->shape.rank), *inner = axis_index(at, at->shape.rank + 1);
    return build_contract(at->builder, mix,
                          INDEX_MAP(axis_index(at, AXIS_BATCH), head, fixed_index(at, 0),
                                    axis_index(at, AXIS_TIME), inner),
                          weight, INDEX_MAP(axis_index(at, AXIS_FEATURES), head, inner), at->shape,
                          SHAPE(heads, depth));
}

// ---- The whole ----

// From anything that broadcasts to [batch, heads, queries, keys], lined up at the end.
static Node *lower_bias(Lowering *at, const Attention *attention, Node *bias)
{
    if (!bias || !bias->shape.rank)
        return bias;
    const Size *one = fixed_index(at, 1), *extents[4];
    for (int d = 0; d < 4; d++)
        extents[d] = d < 4 - bias->shape.rank ? one : bias->shape.extents[d - 4 + bias->shape.rank];
    const Size *heads = size_is(extents[1], 1) ? one : fixed_index(at, attention->key_heads);
    return build_reshape(
        at->builder, bias,
        SHAPE(extents[0], heads, size_over(extents[1], heads->constant), extents[2], extents[3]));
}

static Node *lower_attend(Lowering *at)
{
    const Attention *attention = at->layer->settings;
    Node *matrices[3];
    for (int i = 0; i < 3; i++) {
        const Layer *x = at->layer->operands.items[i];
        int64_t group = i ? 1 : attention->heads / attention->key_heads;
        matrices[i] = group == 1 && is_own_projection(x)
                          ? project_to_heads(at, x, attention->key_heads)
                          : split_heads(at, at->operands.items[i], attention->key_heads, group);
    }
    Node *mix = lower_heads(at, matrices, lower_bias(at, attention, optional_operand(at, 3)));
    mix = build_permute(at->builder, mix, (int[]){BATCH, HEAD, GROUP, DEPTH, STEP});
    return build_reshape(at->builder, mix, at->shape);
}

// ---- Checking ----

static Attention take_reach(Call *call)
{
    Attention attention = {.heads = take_count(call, "heads", REQUIRED)};
    attention.causal = take_flag(call, "causal", false);
    attention.window = take_count(call, "window", 0);
    attention.dropout = take_real(call, "dropout", 0, RANGE_BELOW_ONE);
    return attention;
}

// The features of each head, or 0 after an error.
static int64_t head_size(Call *call, const Layer *x, int64_t heads)
{
    if (x && !call->failed && features_of(x) % heads != 0)
        reject_operand(call, x, "choose a number of heads that divides the features",
                       "'%s' cannot split %d features into %d heads", call->function,
                       (int)features_of(x), (int)heads);
    return !x || call->failed ? 0 : features_of(x) / heads;
}

static const Mask *mask_to_apply(const Attention *attention, const Layer *queries, const Mask *mask)
{
    return attention->causal && masks_are_equal(queries->type.mask, mask) ? NULL : mask;
}

// The queries' type, with the batch of whichever operand has one.
static Type result_type(const Call *call, const Layer *queries, const Layer *other)
{
    Type type = queries->type;
    if (size_is(extent_of(call, queries, AXIS_BATCH), 1))
        type.shape.extents[AXIS_BATCH] = extent_of(call, other, AXIS_BATCH);
    return type;
}

static void check_keys_and_values(Call *call, Attention *attention, int64_t depth, const Layer *k,
                                  const Layer *v)
{
    attention->key_heads = features_of(k) / depth;
    if (features_of(k) % depth != 0)
        reject_operand(call, k, "give the keys a whole number of heads of the queries' size",
                       "'%s' cannot split the keys' %d features into heads of %d", call->function,
                       (int)features_of(k), (int)depth);
    else if (attention->heads % attention->key_heads != 0)
        reject_operand(call, k, "the number of the keys' heads must divide that of the queries'",
                       "'%s' cannot share %d heads of keys among %d heads of queries",
                       call->function, (int)attention->key_heads, (int)attention->heads);
    else if (features_of(v) % attention->key_heads != 0)
        reject_operand(call, v, "the values have as many heads as the keys",
                       "'%s' cannot split the values' %d features into %d heads", call->function,
                       (int)features_of(v), (int)attention->key_heads);
    else if (graph_equate(call->graph, extent_of(call, k, AXIS_TIME), extent_of(call, v, AXIS_TIME),
                          false) != SIZES_EQUAL)
        reject_operand(call, v, NULL, "'%s' needs as many values as keys", call->function);
    else if (k->type.mask && v->type.mask && !masks_are_equal(k->type.mask, v->type.mask))
        reject_operand(call, v, NULL, "the keys and the values have different masks");
}

static Layer *take_bias(Call *call, Shape scores)
{
    Layer *bias =
        is_given(call, "bias") ? to_real(call, as_tensor(call, take(call, "bias"))) : NULL;
    if (!bias)
        return NULL;
    Kind kind = bias->type.kind;
    int rank = bias->type.shape.rank;
    bool fits = (kind == KIND_SCALAR || kind == KIND_TENSOR || kind == KIND_CNN) && rank <= 4;
    for (int d = 0; fits && d < rank; d++)
        fits = size_is(extent_of(call, bias, d), 1) ||
               graph_equate(call->graph, extent_of(call, bias, d),
                            scores.extents[scores.rank - rank + d], false) == SIZES_EQUAL;
    return fits ? bias
                : reject_operand(call, bias,
                                 "give a param such as [heads, queries, keys], or an image with a "
                                 "channel for each head, a row for each query and a column for "
                                 "each key; any of these sizes may be 1",
                                 "the bias of '%s' does not fit its scores, which are %s",
                                 call->function, shape_text(call->arena, &scores));
}

static Value expand_attend(Call *call)
{
    Layer *q = to_sequence(call, take_features(call, "q"));
    Layer *k = to_sequence(call, take_features(call, "k"));
    Layer *v = to_sequence(call, take_features(call, "v"));
    Attention attention = take_reach(call);
    int64_t depth = head_size(call, q, attention.heads);
    if (!depth || !k || !v)
        return ERROR_VALUE;
    attention.scale = take_real(call, "scale", 1 / sqrt((double)depth), RANGE_ANY);
    check_keys_and_values(call, &attention, depth, k, v);
    if (call->failed)
        return ERROR_VALUE;
    Type type = with_features(call, result_type(call, q, size_is(extent_of(call, k, 0), 1) ? v : k),
                              features_of(v) / attention.key_heads * attention.heads);
    Layer *bias =
        take_bias(call, SHAPE(type.shape.extents[AXIS_BATCH], constant_size(call, attention.heads),
                              extent_of(call, q, AXIS_TIME), extent_of(call, k, AXIS_TIME)));
    if (call->failed)
        return ERROR_VALUE;
    attention.key_mask = mask_to_apply(&attention, q, k->type.mask ? k->type.mask : v->type.mask);

    Layer *layer = ADD_LAYER(call, lower_attend, type, q, k, v, bias);
    layer->settings = KEEP(call, attention);
    count_flops(call, layer, q, 2);
    layer->flops =
        size_add(layer->flops, size_times(shape_count(call->graph->sizes, &type.shape), 2));
    layer->flops = size_multiply(layer->flops, extent_of(call, k, AXIS_TIME));
    return tensor_value(layer);
}

const Builtin attention_builtins[] = {
    {"attend", "q, k, v, heads, causal, window, scale, bias, dropout", expand_attend, 0},
    {0},
};
