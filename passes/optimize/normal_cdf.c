// Finds GELU's (1 + erf(x / √2)) / 2 in f32, for the CPU. The sum hides erf's last digits near 0,
// so the whole takes a third less work than erf alone.
//
// Assumes that gradients have been taken.
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <math.h>

static bool is_constant(const Node *node, double value)
{
    return node->opcode == OP_CONSTANT && (float)node->number.real == (float)value;
}

// The other operand, if the node is that operation with that constant; or NULL.
static Node *beside(const Node *node, Opcode opcode, double constant)
{
    if (!node || node->opcode != opcode)
        return NULL;
    if (is_constant(node->operands[1], constant))
        return node->operands[0];
    return opcode != OP_DIVIDE && is_constant(node->operands[0], constant) ? node->operands[1]
                                                                           : NULL;
}

static Node *recognize(Builder *builder, const Node *old, Node *const *operands, void *context)
{
    (void)context;
    if (old->opcode != OP_ADD || old->element != ELEMENT_F32)
        return NULL;
    Node sum = *old;
    sum.operands = (Node *[]){operands[0], operands[1]};
    const Node *doubled = beside(&sum, OP_ADD, 1);
    const Node *erf = doubled ? doubled : beside(beside(&sum, OP_ADD, 0.5), OP_MULTIPLY, 0.5);
    if (!erf || erf->opcode != OP_ERF)
        return NULL;
    Node *x = beside(erf->operands[0], OP_MULTIPLY, M_SQRT1_2);
    if (!x)
        x = beside(erf->operands[0], OP_DIVIDE, M_SQRT2);
    if (!x)
        return NULL;
    Node *share = build_unary(builder, OP_NORMAL_CDF, x);
    return doubled ? build_add(builder, share, share) : share;
}

void recognize_normal_cdf(Module *module, const Target *target)
{
    FOR_EACH (function, module->functions)
        if (target->vector_bytes && function_has(function, OP_ERF))
            rewrite_function(module, function, recognize, NULL);
}
