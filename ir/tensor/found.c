#include "ir/tensor/found.h"

#include <string.h>

static bool is_found(const Symbol *symbol, const void *context)
{
    (void)context;
    return symbol->is_found;
}

bool size_is_found(const Size *size)
{
    return size_find_symbol(size, is_found, NULL);
}

bool module_finds_sizes(const Module *module)
{
    return module->symbols.count && LIST_LAST(module->symbols)->is_found;
}

const Symbol *found_size_of(const Module *module, const Variable *variable)
{
    if (variable->role == ROLE_RESULT)
        FOR_EACH (symbol, module->symbols)
            if (symbol->is_found && strcmp(symbol->name, variable->name) == 0)
                return symbol;
    return NULL;
}

// ---- Phases ----

bool function_is_early_phase(const Module *module, const Function *function)
{
    return function->kind == FUNCTION_RUN && module_finds_sizes(module) &&
           function != module_function(module, FUNCTION_RUN);
}

FunctionList module_phases(const Module *module)
{
    FunctionList phases = {0};
    FOR_EACH (function, module->functions)
        if (function_is_early_phase(module, function))
            LIST_PUSH(module->arena, phases, function);
    LIST_PUSH(module->arena, phases, module_function(module, FUNCTION_RUN));
    return phases;
}

static size_t later(size_t left, size_t right)
{
    return left > right ? left : right;
}

typedef struct {
    const Table *phases;
    size_t *latest;
} PhaseSearch;

static bool note_phase(const Symbol *symbol, const void *context)
{
    const PhaseSearch *search = context;
    const size_t *phase =
        symbol->is_found ? table_get_pointer(search->phases, symbol) : &(size_t){0};
    *search->latest = later(*search->latest, phase ? *phase : SIZE_MAX);
    return false;
}

size_t phase_of_size(const Table *phases, const Size *size)
{
    size_t latest = 0;
    size_find_symbol(size, note_phase, &(PhaseSearch){phases, &latest});
    return latest;
}

static size_t phase_of_sizes(const Table *phases, const Size *const *sizes, int count)
{
    size_t latest = 0;
    for (int i = 0; i < count; i++)
        latest = later(latest, phase_of_size(phases, sizes[i]));
    return latest;
}

size_t phase_of_node(const Table *phases, const Node *node)
{
    size_t latest = later(phase_of_sizes(phases, node->shape.extents, node->shape.rank),
                          phase_of_sizes(phases, node->summed.extents, node->summed.rank));
    for (size_t i = 0; i < COUNT_OF(node->maps); i++)
        latest = later(latest, phase_of_sizes(phases, node->maps[i].index, node->maps[i].rank));
    return node->index ? later(latest, phase_of_size(phases, node->index)) : latest;
}

Table find_size_phases(const Module *module)
{
    Table phases = {.arena = module->arena};
    FunctionList functions = module_phases(module);
    FOR_EACH (function, functions)
        FOR_EACH (assignment, function->assignments) {
            const Symbol *symbol = found_size_of(module, assignment.variable);
            if (symbol)
                table_put_pointer(
                    &phases, symbol,
                    arena_copy(module->arena, &(size_t){function_index + 1}, sizeof(size_t)));
        }
    return phases;
}

// ---- A module that was read from text ----

static const char *declaration_problem(const Module *module, const Table *phases)
{
    bool has_begun = false;
    FOR_EACH (symbol, module->symbols) {
        const Variable *result = module_find_variable(module, symbol->name);
        if (has_begun && !symbol->is_found)
            return "found sizes come after the others";
        has_begun = symbol->is_found;
        if (symbol->is_found && (!table_get_pointer(phases, symbol) || result->shape.rank ||
                                 result->element != ELEMENT_I64))
            return arena_format(module->arena,
                                "the found size %s needs an i64 result of that name to be assigned",
                                symbol->name);
    }
    FOR_EACH (variable, module->variables)
        for (int d = 0; d < variable->shape.rank; d++)
            if (variable->role != ROLE_OUTPUT && variable->role != ROLE_KEPT &&
                size_is_found(variable->shape.extents[d]))
                return "only outputs and kept variables have found sizes";
    return NULL;
}

static bool is_kept_before(FunctionList functions, size_t phase, const Variable *variable)
{
    for (size_t earlier = 0; earlier < phase; earlier++)
        if (function_assigned(functions.items[earlier], variable))
            return true;
    return false;
}

static const char *order_problem(const Module *module, const Table *phases)
{
    FunctionList functions = module_phases(module);
    FOR_EACH (function, functions) {
        FOR_EACH (node, function->nodes) {
            if (functions.count > 1 && phase_of_node(phases, node) > function_index)
                return "a phase uses a size before it is found";
            if (node->variable && node->variable->role == ROLE_KEPT &&
                !is_kept_before(functions, function_index, node->variable))
                return "a phase reads a kept variable that no earlier one assigns";
        }
        FOR_EACH (assignment, function->assignments)
            if (assignment.variable->role == ROLE_OUTPUT && function != LIST_LAST(functions))
                return "only the last phase assigns outputs";
    }
    return NULL;
}

