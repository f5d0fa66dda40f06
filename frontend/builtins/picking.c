// Layers that give or take indices: top_k, one_hot and scatter_sum.
#include "frontend/builtins/builtin.h"

// ---- top_k ----

typedef struct {
    int axis;
    int64_t count;
    bool gives_indices;
} Ranking;

// Takes the largest that is left, again and again. The first of equals wins, and NaN is largest.
static Node *lower_ranking(Lowering *at)
{
    const Ranking *ranking = at->layer->settings;
    const Type *type = &at->layer->operands.items[0]->type;
    Builder *builder = at->builder;
    int axis = ranking->axis;
    Node *x = at->operands.items[0], *left = NULL;
    if (type->mask && !at->layer->type.mask) {
        lower_shortest(at, ranking->count);
        left = lower_presence(at, type);
    }
    Node *places = lower_positions(at, ELEMENT_I32, x->shape.rank, axis, x->shape.extents[axis]);
    Node **results = NEW_ARRAY(at->graph->arena, Node *, (size_t)ranking->count);
    for (int64_t k = 0; k < ranking->count; k++) {
        Node *largest = build_reduce(builder, COMBINE_MAXIMUM,
                                     build_where_present(builder, left, x, -INFINITY), 1U << axis);
        Node *wins = build_binary(builder, OP_MAXIMUM, build_binary(builder, OP_EQUAL, x, largest),
                                  build_not(builder, build_binary(builder, OP_EQUAL, x, x)));
        wins = left ? build_binary(builder, OP_MINIMUM, wins, left) : wins;
        Node *first =
            build_reduce(builder, COMBINE_MINIMUM,
                         build_where_present(builder, wins, places, INT32_MAX), 1U << axis);
        results[k] = ranking->gives_indices ? first : largest;
        Node *others = build_not(builder, build_binary(builder, OP_EQUAL, places, first));
        left = left ? build_binary(builder, OP_MINIMUM, left, others) : others;
    }
    return ranking->count > 1 ? build_concat(builder, results, (int)ranking->count, axis)
                              : results[0];
}

static Layer *add_ranking(Call *call, Layer *x, Ranking ranking)
{
    Type type = x->type;
    type.shape.extents[ranking.axis] = constant_size(call, ranking.count);
    type.indices = ranking.gives_indices;
    type.mask = ranking.axis == kind_time_axis(type.kind) ? NULL : type.mask;
    Layer *layer = ADD_LAYER(call, lower_ranking, type, x);
    layer->settings = KEEP(call, ranking);
    layer->stops_gradient = ranking.gives_indices;
    count_flops(call, layer, x, ranking.gives_indices ? ranking.count : 0); // they share the passes
    require_at_least(call, layer, extent_of(call, x, ranking.axis),
                     constant_size(call, ranking.count),
                     "needs at least {right} elements, but gets {left}");
    return layer;
}

static Value expand_ranking(Call *call)
{
    enum { MOST_RANKED = 256 }; // each takes a pass over the elements
    if (!is_given(call, "over"))
        check_features_are_plain(call, "x");
    Layer *x = to_real(call, take_along(call, "x"));
    Ranking ranking = {.axis = take_axis(call, x, AXIS_FEATURES)};
    ranking.count = take_count(call, "k", REQUIRED);
    if (ranking.count > MOST_RANKED)
        call_error(call, take(call, "k").span, "'%s' takes a 'k' of up to %d", call->function,
                   MOST_RANKED);
    if (!x || !check_axis(call, x, ranking.axis))
        return ERROR_VALUE;
    ValueList both = {0};
    LIST_PUSH(call->arena, both, tensor_value(add_ranking(call, x, ranking)));
    ranking.gives_indices = true;
    LIST_PUSH(call->arena, both, tensor_value(add_ranking(call, x, ranking)));
    return list_value(call, both);
}

// ---- one_hot ----

static Layer *take_indices(Call *call, const char *parameter)
{
    Layer *x = to_indices(call, take_data(call, parameter));
    if (x && (!x->type.indices || features_of(x) != 1))
        return reject_operand(call, x, "declare it with one feature and 'dtype = i32'",
                              "'%s' needs one i32 index for each sample, step or pixel",
                              call->function);
    return x;
}

