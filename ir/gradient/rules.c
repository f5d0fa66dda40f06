// The derivatives of the element-wise primitives and the reductions.
//
// A tie for a maximum or a minimum gives the whole gradient to the first: the first operand, or
// the first element in row-major order.
#include "ir/gradient/gradient.h"

#include <math.h>
#include <stdlib.h>

static Node *constant_like(Builder *builder, const Node *node, double value)
{
    return build_constant(builder, node->element, value);
}

static Node *erf_slope(Builder *builder, Node *x)
{
    Node *exponent = build_unary(builder, OP_NEGATE, build_multiply(builder, x, x));
    return build_with_constant(builder, OP_MULTIPLY, build_unary(builder, OP_EXP, exponent),
                               M_2_SQRTPI);
}

static Node *one_minus(Builder *builder, Node *value)
{
    return build_subtract(builder, constant_like(builder, value, 1), value);
}

static Node *only_where(Builder *builder, Node *condition, bool holds, Node *value)
{
    Node *zero = constant_like(builder, value, 0);
    return build_select(builder, condition, holds ? value : zero, holds ? zero : value);
}

static Node *sign_of(Builder *builder, Node *x)
{
    Node *zero = constant_like(builder, x, 0);
    return build_subtract(builder,
                          build_cast(builder, build_binary(builder, OP_LESS, zero, x), x->element),
                          build_cast(builder, build_binary(builder, OP_LESS, x, zero), x->element));
}

// Where the formula would give 0 × infinity, the limit is 0.
static Node *power_slope(Builder *builder, Node *power, int which)
{
    Node *base = power->operands[0], *exponent = power->operands[1];
    Node *slope =
        which
            ? build_multiply(builder, power, build_unary(builder, OP_LOG, base))
            : build_multiply(builder, exponent,
                             build_binary(builder, OP_POWER, base,
                                          build_with_constant(builder, OP_SUBTRACT, exponent, 1)));
    return only_where(builder, build_with_constant(builder, OP_EQUAL, which ? base : exponent, 0),
                      false, slope);
}

// Rules use the result `y` where they can, since it is usually stored anyway.
Node *pointwise_gradient(Builder *builder, Node *node, Node *cotangent, int which)
{
    Node *g = cotangent, *y = node, *x = node->operands[0];
    Node *second = node->operands[node->operand_count > 1];
    switch (node->opcode) {
    case OP_NEGATE:
        return build_unary(builder, OP_NEGATE, g);
    case OP_ABS:
        return build_multiply(builder, g, sign_of(builder, x));
    case OP_RELU:
        return only_where(builder, build_with_constant(builder, OP_LESS_EQUAL, y, 0), false, g);
    case OP_EXP:
        return build_multiply(builder, g, y);
    case OP_LOG:
        return build_divide(builder, g, x);
    case OP_LOG1P:
        return build_divide(builder, g, build_with_constant(builder, OP_ADD, x, 1));
    case OP_SQRT:
        return build_divide(builder, g, build_add(builder, y, y));
    case OP_SIN:
        return build_multiply(builder, g, build_unary(builder, OP_COS, x));
    case OP_COS:
        return build_multiply(builder, build_unary(builder, OP_NEGATE, g),
                              build_unary(builder, OP_SIN, x));
    case OP_TANH:
        return build_multiply(builder, g, one_minus(builder, build_multiply(builder, y, y)));
    case OP_SIGMOID:
        return build_multiply(builder, g, build_multiply(builder, y, one_minus(builder, y)));
    case OP_ERF:
        return build_multiply(builder, g, erf_slope(builder, x));
    case OP_NORMAL_CDF:
        return build_multiply(
            builder, build_with_constant(builder, OP_MULTIPLY, g, M_SQRT1_2 / 2),
            erf_slope(builder, build_with_constant(builder, OP_MULTIPLY, x, M_SQRT1_2)));
    case OP_ADD:
        return g;
    case OP_SUBTRACT:
        return which ? build_unary(builder, OP_NEGATE, g) : g;
    case OP_MULTIPLY:
        return build_multiply(builder, g, node->operands[!which]);
    case OP_DIVIDE:
        return build_divide(
            builder, which ? build_unary(builder, OP_NEGATE, build_multiply(builder, g, y)) : g,
            second);
    case OP_POWER:
        return build_multiply(builder, g, power_slope(builder, node, which));
    case OP_MINIMUM:
        return only_where(builder, build_binary(builder, OP_LESS, second, x), which, g);
    case OP_MAXIMUM:
        return only_where(builder, build_binary(builder, OP_LESS, x, second), which, g);
    case OP_SELECT:
        return only_where(builder, x, which == 1, g);
    case OP_CAST:
        return build_cast(builder, g, x->element);
    case OP_FLOOR:
    case OP_ROUND:
    case OP_AND:
    case OP_SHIFT_LEFT:
    case OP_SHIFT_RIGHT:
    case OP_LESS:
    case OP_LESS_EQUAL:
    case OP_EQUAL:
    case OP_FROM_BF16:
    case OP_FROM_F16:
    case OP_TO_BF16:
    case OP_TO_F16:
    case OP_RANDOM:
    case OP_STOP_GRADIENT:
        return NULL;
        STRUCTURAL_CASES
        break;
    }
    abort();
}