// In a function that is still whole, each size must follow from those declared before it.
static const char *cycle_problem(const Module *module)
{
    const Function *run = module_function(module, FUNCTION_RUN);
    Table known = {.arena = module->arena};
    bool *seen = NEW_ARRAY(module->arena, bool, run->nodes.count);
    FOR_EACH (symbol, module->symbols) {
        Node *value = symbol->is_found
                          ? function_assigned(run, module_find_variable(module, symbol->name))
                          : NULL;
        NodeList reached = {&value, value != NULL, value != NULL};
        FOR_EACH (node, reached) {
            if (!seen[node->id] && phase_of_node(&known, node) == SIZE_MAX)
                return arena_format(module->arena, "the size %s depends on itself or a later one",
                                    symbol->name);
            for (int i = 0; i < node->operand_count && !seen[node->id]; i++)
                LIST_PUSH(module->arena, reached, node->operands[i]);
            seen[node->id] = true;
        }
        table_put_pointer(&known, symbol, NEW(module->arena, size_t));
    }
    return NULL;
}

const char *found_sizes_problem(const Module *module)
{
    bool applies = false;
    FOR_EACH (symbol, module->symbols)
        applies |= symbol->is_found;
    FOR_EACH (variable, module->variables)
        if (variable->role == ROLE_KEPT && !applies)
            return "kept variables are for a module with found sizes";
    if (!applies)
        return NULL;
    bool only_infers = module_function(module, FUNCTION_RUN) && !module->ensemble.members;
    FOR_EACH (function, module->functions)
        only_infers &= function->kind == FUNCTION_RUN || function->kind == FUNCTION_PREPARE;
    if (!only_infers)
        return "a module with found sizes has `run`, and neither trains, streams nor has members";
    Table phases = find_size_phases(module);
    const char *problem = declaration_problem(module, &phases);
    problem = problem ? problem : order_problem(module, &phases);
    return problem ? problem : cycle_problem(module);
}

// ---- Bounds ----

static const Size *most_of_atom(const Atom *atom)
{
    if (atom->kind == ATOM_SYMBOL) {
        const Symbol *symbol = atom->symbol;
        return !symbol->is_found ? symbol->value : symbol->most ? size_at_most(symbol->most) : NULL;
    }
    const Size *left = size_at_most(atom->left), *right = size_at_most(atom->right);
    if (atom->kind == ATOM_QUOTIENT)
        return left && !size_is_found(atom->right) ? size_divide(left, atom->right) : left;
    if (atom->kind == ATOM_MAXIMUM)
        return left && right ? size_maximum(left, right) : NULL;
    return left && right ? size_minimum(left, right) : left ? left : right;
}

static const Size *size_of(const Atom *atom)
{
    return atom->kind == ATOM_SYMBOL ? atom->symbol->value
                                     : size_of_atom(atom->kind, atom->left, atom->right);
}

const Size *size_at_most(const Size *size)
{
    if (!size_is_found(size))
        return size;
    const Size *sum = size_constant(size->pool, size->constant);
    for (const Term *term = size->terms; term < size->terms + size->term_count; term++) {
        const Size *product = size_constant(size->pool, term->coefficient);
        for (int f = 0; f < term->factor_count; f++) {
            const Size *factor = size_of(term->factors[f]);
            if (!size_is_nonnegative(factor))
                return NULL;
            if (size_is_found(factor))
                factor = term->coefficient > 0 ? most_of_atom(term->factors[f])
                                               : size_constant(size->pool, 0);
            if (!factor)
                return NULL;
            product = size_multiply(product, factor);
        }
        sum = size_add(sum, product);
    }
    return sum;
}

// ---- What the caller sees ----

static const char *length_name(const Module *view, const char *stem)
{
    const char *name = arena_format(view->arena, "%s_length", stem);
    FOR_EACH (symbol, view->symbols)
        if (strcmp(symbol->name, name) == 0)
            return length_name(view, arena_format(view->arena, "%s_found", stem));
    return name;
}

static const Size *length_for(Module *view, OutputLengthList *lengths, const Size *extent,
                              const char *stem)
{
    FOR_EACH (length, *lengths)
        if (length.extent == extent)
            return length.symbol->value;
    Symbol *symbol = symbol_create(view->sizes, length_name(view, stem), NULL);
    symbol->least = 0;
    symbol->role = COUNTS_ELEMENTS;
    LIST_PUSH(view->arena, view->symbols, symbol);
    LIST_PUSH(view->arena, *lengths, (OutputLength){symbol, extent, size_at_most(extent)});
    return symbol->value;
}

static void name_lengths(Module *view, OutputLengthList *lengths, Variable *output)
{
    int count = 0;
    for (int d = 0; d < output->shape.rank; d++)
        count += size_is_found(output->shape.extents[d]);
    for (int d = 0; d < output->shape.rank; d++)
        if (size_is_found(output->shape.extents[d]))
            output->shape.extents[d] = length_for(
                view, lengths, output->shape.extents[d],
                count > 1 ? arena_format(view->arena, "%s_%d", output->name, d) : output->name);
}

const Module *callers_view(const Module *module, OutputLengthList *lengths)
{
    *lengths = (OutputLengthList){0};
    if (!module_finds_sizes(module))
        return module;
    Module *view = module_clone(module);
    view->symbols = (SymbolList){0};
    view->requirements = (typeof(view->requirements)){0};
    FOR_EACH (symbol, module->symbols)
        if (!symbol->is_found)
            LIST_PUSH(view->arena, view->symbols, symbol);
    FOR_EACH (requirement, module->requirements)
        if (!size_is_found(requirement.left) && !size_is_found(requirement.right))
            LIST_PUSH(view->arena, view->requirements, requirement);
    FOR_EACH (function, module->functions)
        if (function_is_early_phase(module, function))
            module_remove_function(view, module_find_function(view, function->name));
    FOR_EACH (variable, view->variables)
        if (variable->role == ROLE_OUTPUT)
            name_lengths(view, lengths, variable);
    return view;
}
