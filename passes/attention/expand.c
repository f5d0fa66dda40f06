// Expands attention and its gradients into loops over blocks, so that the scores of every query
// against every key never exist together. Guarantees that no `attend` is left.
//
// The softmax is online: with m the largest score so far, each block of keys rescales the running
// sums by exp(m before - m after). The gradients compute the weights again, block by block:
//     P = exp(Q Kᵀ - m) / Z    Z = Σ exp(score - m) for that query
//     dS = P (dO Vᵀ - D)       D = dO · O for that query
//     dQ = dS K,  dK = dSᵀ Q,  dV = Pᵀ dO
#include "passes/autodiff/gradient.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <float.h>
#include <math.h>

enum { BLOCK = 64 }; // a whole number of vectors, warps and tiles on every target

// A loop over blocks of one side, the keys or the queries. Its values are
// [..., step, the other side, block or features].
//
// If each query sees only keys near it, the loop is banded: the other side is cut into blocks too,
// which become the last leading axis, and each visits only the blocks near its own.
typedef struct {
    Builder *builder;
    SizePool *sizes;
    Shape outer;                        // the leading axes
    int operands_outer;                 // those that the operands have
    const Size *blocks, *steps, *block; // of the side that is cut
    const Size *length, *rows;          // the other side's, in all and at once
    const Size *behind;                 // if banded, the steps before a block meets its own
    size_t first_node;
} Sweep;

// Whether the bound is at most, or exactly, the query's place plus a constant.
static bool find_distance(const Node *bound, bool at_most, int64_t *distance)
{
    if (bound->opcode == OP_MINIMUM && at_most)
        return find_distance(bound->operands[0], true, distance) ||
               find_distance(bound->operands[1], true, distance);
    if (bound->opcode != OP_INDEX || bound->shape.rank < 2)
        return false;
    const Size *rest =
        size_subtract(bound->index, size_axis(bound->index->pool, bound->shape.rank - 2));
    *distance = rest->constant;
    return size_is_constant(rest);
}

static const Size *blocks_within(const Sweep *sweep, int64_t distance)
{
    const Size *blocks = size_over_up(size_constant(sweep->sizes, distance), BLOCK);
    return size_minimum(blocks, size_plus(sweep->blocks, -1));
}

static void narrow_to_band(Sweep *sweep, Node *const *operands, bool queries_are_cut)
{
    int64_t first, end;
    if (!find_distance(operands[3], false, &first) || !find_distance(operands[4], true, &end) ||
        first > 0 || end < 1)
        return;
    const Size *behind = blocks_within(sweep, queries_are_cut ? end - 1 : -first);
    const Size *ahead = blocks_within(sweep, queries_are_cut ? -first : end - 1);
    const Size *steps = size_plus(size_add(behind, ahead), 1);
    if (size_is_constant(sweep->blocks) && steps->constant >= sweep->blocks->constant)
        return;
    sweep->behind = behind;
    sweep->steps = steps;
    sweep->rows = size_minimum(sweep->length, sweep->block);
    shape_append(&sweep->outer, sweep->blocks);
}

static Sweep open_sweep(Builder *builder, Node *const *operands, bool queries_are_cut)
{
    const Node *rows = operands[queries_are_cut], *cut = operands[!queries_are_cut];
    Sweep sweep = {builder, builder->module->sizes, rows->shape, .first_node = 0};
    int along = sweep.operands_outer = sweep.outer.rank -= 2;
    const Size *length = cut->shape.extents[along];
    sweep.block = size_is_constant(length) && length->constant < BLOCK
                      ? length
                      : size_constant(sweep.sizes, BLOCK);
    sweep.steps = sweep.blocks = size_over_up(length, sweep.block->constant);
    sweep.rows = sweep.length = rows->shape.extents[along];
    if (sweep.length == length)
        narrow_to_band(&sweep, operands, queries_are_cut);
    return sweep;
}

static Shape step_shape(const Sweep *sweep, const Size *steps, const Size *rows,
                        const Size *columns)
{
    Shape shape = sweep->outer;
    shape_append(&shape, steps);
    shape_append(&shape, rows);
    shape_append(&shape, columns);
    return shape;
}

// Axis `n` after the leading ones.
static const Size *axis(const Sweep *sweep, int n)
{
    return size_axis(sweep->sizes, sweep->outer.rank + n);
}

