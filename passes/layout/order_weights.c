// Moves the weights that inference does not read to the end of their arena, so that the runtime can
// cut a GPU's arena short once it has made the derived variables.
//
// Assumes that the arenas are planned. Gradients stay in the order of declaration.
#include "passes/passes.h"

enum { LEAST_BYTES = 1 << 20 }; // the runtime keeps fewer where they are

static Table find_read_variables(const Module *module)
{
    Table read = {.arena = module->arena};
    FOR_EACH (function, module->functions)
        if (function_is_inference(function->kind))
            FOR_EACH (node, function->nodes)
                if (node->variable)
                    table_put_pointer(&read, node->variable, node);
    return read;
}

static void order_arena(const Program *program, Role role, const Table *read)
{
    const Module *module = program->module;
    int64_t *bytes = NEW_ARRAY(module->arena, int64_t, module->variables.count);
    int64_t end = program->arena_bytes[role], unread_bytes = 0;
    FOR_EACH_REVERSED (variable, module->variables) {
        if (variable->role != role)
            continue;
        bytes[variable_index] = end - variable->offset;
        unread_bytes += table_get_pointer(read, variable) ? 0 : bytes[variable_index];
        end = variable->offset;
    }
    if (unread_bytes < LEAST_BYTES)
        return;
    int64_t next_read = 0, next_unread = program->arena_bytes[role] - unread_bytes;
    FOR_EACH (variable, module->variables) {
        if (variable->role != role)
            continue;
        int64_t *next = table_get_pointer(read, variable) ? &next_read : &next_unread;
        variable->offset = *next;
        *next += bytes[variable_index];
    }
}

void put_unread_weights_last(const Program *program)
{
    Table read = find_read_variables(program->module);
    order_arena(program, ROLE_PARAMETER, &read);
    order_arena(program, ROLE_CONSTANT, &read);
}
