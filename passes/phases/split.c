// Cuts `run` into phases where the host must read a found size (ir/tensor/found.h).
//
// A size is found as early as it can be, so there are as few phases as possible. Everything else
// waits for the first phase that needs it, and so fuses with its readers. Guarantees that no phase
// uses a size before it is found, and that only the last writes outputs and state: a call that
// fails on the way has changed nothing.
#include "ir/tensor/found.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

typedef struct {
    Module *module;
    const Function *whole;
    const bool *fixed; // these are all by node id
    size_t *earliest;  // the first phase that could compute it
    Node **first_copy;
    Function **home; // of that copy
    Variable **kept;
} Splitter;

// A size follows only from those declared before it, but a scan's operand may come after it. So
// this goes on until nothing changes. Returns the last phase.
static size_t find_earliest_phases(const Splitter *splitter)
{
    const Module *module = splitter->module;
    Table phases = find_size_phases(module);
    size_t *earliest = splitter->earliest, last = 0;
    for (bool changed = true; changed;) {
        changed = false;
        FOR_EACH (node, splitter->whole->nodes) {
            size_t phase = phase_of_node(&phases, node);
            for (int i = 0; i < node->operand_count; i++)
                if (earliest[node->operands[i]->id] > phase)
                    phase = earliest[node->operands[i]->id];
            changed |= phase != earliest[node->id];
            earliest[node->id] = phase;
        }
        FOR_EACH (assignment, splitter->whole->assignments) {
            const Symbol *symbol = found_size_of(module, assignment.variable);
            size_t *known = symbol ? (size_t *)table_get_pointer(&phases, symbol) : NULL;
            if (known && (*known = earliest[assignment.value->id] + 1) > last)
                last = *known;
        }
    }
    return last;
}

// Bad data is reported before a length that follows from it is used.
static size_t phase_of_assignment(const Splitter *splitter, Assignment assignment, size_t last)
{
    return assignment.variable->fault || found_size_of(splitter->module, assignment.variable)
               ? splitter->earliest[assignment.value->id]
               : last;
}

// As a recurrence's last step is, whose others then need not be stored.
static bool is_one_slice(const Node *view)
{
    const Shape *whole = &view->operands[0]->shape;
    bool is_less = false;
    if (whole->rank != view->shape.rank || !view->operands[0]->operand_count)
        return false;
    for (int d = 0; d < whole->rank; d++) {
        if (view->shape.extents[d] != whole->extents[d] && !size_is(view->shape.extents[d], 1))
            return false;
        is_less |= view->shape.extents[d] != whole->extents[d];
    }
    return is_less;
}

// Other views cost nothing, and work on the weights alone is hoisted later.
static bool is_read_from_earlier(const Splitter *splitter, const Node *node)
{
    return splitter->first_copy[node->id] && node->operand_count &&
           (node->opcode != OP_VIEW || is_one_slice(node)) && node->opcode != OP_RESHAPE &&
           !splitter->fixed[node->id];
}

static Variable *kept_variable(const Splitter *splitter, const Node *node)
{
    Module *module = splitter->module;
    Variable **kept = &splitter->kept[node->id];
    if (*kept)
        return *kept;
    const char *layer = node->origin.layer ? node->origin.layer : "value";
    const char *name = arena_format(module->arena, "%s.kept", layer);
    for (int number = 2; module_find_variable(module, name); number++)
        name = arena_format(module->arena, "%s.kept%d", layer, number);
    *kept = module_add_variable(module, name, ROLE_KEPT, node->element, node->shape);
    build_assign(&(Builder){module, splitter->home[node->id], node->origin}, *kept,
                 splitter->first_copy[node->id]);
    return *kept;
}

// By node id.
static bool *find_needed(const Splitter *splitter, const Function *phase)
{
    Arena *arena = splitter->module->arena;
    bool *needed = NEW_ARRAY(arena, bool, splitter->whole->nodes.count);
    NodeList reached = {0};
    FOR_EACH (assignment, phase->assignments)
        LIST_PUSH(arena, reached, assignment.value);
    FOR_EACH (node, reached) {
        if (!needed[node->id] && !is_read_from_earlier(splitter, node))
            for (int i = 0; i < node->operand_count; i++)
                LIST_PUSH(arena, reached, node->operands[i]);
        needed[node->id] = true;
    }
    return needed;
}

// The phase has its assignments, which still refer to the nodes of the whole.
static void fill_phase(const Splitter *splitter, Function *phase)
{
    Module *module = splitter->module;
    const bool *needed = find_needed(splitter, phase);
    Node **copies = NEW_ARRAY(module->arena, Node *, splitter->whole->nodes.count);
    FOR_EACH (node, splitter->whole->nodes) {
        if (!needed[node->id])
            continue;
        if (is_read_from_earlier(splitter, node)) {
            copies[node->id] =
                build_load(&(Builder){module, phase, node->origin}, kept_variable(splitter, node));
            continue;
        }
        copies[node->id] = splitter->first_copy[node->id] =
            function_append(module, phase, node, node->operands);
        splitter->home[node->id] = phase;
    }
    FOR_EACH (node, phase->nodes)
        for (int i = 0; i < node->operand_count; i++)
            node->operands[i] = copies[node->operands[i]->id];
    FOR_EACH (assignment, phase->assignments)
        phase->assignments.items[assignment_index].value = copies[assignment.value->id];
}

void split_phases(Module *module)
{
    if (!module_finds_sizes(module) || module_phases(module).count > 1)
        return;
    Arena *arena = module->arena;
    const Function *whole = module_function(module, FUNCTION_RUN);
    size_t count = whole->nodes.count;
    Splitter splitter = {module,
                         whole,
                         find_fixed_values(module, whole),
                         NEW_ARRAY(arena, size_t, count),
                         NEW_ARRAY(arena, Node *, count),
                         NEW_ARRAY(arena, Function *, count),
                         NEW_ARRAY(arena, Variable *, count)};
    size_t last = find_earliest_phases(&splitter);
    for (size_t number = 0; number <= last; number++) {
        Function *phase = module_add_named_function(
            module, number == last ? whole->name : arena_format(arena, "phase%zu", number + 1),
            FUNCTION_RUN);
        FOR_EACH (assignment, whole->assignments)
            if (phase_of_assignment(&splitter, assignment, last) == number)
                LIST_PUSH(arena, phase->assignments, assignment);
        fill_phase(&splitter, phase);
    }
}