// Which of the other side's rows the second of those is.
static const Size *row_index(const Sweep *sweep)
{
    return sweep->behind ? size_add(size_times(axis(sweep, -1), BLOCK), axis(sweep, 1))
                         : axis(sweep, 1);
}

// Which block the step visits. In a band, there may be no such block.
static const Size *block_index(const Sweep *sweep)
{
    return sweep->behind ? size_subtract(size_add(axis(sweep, -1), axis(sweep, 0)), sweep->behind)
                         : axis(sweep, 0);
}

// Which of the cut side's rows a column of the scores is.
static const Size *cut_index(const Sweep *sweep)
{
    return size_add(size_multiply(block_index(sweep), sweep->block), axis(sweep, 2));
}

// The leading axes as they are, and then two or three more.
static IndexMap map_of(const Sweep *sweep, const Node *operand, const Size *first,
                       const Size *second, const Size *third)
{
    IndexMap map = index_map_identity(sweep->sizes, operand->shape.rank);
    int leading = map.rank - (third ? 3 : 2);
    const Size *trailing[] = {first, second, third};
    for (int d = 0; d < map.rank; d++)
        if (size_is(operand->shape.extents[d], 1))
            map.index[d] = size_constant(sweep->sizes, 0);
        else if (d >= leading)
            map.index[d] = trailing[d - leading];
    return map;
}

static const Size *features(const Node *matrix)
{
    return matrix->shape.extents[matrix->shape.rank - 1];
}

// A matrix of the side that is cut, as [..., blocks, block, features], with zeros after its end.
static Node *in_blocks(const Sweep *sweep, Node *matrix)
{
    int along = sweep->operands_outer;
    const Size *row = size_add(size_multiply(size_axis(sweep->sizes, along), sweep->block),
                               size_axis(sweep->sizes, along + 1));
    IndexMap map = map_of(sweep, matrix, row, size_axis(sweep->sizes, along + 2), NULL);
    map.index[along] = row; // even a single row has an end
    Shape shape = sweep->outer;
    shape.rank = along;
    shape_append(&shape, sweep->blocks);
    shape_append(&shape, sweep->block);
    shape_append(&shape, features(matrix));
    return build_view(sweep->builder, matrix, shape, map, 0);
}

// One number for each query, lined up with the scores.
static Node *per_query(const Sweep *sweep, Node *column, bool queries_are_cut)
{
    if (!column->shape.rank)
        return column;
    const Size *one = size_constant(sweep->sizes, 1), *zero = size_constant(sweep->sizes, 0);
    const Size *query = queries_are_cut ? cut_index(sweep) : row_index(sweep);
    Shape shape = queries_are_cut ? step_shape(sweep, sweep->steps, one, sweep->block)
                                  : step_shape(sweep, one, sweep->rows, one);
    return build_view(sweep->builder, column, shape, map_of(sweep, column, query, zero, NULL), 0);
}

// Whether each query sees each key.
static Node *visibility(const Sweep *sweep, Node *const *operands, bool queries_are_cut)
{
    Builder *builder = sweep->builder;
    const Size *one = size_constant(sweep->sizes, 1);
    Node *cut = build_index(builder, ELEMENT_I32,
                            step_shape(sweep, sweep->steps, one, sweep->block), cut_index(sweep));
    Node *key = queries_are_cut
                    ? build_index(builder, ELEMENT_I32, step_shape(sweep, one, sweep->rows, one),
                                  row_index(sweep))
                    : cut;
    const Size *cut_length = operands[!queries_are_cut]->shape.extents[sweep->operands_outer];
    Node *seen = build_binary(builder, OP_LESS, cut, build_size(builder, ELEMENT_I32, cut_length));
    if (sweep->behind)
        seen = build_binary(
            builder, OP_MINIMUM, seen,
            build_binary(builder, OP_LESS_EQUAL, build_constant(builder, ELEMENT_I32, 0), cut));
    seen = build_binary(
        builder, OP_MINIMUM, seen,
        build_binary(builder, OP_LESS_EQUAL, per_query(sweep, operands[3], queries_are_cut), key));
    return build_binary(
        builder, OP_MINIMUM, seen,
        build_binary(builder, OP_LESS, key, per_query(sweep, operands[4], queries_are_cut)));
}

