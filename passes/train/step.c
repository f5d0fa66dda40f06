// Joins an ensemble's gradient and update into one function, so that a member can take its whole
// step while it is on chip, and its gradients never go to memory.
//
// Assumes that attention is still whole. Guarantees that the step assigns what the two would in
// turn, but for the gradients of the parameters.
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/train/copy.h"

void join_step(Module *module)
{
    const Function *halves[] = {module_function(module, FUNCTION_GRADIENT),
                                module_function(module, FUNCTION_UPDATE)};
    if (!module->ensemble.members || module->ensemble.has_axis || !halves[0] || !halves[1] ||
        module_function(module, FUNCTION_STEP))
        return;
    Builder builder = {.module = module, .function = module_add_function(module, FUNCTION_STEP)};
    Copier copier = copier_create(&builder, NULL);
    for (size_t i = 0; i < COUNT_OF(halves); i++) {
        copy_function(&copier, halves[i]);
        FOR_EACH (assignment, halves[i]->assignments) {
            Node *value = copy_of(&copier, assignment.value);
            copier_bind(&copier, assignment.variable->name, value);
            bool assigned_again = i == 0 && function_assigned(halves[1], assignment.variable);
            if (assignment.variable->role != ROLE_GRADIENT && !assigned_again)
                build_assign(&builder, assignment.variable, value);
        }
    }
    function_drop_dead_nodes(builder.function);
}
