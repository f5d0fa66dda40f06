// With weights P, factors F and the mix O, the gradients are
//     dS = P (F (dO Vᵀ) - dO · O)
//     dQ = scale dS K,   dK = scale dSᵀ Q,   dV = (P F)ᵀ dO
#include "ir/tensor/written_out.h"

#include <float.h>
#include <math.h>

typedef struct {
    Builder *builder;
    SizePool *sizes;
    Node *const *operands;
    int rank;
    Node *keys, *values; // with the past in front
    const Size *past;    // how many keys that has
    Node *scale;
} Writing;

static const Size *axis(const Writing *writing, int from_end)
{
    return size_axis(writing->sizes, writing->rank + from_end);
}

static IndexMap matrix_map(const Writing *writing, const Size *group, const Size *row,
                           const Size *column)
{
    IndexMap map = index_map_identity(writing->sizes, writing->rank);
    map.index[writing->rank + GROUP_AXIS] = group ? group : size_constant(writing->sizes, 0);
    map.index[writing->rank + ROW_AXIS] = row;
    map.index[writing->rank + DEPTH_AXIS] = column;
    return map;
}

// 0, 1, 2, … from `first` on, along one axis.
static Node *numbers_along(const Writing *writing, int from_end, const Size *count,
                           const Size *first)
{
    Shape shape = {0};
    for (int d = 0; d < writing->rank; d++)
        shape_append(&shape,
                     d == writing->rank + from_end ? count : size_constant(writing->sizes, 1));
    return build_index(writing->builder, ELEMENT_I32, shape,
                       size_add(axis(writing, from_end), first));
}

static Node *key_numbers(const Writing *writing, int from_end)
{
    return numbers_along(writing, from_end, extent_from_end(writing->keys, ROW_AXIS),
                         size_times(writing->past, -1));
}

// What no query sees becomes 0, since a ring may hold anything there.
static Node *with_past(const Writing *writing, Node *ring, Node *fresh)
{
    Builder *builder = writing->builder;
    int along = writing->rank + ROW_AXIS;
    Node *keys = numbers_along(writing, ROW_AXIS, writing->past, size_times(writing->past, -1));
    Node *slots = build_modulo(
        builder, build_add(builder, keys, writing->operands[ATTEND_NEXT_SLOT]), writing->past);
    Node *first = writing->operands[ATTEND_FIRST];
    if (first->shape.rank)
        first = build_reduce(builder, COMBINE_MINIMUM, first, (3U << writing->rank) >> -GROUP_AXIS);
    Node *past = build_select(builder, build_binary(builder, OP_LESS, keys, first),
                              build_constant(builder, ring->element, 0),
                              build_gather_along(builder, ring, along, slots, ring->shape));
    return build_concat(builder, (Node *[]){past, fresh}, 2, along);
}

static Writing start_writing(Builder *builder, const Node *attend)
{
    Node *const *operands = attend->operands;
    Writing writing = {builder,
                       builder->module->sizes,
                       operands,
                       attend->shape.rank,
                       operands[ATTEND_KEYS],
                       operands[ATTEND_VALUES],
                       size_constant(builder->module->sizes, 0),
                       build_number(builder, attend->element, attend->number)};
    if (attend_has_past(attend)) {
        writing.past = extent_from_end(operands[ATTEND_PAST_KEYS], ROW_AXIS);
        writing.keys = with_past(&writing, operands[ATTEND_PAST_KEYS], writing.keys);
        writing.values = with_past(&writing, operands[ATTEND_PAST_VALUES], writing.values);
    }
    return writing;
}

// Each query's row against each key's.
static Node *dot_products(const Writing *writing, Node *of_queries, Node *of_keys)
{
    Shape shape = of_queries->shape;
    shape.extents[writing->rank + DEPTH_AXIS] = extent_from_end(of_keys, ROW_AXIS);
    const Size *depth = axis(writing, 0);
    return build_contract(
        writing->builder, of_queries,
        matrix_map(writing, axis(writing, GROUP_AXIS), axis(writing, ROW_AXIS), depth), of_keys,
        matrix_map(writing, NULL, axis(writing, DEPTH_AXIS), depth), shape,
        SHAPE(extent_from_end(of_keys, DEPTH_AXIS)));
}

static Node *sum_over_keys(const Writing *writing, Node *weights, Node *of_keys)
{
    Shape shape = weights->shape;
    shape.extents[writing->rank + DEPTH_AXIS] = extent_from_end(of_keys, DEPTH_AXIS);
    const Size *key = axis(writing, 0);
    return build_contract(
        writing->builder, weights,
        matrix_map(writing, axis(writing, GROUP_AXIS), axis(writing, ROW_AXIS), key), of_keys,
        matrix_map(writing, NULL, key, axis(writing, DEPTH_AXIS)), shape,
        SHAPE(extent_from_end(of_keys, ROW_AXIS)));
}