static void enter_loop(Sweep *sweep)
{
    sweep->first_node = sweep->builder->function->nodes.count;
}

// Numbers what was built since enter_loop, apart from what is the same at every step.
static void leave_loop(const Sweep *sweep)
{
    NodeList nodes = sweep->builder->function->nodes;
    int loop = ++sweep->builder->module->loop_count, along = sweep->outer.rank;
    for (size_t i = sweep->first_node; i < nodes.count && !size_is(sweep->steps, 1); i++)
        if (nodes.items[i]->shape.rank && nodes.items[i]->shape.extents[along] == sweep->steps) {
            nodes.items[i]->loop = loop;
            nodes.items[i]->step_axis = along;
        }
}

// Each row against each row of the block.
static Node *dot_products(const Sweep *sweep, Node *rows, Node *blocks)
{
    return build_contract(
        sweep->builder, rows, map_of(sweep, rows, row_index(sweep), axis(sweep, 3), NULL), blocks,
        map_of(sweep, blocks, block_index(sweep), axis(sweep, 2), axis(sweep, 3)),
        step_shape(sweep, sweep->steps, sweep->rows, sweep->block), SHAPE(features(rows)));
}

static Node *weighted_sum(const Sweep *sweep, Node *weights, Node *blocks)
{
    return build_contract(
        sweep->builder, weights,
        map_of(sweep, weights, axis(sweep, 0), axis(sweep, 1), axis(sweep, 3)), blocks,
        map_of(sweep, blocks, block_index(sweep), axis(sweep, 3), axis(sweep, 2)),
        step_shape(sweep, sweep->steps, sweep->rows, features(blocks)), SHAPE(sweep->block));
}

static Node *carried(const Sweep *sweep, const Node *like, double initial)
{
    Node *start = build_constant(sweep->builder, like->element, initial);
    return size_is(sweep->steps, 1)
               ? start
               : build_scan(sweep->builder, start, like->shape, sweep->outer.rank, false);
}

static Node *carry_on(Node *state, Node *next)
{
    if (state->opcode == OP_SCAN)
        scan_set_next(state, next);
    return next;
}

// The running sum of the terms, multiplied by `rescale`, if given, before each.
static Node *running_sum(const Sweep *sweep, Node *term, Node *rescale)
{
    Node *before = carried(sweep, term, 0);
    if (before->opcode != OP_SCAN)
        return term;
    return carry_on(before,
                    build_add(sweep->builder,
                              rescale ? build_multiply(sweep->builder, before, rescale) : before,
                              term));
}

static Node *after_last_step(const Sweep *sweep, Node *running)
{
    Shape shape = sweep->outer;
    shape_append(&shape, sweep->behind ? sweep->block : sweep->rows);
    shape_append(&shape, features(running));
    Node *last = build_view(
        sweep->builder, running, shape,
        map_of(sweep, running, size_plus(sweep->steps, -1), axis(sweep, 0), axis(sweep, 1)), 0);
    if (!sweep->behind)
        return last;
    int along = shape.rank = sweep->operands_outer;
    shape_append(&shape, size_times(sweep->blocks, BLOCK));
    shape_append(&shape, features(running));
    return build_slice(sweep->builder, build_reshape(sweep->builder, last, shape), along,
                       size_constant(sweep->sizes, 0), sweep->length);
}

typedef struct {
    Node *largest, *weights,
        *values; // for each query: m, Σ exp(score - m), and that times the values
} Softmax;

