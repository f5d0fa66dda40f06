#include "ir/tensor/module.h"

#include "ir/tensor/found.h"

#include <assert.h>
#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    Opcode opcode;
    double identity;
} combiners[COMBINER_COUNT] = {
    [COMBINE_SUM] = {"sum", OP_ADD, 0},
    [COMBINE_PRODUCT] = {"product", OP_MULTIPLY, 1},
    [COMBINE_MINIMUM] = {"minimum", OP_MINIMUM, INFINITY},
    [COMBINE_MAXIMUM] = {"maximum", OP_MAXIMUM, -INFINITY},
};

const char *combiner_name(Combiner combiner)
{
    return combiners[combiner].name;
}

Opcode combiner_opcode(Combiner combiner)
{
    return combiners[combiner].opcode;
}

Number combiner_identity(Combiner combiner, Element element)
{
    double identity = combiners[combiner].identity;
    return number_from(element, element == ELEMENT_BOOL ? identity > 0 : identity);
}

Node *with_purpose(Node *node, const char *purpose)
{
    if (!node->purpose)
        node->purpose = purpose;
    return node;
}

const char *node_label(Arena *arena, const Node *node)
{
    const char *layer = node->origin.layer;
    return layer && node->purpose && *node->purpose
               ? arena_format(arena, "%s.%s", layer, node->purpose)
               : layer;
}

const char *variable_short_name(const Variable *variable)
{
    const char *dot = strrchr(variable->name, '.');
    return dot ? dot + 1 : variable->name;
}

const char *role_name(Role role)
{
    static const char *const names[ROLE_COUNT] = {
        [ROLE_INPUT] = "input",         [ROLE_TARGET] = "target",
        [ROLE_OUTPUT] = "output",       [ROLE_PARAMETER] = "parameter",
        [ROLE_STATISTIC] = "statistic", [ROLE_GRADIENT] = "gradient",
        [ROLE_STATE] = "state",         [ROLE_RESULT] = "result",
        [ROLE_DERIVED] = "derived",     [ROLE_STREAM] = "stream",
        [ROLE_KEPT] = "kept",           [ROLE_CONSTANT] = "constant",
    };
    return names[role];
}

bool role_is_callers(Role role)
{
    return role == ROLE_INPUT || role == ROLE_TARGET || role == ROLE_OUTPUT;
}

bool role_is_read_only(Role role)
{
    return role == ROLE_INPUT || role == ROLE_TARGET || role == ROLE_CONSTANT;
}

const char *function_name(FunctionKind kind)
{
    static const char *const names[FUNCTION_KIND_COUNT] = {
        [FUNCTION_PREPARE] = "prepare",
        [FUNCTION_RUN] = "run",
        [FUNCTION_STREAM] = "stream",
        [FUNCTION_STREAM_START] = "stream_start",
        [FUNCTION_STREAM_STEP] = "stream_step",
        [FUNCTION_EVALUATE] = "evaluate",
        [FUNCTION_GRADIENT] = "gradient",
        [FUNCTION_UPDATE] = "update",
        [FUNCTION_STEP] = "step",
    };
    return names[kind];
}

bool function_streams(FunctionKind kind)
{
    return kind == FUNCTION_STREAM || kind == FUNCTION_STREAM_START || kind == FUNCTION_STREAM_STEP;
}

const Variable *module_lengths(const Module *module, const Symbol *time)
{
    FOR_EACH (variable, module->variables)
        if (variable->role == ROLE_INPUT && variable->end && size_depends_on(variable->end, time))
            return variable;
    return NULL;
}

bool function_is_inference(FunctionKind kind)
{
    return kind == FUNCTION_RUN || function_streams(kind) || kind == FUNCTION_EVALUATE;
}

Module *module_create(Arena *arena, SizePool *sizes, const char *name, Element real)
{
    Module *module = NEW(arena, Module);
    *module = (Module){.arena = arena, .sizes = sizes, .name = name, .real = real};
    module->variables_by_name.arena = arena;
    module->spare_nodes = NEW(arena, NodeList);
    return module;
}

Variable *module_add_variable(Module *module, const char *name, Role role, Element element,
                              Shape shape)
{
    assert(!module_find_variable(module, name));
    Variable *variable = NEW(module->arena, Variable);
    *variable = (Variable){
        .name = name, .role = role, .element = element, .shape = shape, .feature_axis = -1};
    LIST_PUSH(module->arena, module->variables, variable);
    table_put_string(&module->variables_by_name, name, variable);
    return variable;
}

Variable *module_find_variable(const Module *module, const char *name)
{
    return table_get_string(&module->variables_by_name, name);
}

const Symbol *module_batch(const Module *module)
{
    FOR_EACH (symbol, module->symbols)
        if (symbol->role == COUNTS_SAMPLES && !module->mixes_samples && !module_finds_sizes(module))
            return symbol;
    return NULL;
}

Function *module_find_function(const Module *module, const char *name)
{
    FOR_EACH (function, module->functions)
        if (strcmp(function->name, name) == 0)
            return function;
    return NULL;
}

Function *module_streamed(const Module *module)
{
    const char *entry = module->streaming.entry;
    return module_find_function(module, entry ? entry : function_name(FUNCTION_RUN));
}

Function *module_function(const Module *module, FunctionKind kind)
{
    return module_find_function(module, function_name(kind));
}