static Node *sum_over_queries(const Writing *writing, Node *weights, Node *of_queries, Shape shape)
{
    const Size *group = axis(writing, 0), *query = axis(writing, 1);
    return build_contract(
        writing->builder, weights, matrix_map(writing, group, query, axis(writing, ROW_AXIS)),
        of_queries, matrix_map(writing, group, query, axis(writing, DEPTH_AXIS)), shape,
        SHAPE(extent_from_end(weights, GROUP_AXIS), extent_from_end(weights, ROW_AXIS)));
}

static Node *scaled_where_scored(const Writing *writing, Node *value)
{
    Builder *builder = writing->builder;
    return build_select(builder, writing->operands[ATTEND_SCORED],
                        build_multiply(builder, value, writing->scale),
                        build_constant(builder, value->element, 0));
}

static Node *scores_of(const Writing *writing)
{
    Builder *builder = writing->builder;
    Node *const *operands = writing->operands;
    Node *products = dot_products(writing, operands[ATTEND_QUERIES], writing->keys);
    Node *key = key_numbers(writing, DEPTH_AXIS);
    Node *seen = build_binary(builder, OP_MINIMUM,
                              build_binary(builder, OP_LESS_EQUAL, operands[ATTEND_FIRST], key),
                              build_binary(builder, OP_LESS, key, operands[ATTEND_END]));
    Node *scores = build_select(
        builder, with_purpose(seen, "seen"),
        build_add(builder, scaled_where_scored(writing, products), operands[ATTEND_BIAS]),
        build_constant(builder, products->element, -INFINITY));
    return with_purpose(scores, "scores");
}

static Node *powers_of(Builder *builder, Node *scores, Node *largest)
{
    return with_purpose(build_unary(builder, OP_EXP, build_subtract(builder, scores, largest)),
                        "powers");
}

static Node *write_out_forward(const Writing *writing, Yield yield)
{
    Builder *builder = writing->builder;
    Node *scores = scores_of(writing);
    int last = writing->rank + DEPTH_AXIS;
    Node *largest = build_with_constant(builder, OP_MAXIMUM,
                                        build_reduce(builder, COMBINE_MAXIMUM, scores, 1U << last),
                                        scores->element == ELEMENT_F32 ? -FLT_MAX : -DBL_MAX);
    Node *powers = powers_of(builder, scores, with_purpose(largest, "largest"));
    Node *total = with_purpose(build_reduce(builder, COMBINE_SUM, powers, 1U << last), "total");
    Node *inverse =
        build_select(builder, build_with_constant(builder, OP_EQUAL, total, 0), total,
                     build_divide(builder, build_constant(builder, total->element, 1), total));
    if (yield == YIELD_STATISTICS)
        return build_concat(builder, (Node *[]){largest, inverse}, STATISTIC_COUNT, last);
    Node *weights = with_purpose(build_multiply(builder, powers, inverse), "weights");
    return sum_over_keys(writing,
                         build_multiply(builder, weights, writing->operands[ATTEND_FACTOR]),
                         writing->values);
}

static Node *weights_again(const Writing *writing)
{
    Builder *builder = writing->builder;
    Node *statistics = writing->operands[ATTEND_STATISTICS];
    Node *powers = powers_of(builder, scores_of(writing),
                             build_statistic(builder, statistics, STATISTIC_LARGEST));
    return build_multiply(builder, powers, build_statistic(builder, statistics, STATISTIC_INVERSE));
}

static Node *score_gradient(const Writing *writing, AttendOperand which)
{
    Builder *builder = writing->builder;
    Node *const *operands = writing->operands;
    Node *surprise = dot_products(writing, operands[ATTEND_COTANGENT], writing->values);
    if (which == ATTEND_BIAS)
        surprise =
            build_subtract(builder, build_multiply(builder, surprise, operands[ATTEND_FACTOR]),
                           operands[ATTEND_EXPECTED]);
    return build_multiply(builder, weights_again(writing), surprise);
}

Node *write_out_score_gradient(Builder *builder, const Node *gradient, AttendOperand which)
{
    Writing writing = start_writing(builder, gradient);
    return score_gradient(&writing, which);
}

Node *write_out_attention(Builder *builder, const Node *attend)
{
    Writing writing = start_writing(builder, attend);
    Node *const *operands = attend->operands;
    if (!yield_is_gradient(attend->yield))
        return write_out_forward(&writing, attend->yield);
    if (attend->yield == YIELD_VALUE_GRADIENT)
        return sum_over_queries(
            &writing, build_multiply(builder, weights_again(&writing), operands[ATTEND_FACTOR]),
            operands[ATTEND_COTANGENT], attend->shape);
    Node *slopes = scaled_where_scored(&writing, score_gradient(&writing, ATTEND_BIAS));
    return attend->yield == YIELD_QUERY_GRADIENT
               ? sum_over_keys(&writing, slopes, writing.keys)
               : sum_over_queries(&writing, slopes, operands[ATTEND_QUERIES], attend->shape);
}
