#include "passes/attention/pattern.h"

#include "ir/interpret/estimate.h"
#include "ir/tensor/attention.h"

// Of operations between the two products. It bounds the search: a scale, masks, a softmax and
// dropout take about half as many.
enum { LONGEST_PATH = 16 };

typedef struct {
    const Module *module;
    const int *uses;
    Pattern *pattern;
} Matcher;

static bool is(const Matcher *matcher, const Node *node, Opcode opcode, int uses)
{
    return node->opcode == opcode && matcher->uses[node->id] == uses;
}

static bool is_zero(const Node *node)
{
    while (node->opcode == OP_VIEW && !node->operands[0]->shape.rank)
        node = node->operands[0];
    return node->opcode == OP_CONSTANT && number_is(node->element, node->number, 0);
}

static bool add_link(const Matcher *matcher, LinkKind kind, const Node *node, int side)
{
    LIST_PUSH(matcher->module->arena, matcher->pattern->links, (Link){kind, node, side});
    return true;
}

static bool only_regroups(const Module *module, const Node *node)
{
    const Node *operand = node->operands[0];
    if (node->opcode == OP_RESHAPE)
        return operand->shape.rank >= 2 &&
               extent_from_end(node, ROW_AXIS) == extent_from_end(operand, ROW_AXIS) &&
               extent_from_end(node, DEPTH_AXIS) == extent_from_end(operand, DEPTH_AXIS);
    bool keeps = node->opcode == OP_VIEW && operand->shape.rank == node->shape.rank;
    for (int d = 0; keeps && d < node->shape.rank; d++)
        keeps = index_map_plain_axis(&node->maps[0], d) == d &&
                are_surely_equal(module, node->shape.extents[d], operand->shape.extents[d]);
    return keeps;
}

static bool is_product(const Node *node)
{
    return node->opcode == OP_CONTRACT && node->summed.rank == 1 && node->shape.rank >= 2 &&
           node->shape.rank < MAX_RANK - 1 && element_is_float(node->element);
}

// Each index is an axis of its own or 0, and no element is absent.
static bool reads_plainly(const Module *module, const Node *product, int side)
{
    const IndexMap *map = &product->maps[side];
    Shape domain = product->shape;
    shape_append(&domain, product->summed.extents[0]);
    for (int d = 0; d < map->rank; d++) {
        const Size *extent = product->operands[side]->shape.extents[d];
        int axis = index_map_plain_axis(map, d);
        if (axis < 0 ? !size_is(map->index[d], 0) || !size_is(extent, 1)
                     : index_map_find(map, axis) != d ||
                           !are_surely_equal(module, extent, domain.extents[axis]))
            return false;
    }
    return true;
}

static bool match_first_product(const Matcher *matcher, const Node *product)
{
    int query = product->shape.rank + ROW_AXIS, key = query + 1;
    if (!size_is_constant(product->summed.extents[0]) ||
        !reads_plainly(matcher->module, product, 0) || !reads_plainly(matcher->module, product, 1))
        return false;
    for (int side = 0; side < 2; side++)
        if (index_map_find(&product->maps[side], key) < 0 &&
            index_map_find(&product->maps[1 - side], query) < 0) {
            matcher->pattern->scores = product;
            matcher->pattern->query_side = side;
            return true;
        }
    return false;
}

// The link that the node is if the scores come in at that side.
static bool find_score_link(const Node *node, int side, LinkKind *kind)
{
    if (!shape_equal(&node->operands[side]->shape, &node->shape))
        return false;
    *kind = node->opcode == OP_SELECT                                  ? LINK_REPLACE
            : node->opcode == OP_MULTIPLY || node->opcode == OP_DIVIDE ? LINK_SCALE
                                                                       : LINK_SHIFT;
    if (*kind == LINK_SCALE) {
        const Node *factor = node->operands[1 - side];
        return (side == 0 || node->opcode == OP_MULTIPLY) &&
               (!factor->shape.rank || size_is(extent_from_end(factor, DEPTH_AXIS), 1));
    }
    return node->opcode == OP_ADD || node->opcode == (side ? OP_SELECT : OP_SUBTRACT);
}

static bool match_scores(const Matcher *matcher, const Node *node, int uses, int depth)
{
    if (matcher->uses[node->id] != uses || depth > LONGEST_PATH || !node->operand_count)
        return false;
    if (is_product(node))
        return match_first_product(matcher, node);
    if (only_regroups(matcher->module, node))
        return match_scores(matcher, node->operands[0], 1, depth + 1) &&
               add_link(matcher, LINK_REGROUP, node, 0);
    LinkKind kind;
    for (int side = 0; side < node->operand_count; side++)
        if (find_score_link(node, side, &kind) &&
            match_scores(matcher, node->operands[side], 1, depth + 1))
            return add_link(matcher, kind, node, side);
    return false;
}