static Softmax online_softmax(Builder *builder, Node *const *operands, bool with_values)
{
    Sweep sweep = open_sweep(builder, operands, false);
    Element element = operands[0]->element;
    unsigned over_block = 1U << (sweep.outer.rank + 2);
    Node *keys = in_blocks(&sweep, operands[1]), *values = in_blocks(&sweep, operands[2]);
    Node *seen = visibility(&sweep, operands, false);

    enter_loop(&sweep);
    Node *scores = build_select(builder, seen, dot_products(&sweep, operands[0], keys),
                                build_constant(builder, element, -INFINITY));
    Node *in_block = build_reduce(builder, COMBINE_MAXIMUM, scores, over_block);
    // A finite start keeps a block with nothing to see from giving exp(∞ - ∞).
    Node *before = carried(&sweep, in_block, element == ELEMENT_F32 ? -FLT_MAX : -DBL_MAX);
    Node *largest = carry_on(before, build_binary(builder, OP_MAXIMUM, before, in_block));
    Node *rescale = build_unary(builder, OP_EXP, build_subtract(builder, before, largest));
    Node *weights = build_unary(builder, OP_EXP, build_subtract(builder, scores, largest));
    Node *sum =
        with_values ? running_sum(&sweep, weighted_sum(&sweep, weights, values), rescale) : NULL;
    Node *total =
        running_sum(&sweep, build_reduce(builder, COMBINE_SUM, weights, over_block), rescale);
    leave_loop(&sweep);

    // The largest score weighs 1, so only a query that sees nothing has a total below that.
    total = build_with_constant(builder, OP_MAXIMUM, after_last_step(&sweep, total), 0.5);
    return (Softmax){after_last_step(&sweep, largest), total,
                     sum ? after_last_step(&sweep, sum) : NULL};
}

static Node *expand(Builder *builder, const Node *node, Node *const *operands, void *context)
{
    (void)context;
    if (node->opcode != OP_ATTEND)
        return NULL;
    Softmax softmax = online_softmax(builder, operands, true);
    return build_divide(builder, softmax.values, softmax.weights);
}

void expand_attention(Module *module)
{
    for (int kind = 0; kind < FUNCTION_KIND_COUNT; kind++)
        rewrite_function(module, module->functions[kind], expand, NULL);
}

typedef struct {
    Node *const *operands;
    Node *cotangent;
    Node *largest, *inverse_total, *expected; // for each query: m, 1 / Z and D
} Backward;

// dQ from a loop over keys, or dK and dV from one over queries.
static void sweep_gradients(Builder *builder, const Backward *backward, bool queries_are_cut,
                            Node **gradients)
{
    Node *const *operands = backward->operands;
    Node *scored[] = {operands[0], operands[1]}, *valued[] = {backward->cotangent, operands[2]};
    int whole = queries_are_cut, cut = !whole;
    Sweep sweep = open_sweep(builder, operands, queries_are_cut);
    Node *scored_blocks = in_blocks(&sweep, scored[cut]),
         *valued_blocks = in_blocks(&sweep, valued[cut]);
    Node *seen = visibility(&sweep, operands, queries_are_cut);
    Node *largest = per_query(&sweep, backward->largest, queries_are_cut);
    Node *inverse_total = per_query(&sweep, backward->inverse_total, queries_are_cut);
    Node *expected = per_query(&sweep, backward->expected, queries_are_cut);

    enter_loop(&sweep);
    Node *powers = build_unary(
        builder, OP_EXP,
        build_subtract(builder, dot_products(&sweep, scored[whole], scored_blocks), largest));
    Node *weights = build_select(builder, seen, build_multiply(builder, powers, inverse_total),
                                 build_constant(builder, powers->element, 0));
    Node *of_values = queries_are_cut
                          ? running_sum(&sweep, weighted_sum(&sweep, weights, valued_blocks), NULL)
                          : NULL;
    Node *surprise =
        build_subtract(builder, dot_products(&sweep, valued[whole], valued_blocks), expected);
    Node *of_scored = running_sum(
        &sweep, weighted_sum(&sweep, build_multiply(builder, weights, surprise), scored_blocks),
        NULL);
    leave_loop(&sweep);

    gradients[whole] = after_last_step(&sweep, of_scored);
    if (of_values)
        gradients[2] = after_last_step(&sweep, of_values);
}

void attend_gradients(Builder *builder, Node *attend, Node *cotangent, Node **gradients)
{
    Softmax softmax = online_softmax(builder, attend->operands, false);
    Node *products = build_multiply(builder, cotangent, attend);
    Backward backward = {
        .operands = attend->operands,
        .cotangent = cotangent,
        .largest = softmax.largest,
        .inverse_total =
            build_divide(builder, build_constant(builder, attend->element, 1), softmax.weights),
        .expected = build_reduce(builder, COMBINE_SUM, products, 1U << (attend->shape.rank - 1)),
    };
    sweep_gradients(builder, &backward, false, gradients);
    sweep_gradients(builder, &backward, true, gradients);
}
