// Writes out the attention that the target has no kernel for: all of it under -O0, heads too large
// for the chip, and any within a recurrence. Guarantees that the target takes what is left.
#include "ir/tensor/recurrence.h"
#include "ir/tensor/written_out.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

typedef struct {
    const Module *module;
    const Target *target;
    Recurrences recurrences;
} Expander;

static bool has_kernel(const Expander *expander, const Node *attend)
{
    const Size *depth = extent_from_end(attend->operands[ATTEND_KEYS], DEPTH_AXIS);
    const Size *value_depth = extent_from_end(attend->operands[ATTEND_VALUES], DEPTH_AXIS);
    return size_lower_bound(depth) > 0 && size_lower_bound(value_depth) > 0 &&
           size_is_constant(depth) && size_is_constant(value_depth) &&
           attend->element == expander->module->real &&
           !expander->recurrences.recurrence_of[attend->id] &&
           expander->target->takes_attention(expander->target, attend->element, depth->constant,
                                             value_depth->constant);
}

static Node *expand(Builder *builder, const Node *node, Node *const *operands, void *expander)
{
    if (node->opcode != OP_ATTEND || has_kernel(expander, node))
        return NULL;
    return write_out_attention(builder, build_like(builder, node, operands));
}

void expand_attention(Module *module, const Target *target)
{
    FOR_EACH (function, module->functions) {
        if (!function_has(function, OP_ATTEND))
            continue;
        Expander expander = {module, target, find_recurrences(module->arena, module, function)};
        rewrite_function(module, function, expand, &expander);
    }
}
