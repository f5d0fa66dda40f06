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

// If the node is that operation with that constant, moves on to its other operand.
static bool step_past(Node **node, Opcode opcode, double constant)
{
    if ((*node)->opcode != opcode)
        return false;
    for (int side = opcode == OP_DIVIDE; side < 2; side++)
        if (is_constant((*node)->operands[side], constant)) {
            *node = (*node)->operands[!side];
            return true;
        }
    return false;
}

static Node *recognize(Builder *builder, const Node *old, Node *const *operands, void *context)
{
    (void)context;
    if (old->opcode != OP_ADD || old->element != ELEMENT_F32)
        return NULL;
    Node sum = *old, *x = &sum;
    sum.operands = (Node *[]){operands[0], operands[1]};
    bool is_doubled = step_past(&x, OP_ADD, 1);
    if (!(is_doubled || (step_past(&x, OP_ADD, 0.5) && step_past(&x, OP_MULTIPLY, 0.5))) ||
        x->opcode != OP_ERF)
        return NULL;
    x = x->operands[0];
    if (!step_past(&x, OP_MULTIPLY, M_SQRT1_2) && !step_past(&x, OP_DIVIDE, M_SQRT2))
        return NULL;
    Node *share = build_unary(builder, OP_NORMAL_CDF, x);
    return is_doubled ? build_add(builder, share, share) : share;
}

void recognize_normal_cdf(Module *module, const Target *target)
{
    FOR_EACH (function, module->functions)
        if (target->vector_bytes && function_has(function, OP_ERF))
            rewrite_function(module, function, recognize, NULL);
}
