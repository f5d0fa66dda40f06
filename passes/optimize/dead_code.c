// Guarantees that every node leads to an assignment.
#include "passes/passes.h"
#include "passes/rewrite.h"

void remove_dead_code(Module *module)
{
    for (int kind = 0; kind < FUNCTION_KIND_COUNT; kind++)
        if (module->functions[kind])
            function_drop_dead_nodes(module->arena, module->functions[kind]);
}
