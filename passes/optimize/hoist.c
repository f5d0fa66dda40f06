// Moves what inference computes from the weights alone, such as folded norms and packed matrices,
// into the prepare function. Guarantees that inference reads the results as derived variables.
#include "passes/passes.h"
#include "passes/rewrite.h"

typedef struct {
    Builder prepare;
    Table known;     // the nodes of `prepare`, so that the functions share them
    Table variables; // by such a node
    const bool *fixed, *needed;
    Node **moved; // by old node id
} Hoister;

static Variable *derived_variable(Hoister *hoister, Node *value)
{
    Module *module = hoister->prepare.module;
    Variable *variable = table_get_pointer(&hoister->variables, value);
    if (variable)
        return variable;
    const char *layer = value->origin.layer ? value->origin.layer : "value";
    const char *name = arena_format(module->arena, "%s.prepared", layer);
    for (int number = 2; module_find_variable(module, name); number++)
        name = arena_format(module->arena, "%s.prepared%d", layer, number);
    variable = module_add_variable(module, name, ROLE_DERIVED, value->element, value->shape);
    variable->layout = value->layout;
    build_assign(&hoister->prepare, variable, value);
    table_put_pointer(&hoister->variables, value, variable);
    return variable;
}

// Views cost nothing, and storing a broadcast would cost memory.
static bool takes_work(const Node *node)
{
    return node->operand_count && node->opcode != OP_VIEW && node->opcode != OP_RESHAPE;
}

// By node id: whether work that varies by call reads it, directly or through views.
static bool *find_frontier(Arena *arena, const Function *function, const bool *fixed)
{
    bool *needed = NEW_ARRAY(arena, bool, function->nodes.count);
    FOR_EACH (assignment, function->assignments)
        needed[assignment.value->id] = true;
    FOR_EACH_REVERSED (node, function->nodes)
        if (!fixed[node->id] || (needed[node->id] && !takes_work(node)))
            for (int i = 0; i < node->operand_count; i++)
                needed[node->operands[i]->id] = true;
    return needed;
}

static Node *hoist(Builder *builder, const Node *node, Node *const *operands, void *context)
{
    (void)operands;
    Hoister *hoister = context;
    if (!hoister->fixed[node->id])
        return NULL;
    Node **moved_operands = NEW_ARRAY(builder->module->arena, Node *, node->operand_count);
    for (int i = 0; i < node->operand_count; i++)
        moved_operands[i] = hoister->moved[node->operands[i]->id];
    hoister->prepare.origin = node->origin;
    Node *moved = hoister->moved[node->id] =
        build_shared(&hoister->prepare, &hoister->known, node, moved_operands);
    return hoister->needed[node->id] && takes_work(node)
               ? build_load(builder, derived_variable(hoister, moved))
               : NULL;
}

void hoist_weight_work(Module *module)
{
    Function *prepare = module_function(module, FUNCTION_PREPARE);
    Hoister hoister = {
        .prepare = {.module = module,
                    .function = prepare ? prepare : module_add_function(module, FUNCTION_PREPARE)},
        .known.arena = module->arena,
        .variables.arena = module->arena,
    };
    FOR_EACH (function, module->functions) {
        if (!function_is_inference(function->kind))
            continue;
        hoister.fixed = find_fixed_values(module, function);
        hoister.needed = find_frontier(module->arena, function, hoister.fixed);
        hoister.moved = NEW_ARRAY(module->arena, Node *, function->nodes.count);
        rewrite_function(module, function, hoist, &hoister);
    }
    function_drop_dead_nodes(hoister.prepare.function);
    if (!hoister.prepare.function->assignments.count)
        module_remove_function(module, hoister.prepare.function);
}