static Node *lower_one_hot(Lowering *at)
{
    Node *labels =
        build_where_present(at->builder, lower_own_presence(at), at->operands.items[0], 0);
    const Size *count = at->shape.extents[AXIS_FEATURES];
    lower_index_check(at, labels, count, "label");
    Node *classes = lower_positions(at, ELEMENT_I32, at->shape.rank, AXIS_FEATURES, count);
    return build_cast(at->builder, build_binary(at->builder, OP_EQUAL, classes, labels), at->real);
}

static Value expand_one_hot(Call *call)
{
    Layer *x = take_indices(call, "x");
    int64_t classes = take_count(call, "classes", REQUIRED);
    if (call->failed)
        return ERROR_VALUE;
    declare_label(call, x, classes, true);
    Type type = with_features(call, x->type, classes);
    type.indices = false;
    Layer *layer = ADD_LAYER(call, lower_one_hot, type, x);
    layer->wholeness = WHOLENESS_WHOLE;
    return tensor_value(layer);
}

// ---- scatter_sum ----

static Node *lower_scatter_sum(Lowering *at)
{
    Builder *builder = at->builder;
    const Layer *paired = at->layer->operands.items[0];
    Node *present = lower_presence(at, &paired->type);
    Node *values = build_where_present(builder, present, at->operands.items[0], 0);
    Shape shape = values->shape;
    shape.extents[AXIS_FEATURES] = fixed_index(at, 1);
    Node *steps = build_where_present(
        builder, present, build_broadcast(builder, lower_merged(at, 1, &shape), shape), 0);

    const Mask *mask = at->layer->type.mask;
    Node *end = mask ? lower_lengths(at, mask)
                     : build_size(builder, ELEMENT_I32, at->shape.extents[AXIS_TIME]);
    lower_fault(at,
                build_binary(builder, OP_MAXIMUM, build_with_constant(builder, OP_LESS, steps, 0),
                             build_binary(builder, OP_LESS_EQUAL, end, steps)),
                arena_format(builder->module->arena,
                             "gives %s an index outside the steps of 'like'",
                             builder->origin.layer));
    const Size *sample = axis_index(at, AXIS_BATCH), *zero = fixed_index(at, 0);
    return build_scatter_add(builder, values,
                             INDEX_MAP(sample, axis_index(at, AXIS_FEATURES), zero), AXIS_TIME,
                             steps, INDEX_MAP(sample, zero, axis_index(at, AXIS_TIME)), at->shape);
}

static Node *lower_first(Lowering *at)
{
    return build_broadcast(at->builder, lower_merged(at, 0, &at->shape), at->shape);
}

static Value expand_scatter_sum(Call *call)
{
    Layer *values = to_sequence(call, to_real(call, take_data(call, "values")));
    Layer *index = to_sequence(call, take_indices(call, "index"));
    Layer *like = to_sequence(call, take_data(call, "like"));
    // The values, once they agree with the indices in length and mask.
    Layer *paired = add_merge(call, lower_first, MERGE_CONCAT, (Layer *[]){values, index}, 2);
    if (!paired)
        return ERROR_VALUE;
    paired->type = with_features(call, paired->type, features_of(values));
    if (extent_of(call, paired, AXIS_BATCH) != extent_of(call, like, AXIS_BATCH))
        return tensor_value(reject_operand(call, like, NULL,
                                           "'%s' needs the same samples in 'values' and 'like'",
                                           call->function));
    Type type = with_features(call, like->type, features_of(values));
    type.indices = false;
    Layer *layer = ADD_LAYER(call, lower_scatter_sum, type, paired, index, like);
    count_flops(call, layer, paired, 1);
    return tensor_value(layer);
}

const Builtin picking_builtins[] = {
    {"top_k", "x, k, over", expand_ranking, 0},
    {"one_hot", "x, classes", expand_one_hot, 0},
    {"scatter_sum", "values, index, like", expand_scatter_sum, 0},
    {0},
};
