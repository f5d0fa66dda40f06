// Works out which calls take data, and which sizes and tensors each of them takes.
#include "codegen/library/interface.h"

#include <string.h>

static bool is_fitted_to(const Interface *interface, const Variable *tensor)
{
    FOR_EACH (variable, interface->variables)
        if (is_fitted(variable) && variable->subject == tensor)
            return true;
    return false;
}

static bool is_named_entry(const Function *function)
{
    return function->kind == FUNCTION_RUN &&
           strcmp(function->name, function_name(FUNCTION_RUN)) != 0;
}

// Whether named entries use it, and no other function.
static bool is_only_for_named(const Module *module, const Variable *tensor)
{
    bool named = false;
    FOR_EACH (function, module->functions) {
        if (!function_uses(function, tensor))
            continue;
        if (!is_named_entry(function))
            return false;
        named = true;
    }
    return named;
}

static bool entry_takes(const Interface *interface, nnc_entry_kind kind, const Variable *tensor)
{
    if (kind >= NNC_ENTRY_COUNT)
        return function_uses(interface->entries[kind].function, tensor);
    if (kind == NNC_ENTRY_STREAM && interface->module->streaming.entry)
        return function_uses(module_streamed(interface->module), tensor);
    if (kind == NNC_ENTRY_FIT)
        return is_fitted_to(interface, tensor) || strcmp(tensor->name, TARGET_SPLIT) == 0;
    if (interface->entry_count > NNC_ENTRY_COUNT && is_only_for_named(interface->module, tensor))
        return false;
    if (kind == NNC_ENTRY_STREAM)
        return entry_takes(interface, NNC_ENTRY_RUN, tensor);
    if (tensor->role == ROLE_OUTPUT)
        return tensor->subject ? kind == NNC_ENTRY_GRADIENT || kind == NNC_ENTRY_TRAIN_STEP
                               : kind == NNC_ENTRY_RUN;
    return tensor->role == ROLE_INPUT || kind != NNC_ENTRY_RUN;
}

static bool shape_uses(const Shape *shape, const Symbol *symbol)
{
    for (int axis = 0; axis < shape->rank; axis++)
        if (size_depends_on(shape->extents[axis], symbol))
            return true;
    return false;
}

static bool map_uses(const IndexMap *map, const Symbol *symbol)
{
    for (int axis = 0; axis < map->rank; axis++)
        if (size_depends_on(map->index[axis], symbol))
            return true;
    return false;
}

// A function may use the length of an input without reading that.
static bool function_depends_on(const Function *function, const Symbol *symbol)
{
    FOR_EACH (node, function->nodes)
        if (shape_uses(&node->shape, symbol) || shape_uses(&node->summed, symbol) ||
            (node->index && size_depends_on(node->index, symbol)) ||
            map_uses(&node->maps[0], symbol) || map_uses(&node->maps[1], symbol))
            return true;
    return false;
}

// An entry is spared the sizes that belong only to tensors that it does not take.
static bool entry_needs(const Interface *interface, nnc_entry_kind kind, const Symbol *symbol)
{
    const Function *function = kind == NNC_ENTRY_RUN
                                   ? module_function(interface->module, FUNCTION_RUN)
                               : kind == NNC_ENTRY_STREAM ? module_streamed(interface->module)
                                                          : interface->entries[kind].function;
    if (function && function_depends_on(function, symbol))
        return true;
    bool elsewhere = false;
    FOR_EACH (tensor, interface->tensors) {
        if (!shape_uses(&tensor->shape, symbol))
            continue;
        if (entry_takes(interface, kind, tensor))
            return true;
        elsewhere = true;
    }
    return !elsewhere && kind != NNC_ENTRY_FIT && kind < NNC_ENTRY_COUNT;
}

static void add_entry(Interface *interface, nnc_entry_kind kind, const char *name)
{
    static const Role order[] = {ROLE_INPUT, ROLE_TARGET, ROLE_OUTPUT};
    Entry *entry = &interface->entries[kind];
    entry->name = name;
    FOR_EACH (symbol, interface->sizes)
        if (entry_needs(interface, kind, symbol))
            LIST_PUSH(interface->arena, entry->sizes, (int)symbol_index);
    for (size_t i = 0; i < COUNT_OF(order); i++)
        FOR_EACH (tensor, interface->tensors)
            if (tensor->role == order[i] && entry_takes(interface, kind, tensor))
                LIST_PUSH(interface->arena, entry->tensors, (int)tensor_index);
}

bool entry_determines(const Interface *interface, const Entry *entry, const Size *size)
{
    size_t taken = 0;
    FOR_EACH (symbol, interface->sizes)
        if (taken < entry->sizes.count && entry->sizes.items[taken] == (int)symbol_index)
            taken++;
        else if (size_depends_on(size, symbol))
            return false;
    return true;
}

void add_entries(Interface *interface, const Program *program)
{
    Arena *arena = interface->arena;
    FunctionList functions = interface->module->functions;
    interface->entries = NEW_ARRAY(arena, Entry, NNC_ENTRY_COUNT + functions.count);
    interface->entry_count = NNC_ENTRY_COUNT;
    FOR_EACH (function, functions) {
        if (!is_named_entry(function))
            continue;
        interface->entries[interface->entry_count].function = function;
        add_entry(interface, interface->entry_count++,
                  arena_format(arena, "%s_run", function->name));
    }
    if (program_plan(program, FUNCTION_RUN))
        add_entry(interface, NNC_ENTRY_RUN, "run");
    if (program_plan(program, FUNCTION_STREAM))
        add_entry(interface, NNC_ENTRY_STREAM, "stream");
    if (program_plan(program, FUNCTION_EVALUATE))
        add_entry(interface, NNC_ENTRY_EVALUATE, "evaluate");
    if (program_plan(program, FUNCTION_GRADIENT))
        add_entry(interface, NNC_ENTRY_GRADIENT, "gradient");
    if (program_plan(program, FUNCTION_STEP) ||
        (program_plan(program, FUNCTION_GRADIENT) && program_plan(program, FUNCTION_UPDATE)))
        add_entry(interface, NNC_ENTRY_TRAIN_STEP, "train_step");
    FOR_EACH (variable, interface->variables)
        if (is_fitted(variable) && !interface->entries[NNC_ENTRY_FIT].name)
            add_entry(interface, NNC_ENTRY_FIT, "fit");
}
