// Undoes broadcasting, using the linearity of sums: Σ (c·a + d·b) = c·Σa + d·Σb.
//
// In a norm's gradient c and d are themselves sums over the same axes. Pulling them out lets all
// of its sums share one pass over the data, instead of each waiting for the one before.
#include "ir/gradient/gradient.h"

// Enough for a norm; any deeper and long residual chains would be summed term by term.
enum { MAX_DEPTH = 6 };

typedef struct {
    Builder *builder;
    const Shape *whole;
    unsigned axes;
    int first_backward; // forward values are left whole: Σ(x - mean) must not become Σx - n·mean
} Sum;

static unsigned varying_axes(const Sum *sum, const Node *node)
{
    unsigned axes = 0;
    for (int d = 0; d < node->shape.rank; d++)
        axes |= (unsigned)!size_is(node->shape.extents[d], 1) << d;
    return axes & sum->axes;
}

// The operand of a product or a quotient that alone varies along the sum, or -1.
static int varying_factor(const Sum *sum, const Node *term)
{
    if (term->opcode != OP_MULTIPLY && term->opcode != OP_DIVIDE)
        return -1;
    if (!varying_axes(sum, term->operands[1]))
        return 0;
    return term->opcode == OP_MULTIPLY && !varying_axes(sum, term->operands[0]) ? 1 : -1;
}

static bool has_factor_to_pull(const Sum *sum, const Node *term, int depth)
{
    if (!varying_axes(sum, term))
        return true;
    if (depth > MAX_DEPTH || term->id < sum->first_backward)
        return false;
    if (term->opcode == OP_ADD || term->opcode == OP_NEGATE)
        return has_factor_to_pull(sum, term->operands[0], depth + 1) ||
               has_factor_to_pull(sum, term->operands[term->operand_count - 1], depth + 1);
    int varying = varying_factor(sum, term);
    return varying >= 0 && term->operands[!varying]->opcode != OP_CONSTANT;
}

static Node *sum_whole(const Sum *sum, Node *term)
{
    Builder *builder = sum->builder;
    unsigned varying = varying_axes(sum, term);
    const Size *repeats = size_constant(builder->module->sizes, 1);
    for (int d = 0; d < sum->whole->rank; d++)
        if ((sum->axes & ~varying) >> d & 1)
            repeats = size_multiply(repeats, sum->whole->extents[d]);
    Node *total = varying ? build_reduce(builder, COMBINE_SUM, term, varying) : term;
    return size_is(repeats, 1)
               ? total
               : build_multiply(builder, total, build_size(builder, term->element, repeats));
}

static Node *sum_by_terms(const Sum *sum, Node *term, int depth)
{
    if (!varying_axes(sum, term) || !has_factor_to_pull(sum, term, depth))
        return sum_whole(sum, term);
    int varying = varying_factor(sum, term);
    Node *operands[2] = {0};
    for (int i = 0; i < term->operand_count; i++)
        operands[i] = varying < 0 || varying == i ? sum_by_terms(sum, term->operands[i], depth + 1)
                                                  : term->operands[i];
    return build_like(sum->builder, term, operands);
}

Node *sum_cotangent(Builder *builder, Node *term, const Shape *whole, const Shape *shape,
                    int first_backward)
{
    Sum sum = {builder, whole, 0, first_backward};
    for (int d = 0; d < whole->rank; d++)
        if (!size_is(whole->extents[d], 1) && (!shape->rank || size_is(shape->extents[d], 1)))
            sum.axes |= 1U << d;
    Node *total = sum.axes ? sum_by_terms(&sum, term, 0) : term;
    return shape->rank ? total : build_reshape(builder, total, *shape);
}