Function *module_add_named_function(Module *module, const char *name, FunctionKind kind)
{
    Function *added = NEW(module->arena, Function);
    *added = (Function){.name = name, .kind = kind};
    FOR_EACH (function, module->functions)
        if (strcmp(function->name, name) == 0) {
            assert(function->kind == kind);
            return module->functions.items[function_index] = added;
        }
    LIST_PUSH(module->arena, module->functions, added);
    Function **place = &LIST_LAST(module->functions);
    for (; place > module->functions.items && place[-1]->kind > kind; place--)
        *place = place[-1];
    return *place = added;
}

Function *module_add_function(Module *module, FunctionKind kind)
{
    return module_add_named_function(module, function_name(kind), kind);
}

void module_remove_function(Module *module, const Function *removed)
{
    size_t kept = 0;
    FOR_EACH (function, module->functions)
        if (function != removed)
            module->functions.items[kept++] = function;
    module->functions.count = kept;
}

const OptimizerGroup *module_group_of(const Module *module, const Function *gradient,
                                      const Variable *parameter)
{
    FOR_EACH (group, module->groups)
        if (strcmp(group.function, gradient->name) == 0)
            FOR_EACH (name, group.only)
                if (strcmp(name, parameter->name) == 0)
                    return &module->groups.items[group_index];
    return NULL;
}

void module_require(Module *module, Requirement requirement)
{
    const Size *excess = size_subtract(requirement.left, requirement.right);
    if (requirement.exact ? size_is(excess, 0) : size_is_nonnegative(excess))
        return;
    FOR_EACH (known, module->requirements)
        if (size_subtract(known.left, known.right) == excess && known.exact >= requirement.exact &&
            known.training_only <= requirement.training_only &&
            known.uses_targets <= requirement.uses_targets)
            return;
    LIST_PUSH(module->arena, module->requirements, requirement);
}

Node *function_append(Module *module, Function *function, const Node *model, Node *const *operands)
{
    Arena *arena = module->arena;
    NodeList *spare = module->spare_nodes;
    Node *node = spare->count ? spare->items[--spare->count] : NEW(arena, Node);
    *node = *model;
    node->operands = arena_copy(arena, operands, (size_t)node->operand_count * sizeof(Node *));
    node->id = (int)function->nodes.count;
    LIST_PUSH(arena, function->nodes, node);
    return node;
}

void function_drop_dead_nodes(Function *function)
{
    Arena *arena = arena_create();
    bool *live = NEW_ARRAY(arena, bool, function->nodes.count);
    NodeList reached = {0};
    FOR_EACH (assignment, function->assignments)
        LIST_PUSH(arena, reached, assignment.value);
    FOR_EACH (node, reached) {
        for (int i = 0; i < node->operand_count && !live[node->id]; i++)
            LIST_PUSH(arena, reached, node->operands[i]);
        live[node->id] = true;
    }
    size_t kept = 0;
    FOR_EACH (node, function->nodes)
        if (live[node_index]) {
            node->id = (int)kept;
            function->nodes.items[kept++] = node;
        }
    function->nodes.count = kept;
    arena_destroy(arena);
}

static Variable *counterpart(const Module *module, const Variable *variable)
{
    return variable ? module_find_variable(module, variable->name) : NULL;
}

Function *function_clone(Module *module, const Function *original)
{
    Function *function = NEW(module->arena, Function);
    *function = (Function){.name = original->name, .kind = original->kind};
    Node **copies = NEW_ARRAY(module->arena, Node *, original->nodes.count);
    FOR_EACH (node, original->nodes)
        copies[node->id] = function_append(module, function, node, node->operands);
    FOR_EACH (node, function->nodes) {
        node->variable = counterpart(module, node->variable);
        for (int i = 0; i < node->operand_count; i++)
            node->operands[i] = copies[node->operands[i]->id];
    }
    FOR_EACH (assignment, original->assignments) {
        assignment.variable = counterpart(module, assignment.variable);
        assignment.value = copies[assignment.value->id];
        LIST_PUSH(module->arena, function->assignments, assignment);
    }
    return function;
}

Module *module_clone(const Module *module)
{
    Module *clone = arena_copy(module->arena, module, sizeof *module);
    // With no room to spare, a list moves before it grows, and leaves the original's alone.
    clone->symbols.capacity = clone->symbols.count;
    clone->requirements.capacity = clone->requirements.count;
    clone->functions = (FunctionList){0};
    clone->variables = (VariableList){0};
    clone->variables_by_name = (Table){.arena = module->arena};
    FOR_EACH (original, module->variables)
        *module_add_variable(clone, original->name, original->role, original->element,
                             original->shape) = *original;
    FOR_EACH (variable, clone->variables) {
        variable->subject = counterpart(clone, variable->subject);
        variable->whole = counterpart(clone, variable->whole);
    }
    FOR_EACH (function, module->functions)
        LIST_PUSH(module->arena, clone->functions, function_clone(clone, function));
    return clone;
}

Node *function_assigned(const Function *function, const Variable *variable)
{
    FOR_EACH (assignment, function->assignments)
        if (assignment.variable == variable)
            return assignment.value;
    return NULL;
}

bool function_uses(const Function *function, const Variable *variable)
{
    FOR_EACH (node, function->nodes)
        if (node->variable == variable)
            return true;
    return function_assigned(function, variable) != NULL;
}

bool function_has(const Function *function, Opcode opcode)
{
    FOR_EACH (node, function->nodes)
        if (node->opcode == opcode)
            return true;
    return false;
}
