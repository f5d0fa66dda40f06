// Folds constants and applies identities that hold for every value, NaN and infinity too.
// Assumes that gradients have been taken.
#include "ir/interpret/interpret.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <math.h>

static bool is_constant(const Node *node, double value)
{
    return node->opcode == OP_CONSTANT && number_is(node->element, node->number, value);
}

static Node *fold_constants(Builder *builder, const Node *node, Node *const *operands)
{
    Number numbers[3] = {{0}};
    for (int i = 0; i < node->operand_count; i++) {
        if (operands[i]->opcode != OP_CONSTANT)
            return NULL;
        numbers[i] = operands[i]->number;
    }
    Element from = operands[node->operand_count - 1]->element;
    return build_number(builder, node->element,
                        interpret_pointwise(node->opcode, node->element, from, numbers));
}

static Node *simplify_power(Builder *builder, Node *base, const Node *exponent)
{
    if (is_constant(exponent, 1))
        return base;
    if (is_constant(exponent, 0.5))
        return build_unary(builder, OP_SQRT, base);
    if (is_constant(exponent, -1))
        return build_divide(builder, build_constant(builder, base->element, 1), base);
    if (!is_constant(exponent, 2) && !is_constant(exponent, 3))
        return NULL;
    Node *square = build_multiply(builder, base, base);
    return is_constant(exponent, 2) ? square : build_multiply(builder, square, base);
}

static Node *simplify_division(Builder *builder, Node *dividend, const Node *divisor)
{
    if (is_constant(divisor, 1))
        return dividend;
    int exponent; // only a power of two has an exact reciprocal, well within the range of f32
    if (divisor->opcode == OP_CONSTANT && element_is_float(divisor->element) &&
        frexp(divisor->number.real, &exponent) == 0.5 && exponent > -100 && exponent < 100)
        return build_with_constant(builder, OP_MULTIPLY, dividend, 1 / divisor->number.real);
    return NULL;
}

static Node *apply_identity(Builder *builder, const Node *node, Node *const *operands)
{
    Node *first = operands[0], *last = operands[node->operand_count - 1];
    Opcode opcode = node->opcode;
    if (opcode == OP_STOP_GRADIENT)
        return first;
    if (opcode == OP_NEGATE && first->opcode == OP_NEGATE)
        return first->operands[0];
    if (opcode == OP_ADD || opcode == OP_MULTIPLY) {
        double neutral = opcode == OP_MULTIPLY;
        return is_constant(last, neutral) ? first : is_constant(first, neutral) ? last : NULL;
    }
    if (opcode == OP_SUBTRACT && is_constant(last, 0))
        return first;
    if (opcode == OP_DIVIDE)
        return simplify_division(builder, first, last);
    if (opcode == OP_POWER)
        return simplify_power(builder, first, last);
    if (opcode == OP_SELECT && first->opcode == OP_CONSTANT)
        return build_broadcast(builder, first->number.integer ? operands[1] : last, node->shape);
    return NULL;
}

// Two views are one if the inner is a permutation, which leaves no element absent.
static Node *simplify_view(Builder *builder, const Node *node, Node *operand)
{
    IndexMap map = node->maps[0];
    int order[MAX_RANK];
    if (operand->opcode == OP_VIEW && operand->shape.rank == operand->maps[0].rank &&
        view_is_permutation(operand, order)) {
        bool every_axis = true;
        for (int d = 0; d < map.rank; d++)
            every_axis &= order[d] >= 0;
        for (int d = 0; d < map.rank && every_axis; d++) {
            map.index[order[d]] = node->maps[0].index[d];
            map.divisor[order[d]] = node->maps[0].divisor[d];
        }
        operand = every_axis ? operand->operands[0] : operand;
    }
    bool identity = shape_equal(&operand->shape, &node->shape);
    for (int d = 0; d < map.rank; d++)
        identity &= index_map_plain_axis(&map, d) == d;
    Node merged = *node;
    merged.maps[0] = map;
    return identity ? operand : build_like(builder, &merged, &operand);
}

static Node *simplify_node(Builder *builder, const Node *node, Node *const *operands, void *context)
{
    (void)context;
    if (opcode_is_pointwise(node->opcode)) {
        Node *folded = fold_constants(builder, node, operands);
        return folded ? folded : apply_identity(builder, node, operands);
    }
    if (node->opcode == OP_VIEW)
        return simplify_view(builder, node, operands[0]);
    if (node->opcode == OP_RESHAPE && operands[0]->opcode == OP_RESHAPE)
        return build_reshape(builder, operands[0]->operands[0], node->shape);
    bool changes_nothing = (node->opcode == OP_REDUCE || node->opcode == OP_RESHAPE ||
                            (node->opcode == OP_CONCAT && node->operand_count == 1)) &&
                           shape_equal(&operands[0]->shape, &node->shape);
    return changes_nothing ? operands[0] : NULL;
}

void simplify(Module *module)
{
    FOR_EACH (function, module->functions)
        rewrite_function(module, function, simplify_node, NULL);
}
