#include "passes/rewrite.h"

#include "ir/tensor/words.h"

void rewrite_function(Module *module, Function *function, Rule *rule, void *context)
{
    if (!function)
        return;
    NodeList old = function->nodes;
    function->nodes = (NodeList){0};
    Builder builder = {.module = module, .function = function};
    Arena *scratch = arena_create();
    Node **replacements = NEW_ARRAY(scratch, Node *, old.count);
    FOR_EACH (node, old) {
        Node **operands = NEW_ARRAY(scratch, Node *, node->operand_count);
        for (int i = 0; i < (node->opcode == OP_SCAN ? 1 : node->operand_count); i++)
            operands[i] = replacements[node->operands[i]->id];
        builder.origin = node->origin;
        int first_new = (int)function->nodes.count;
        Node *replacement = rule(&builder, node, operands, context);
        if (replacement && replacement->id >= first_new && !replacement->name) {
            replacement->purpose = node->purpose;
            replacement->name = node->name;
        }
        replacements[node->id] = replacement ? replacement : build_like(&builder, node, operands);
    }
    FOR_EACH (node, old)
        if (node->opcode == OP_SCAN && !replacements[node->id]->operands[1])
            scan_set_next(replacements[node->id], replacements[node->operands[1]->id]);
    for (size_t i = 0; i < function->assignments.count; i++) {
        Node **value = &function->assignments.items[i].value;
        *value = replacements[(*value)->id];
    }
    function_drop_dead_nodes(function);
    FOR_EACH (node, old)
        LIST_PUSH(module->arena, *module->spare_nodes, node);
    arena_destroy(scratch);
}

int64_t count_elements(const Module *module, Role role)
{
    int64_t count = 0;
    FOR_EACH (variable, module->variables)
        if (variable->role == role)
            count += shape_count(module->sizes, &variable->shape)->constant;
    return count;
}

int *count_uses(Arena *arena, const Function *function)
{
    int *uses = NEW_ARRAY(arena, int, function->nodes.count);
    FOR_EACH (node, function->nodes)
        for (int i = 0; i < node->operand_count; i++)
            uses[node->operands[i]->id]++;
    FOR_EACH (assignment, function->assignments)
        uses[assignment.value->id]++;
    return uses;
}

static bool is_run_time_size(const Symbol *symbol, const void *context)
{
    (void)context;
    return symbol->position < 0;
}

static bool uses_run_time_size(const Size *size)
{
    return size_find_symbol(size, is_run_time_size, NULL);
}

static bool varies_by_call(const Module *module, const Node *node)
{
    if (node->opcode == OP_LOAD) {
        Role role = node->variable->role;
        return role != ROLE_PARAMETER && role != ROLE_STATISTIC && role != ROLE_CONSTANT;
    }
    for (size_t i = 0; i < COUNT_OF(node->maps); i++)
        for (int d = 0; d < node->maps[i].rank; d++)
            if (uses_run_time_size(node->maps[i].index[d]))
                return true;
    return node->opcode == OP_SCAN || (node->index && uses_run_time_size(node->index)) ||
           !size_is_constant(shape_count(module->sizes, &node->shape)) ||
           !size_is_constant(shape_count(module->sizes, &node->summed));
}

bool *find_fixed_values(const Module *module, const Function *function)
{
    bool *fixed = NEW_ARRAY(module->arena, bool, function->nodes.count);
    FOR_EACH (node, function->nodes) {
        fixed[node->id] = !varies_by_call(module, node) && !unpacks_in_kernel(node);
        for (int i = 0; i < node->operand_count; i++)
            fixed[node->id] &= fixed[node->operands[i]->id];
    }
    return fixed;
}