// Each element's row-major position among those that it is reduced with.
static Node *position_in_reduction(Builder *builder, const Node *reduce)
{
    SizePool *pool = builder->module->sizes;
    Shape shape = reduce->operands[0]->shape;
    const Size *position = size_constant(pool, 0);
    for (int d = 0; d < shape.rank; d++)
        if (reduce->axes >> d & 1)
            position = size_add(size_multiply(position, shape.extents[d]), size_axis(pool, d));
        else
            shape.extents[d] = size_constant(pool, 1);
    return build_index(builder, ELEMENT_I32, shape, position);
}

// This compares the elements with their extreme, so fusion never computes them twice: a second
// rounding might match nothing.
static Node *extreme_gradient(Builder *builder, Node *reduce, Node *cotangent)
{
    Node *x = reduce->operands[0], *position = position_in_reduction(builder, reduce);
    Node *is_nan = build_not(builder, build_binary(builder, OP_EQUAL, x, x));
    Node *wins =
        build_binary(builder, OP_MAXIMUM, build_binary(builder, OP_EQUAL, x, reduce), is_nan);
    Node *candidates =
        build_select(builder, wins, position, build_constant(builder, ELEMENT_I32, INFINITY));
    Node *first = build_reduce(builder, COMBINE_MINIMUM, candidates, reduce->axes);
    return only_where(builder, build_binary(builder, OP_EQUAL, position, first), true, cotangent);
}

// The product of the others, without dividing by a zero.
static Node *product_gradient(Builder *builder, const Node *reduce, Node *cotangent)
{
    Node *x = reduce->operands[0];
    Node *is_zero = build_with_constant(builder, OP_EQUAL, x, 0);
    Node *factor = build_select(builder, is_zero, constant_like(builder, x, 1), x);
    Node *own_zeros = build_cast(builder, is_zero, ELEMENT_I32);
    Node *zeros = build_reduce(builder, COMBINE_SUM, own_zeros, reduce->axes);
    Node *others =
        build_divide(builder, build_reduce(builder, COMBINE_PRODUCT, factor, reduce->axes), factor);
    return only_where(builder, build_binary(builder, OP_EQUAL, zeros, own_zeros), true,
                      build_multiply(builder, cotangent, others));
}

Node *reduce_gradient(Builder *builder, Node *node, Node *cotangent)
{
    switch (node->combiner) {
    case COMBINE_SUM:
        return cotangent;
    case COMBINE_PRODUCT:
        return product_gradient(builder, node, cotangent);
    case COMBINE_MINIMUM:
    case COMBINE_MAXIMUM:
        return extreme_gradient(builder, node, cotangent);
    }
    abort();
}