static bool reduces_rows(const Matcher *matcher, const Node *node, Combiner combiner, const Node *x)
{
    return is(matcher, node, OP_REDUCE, 1) && node->combiner == combiner &&
           node->operands[0] == x && node->axes == 1U << (x->shape.rank - 1);
}

// As build_softmax makes it.
static bool match_softmax(const Matcher *matcher, const Node *quotient)
{
    const Node *powers = quotient->operands[0];
    if (!is(matcher, powers, OP_EXP, 2) ||
        !reduces_rows(matcher, quotient->operands[1], COMBINE_SUM, powers) ||
        !is(matcher, powers->operands[0], OP_SUBTRACT, 1))
        return false;
    const Node *scores = powers->operands[0]->operands[0],
               *shift = powers->operands[0]->operands[1];
    if (is(matcher, shift, OP_STOP_GRADIENT, 1))
        shift = shift->operands[0];
    return reduces_rows(matcher, shift, COMBINE_MAXIMUM, scores) &&
           match_scores(matcher, scores, 2, 0);
}

// Whether the condition is (x == x) == false.
static bool tests_for_nan(const Matcher *matcher, const Node *condition, const Node *x)
{
    return is(matcher, condition, OP_EQUAL, 1) && is_zero(condition->operands[1]) &&
           is(matcher, condition->operands[0], OP_EQUAL, 1) &&
           condition->operands[0]->operands[0] == x && condition->operands[0]->operands[1] == x;
}

static bool match_weights(const Matcher *matcher, const Node *node, int uses, int depth)
{
    if (matcher->uses[node->id] != uses || depth > LONGEST_PATH || !node->operand_count)
        return false;
    Node *const *operands = node->operands;
    if (node->opcode == OP_DIVIDE)
        return match_softmax(matcher, node);
    // A model in 16 bits rounds its weights to them, and the kernel keeps more.
    if (is(matcher, operands[0], node->opcode == OP_FROM_F16 ? OP_TO_F16 : OP_TO_BF16, 1) &&
        (node->opcode == OP_FROM_F16 || node->opcode == OP_FROM_BF16))
        return match_weights(matcher, operands[0]->operands[0], 1, depth + 1);
    if (only_regroups(matcher->module, node))
        return match_weights(matcher, operands[0], 1, depth + 1) &&
               add_link(matcher, LINK_REGROUP, node, 0);
    bool selects = node->opcode == OP_SELECT;
    if (selects && is_zero(operands[1]) && tests_for_nan(matcher, operands[0], operands[2]))
        return shape_equal(&operands[2]->shape, &node->shape) &&
               match_weights(matcher, operands[2], 3, depth + 1) &&
               add_link(matcher, LINK_CLEAR_NAN, node, 2);
    for (int side = selects; side < node->operand_count; side++)
        if ((selects ? is_zero(operands[3 - side]) : node->opcode == OP_MULTIPLY) &&
            shape_equal(&operands[side]->shape, &node->shape) &&
            match_weights(matcher, operands[side], 1, depth + 1))
            return add_link(matcher, selects ? LINK_DROP : LINK_WEIGH, node, side);
    return false;
}

// It sums over the weights' last axis, keeps the others, and adds one of the values' own.
static bool mixes_values(const Module *module, const Node *mix, int side)
{
    const IndexMap *weights = &mix->maps[1 - side], *values = &mix->maps[side];
    int rank = mix->shape.rank, added = 0;
    if (weights->rank != rank || index_map_plain_axis(weights, rank - 1) != rank ||
        !reads_plainly(module, mix, 0) || !reads_plainly(module, mix, 1))
        return false;
    for (int axis = 0; axis < rank; axis++)
        if (index_map_find(weights, axis) < 0 && !size_is(mix->shape.extents[axis], 1))
            added += size_is_constant(mix->shape.extents[axis]) ? 1 : 2;
    int query = index_map_plain_axis(weights, rank + ROW_AXIS);
    return added == 1 && (query < 0 || index_map_find(values, query) < 0);
}

bool match_attention(const Module *module, const int *uses, const Node *mix, Pattern *pattern)
{
    Matcher matcher = {module, uses, pattern};
    for (int side = 0; side < 2 && is_product(mix); side++) {
        *pattern = (Pattern){.mix = mix, .value_side = side};
        if (mixes_values(module, mix, side) &&
            match_weights(&matcher, mix->operands[1 - side], 1, 0))
            return true;
    }
    return false;
}
