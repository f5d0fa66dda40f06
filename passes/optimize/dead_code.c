// Guarantees that every node leads to an assignment.
#include "passes/passes.h"
#include "passes/rewrite.h"

void remove_dead_code(Module *module)
{
    FOR_EACH (function, module->functions)
        function_drop_dead_nodes(function);
}
