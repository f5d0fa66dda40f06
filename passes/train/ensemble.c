// Turns one net into an ensemble.
//
// Assumes functions written for one member. Guarantees that every variable but the constants and
// the shared data has the member axis first, as has every value that depends on one of them, and
// that no node mixes members.
#include "passes/passes.h"
#include "passes/train/copy.h"

#include <string.h>

static const void *repeat_data(Module *module, const Variable *variable)
{
    size_t bytes = (size_t)shape_count(module->sizes, &variable->shape)->constant *
                   (size_t)element_bytes(variable->element);
    char *data = arena_allocate(module->arena, (size_t)module->ensemble.members, bytes);
    for (int64_t member = 0; member < module->ensemble.members; member++)
        memcpy(data + (size_t)member * bytes, variable->data, bytes);
    return data;
}

static void map_function(Module *module, const Function *single, const Size *members)
{
    Builder builder = {.module = module,
                       .function = module_add_named_function(module, single->name, single->kind)};
    Copier copier = copier_create(&builder, members);
    copy_function(&copier, single);
    FOR_EACH (assignment, single->assignments) {
        builder.origin = assignment.value->origin;
        assignment.value = copy_of(&copier, assignment.value);
        LIST_PUSH(module->arena, builder.function->assignments, assignment);
    }
}

void add_member_axis(Module *module)
{
    if (!module->ensemble.members || module->ensemble.has_axis)
        return;
    const Size *members = size_constant(module->sizes, module->ensemble.members);
    FOR_EACH (variable, module->variables) {
        if (variable->shared || variable->role == ROLE_CONSTANT)
            continue;
        if (variable->data)
            variable->data = repeat_data(module, variable);
        variable->layout = layout_with_first_axis(variable->layout, variable->shape.rank);
        variable->shape = shape_with_first_axis(members, &variable->shape);
        variable->feature_axis += variable->feature_axis >= 0;
    }
    FOR_EACH (function, module->functions)
        map_function(module, function, members);
    module->ensemble.has_axis = true;
}
