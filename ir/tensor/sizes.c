#include "ir/tensor/sizes.h"

static bool involves_zero(const Module *module, const Size *size)
{
    FOR_EACH (symbol, module->symbols)
        if (symbol->least == 0 && size_depends_on(size, symbol))
            return true;
    return false;
}

static void require_rows(Module *module, const Node *gather, FunctionKind kind)
{
    const Size *rows = gather->operands[0]->shape.extents[gather->axis];
    if (!involves_zero(module, rows))
        return;
    const Size *picks = shape_count(module->sizes, &gather->shape);
    const char *layer = gather->origin.layer ? gather->origin.layer : "a gather";
    module_require(module, (Requirement){rows, size_minimum(picks, size_constant(module->sizes, 1)),
                                         .message = arena_format(
                                             module->arena, "%s picks from an empty tensor", layer),
                                         .training_only = kind == FUNCTION_GRADIENT,
                                         .uses_targets = kind != FUNCTION_RUN});
}

void require_rows_to_gather(Module *module)
{
    static const FunctionKind kinds[] = {FUNCTION_RUN, FUNCTION_EVALUATE, FUNCTION_GRADIENT};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (module->functions[kinds[i]])
            FOR_EACH (node, module->functions[kinds[i]]->nodes)
                if (node->opcode == OP_GATHER)
                    require_rows(module, node, kinds[i]);
}
