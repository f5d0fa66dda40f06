#include "ir/tensor/sizes.h"

#include "ir/tensor/attention.h"
#include "ir/tensor/found.h"
#include "ir/tensor/samples.h"

// No proof rests on a role or an expectation, so they may be set after a symbol is in use.
void set_size_role(const Symbol *size, SizeRole role)
{
    ((Symbol *)size)->role = role;
}

void set_expectation(const Symbol *size, Expectation expected)
{
    ((Symbol *)size)->expected = expected;
}

// ---- Roles ----

// The size along that axis of one of the caller's inputs, if it has no role yet.
static const Symbol *open_size(const Variable *variable, int axis)
{
    if (variable->role != ROLE_INPUT || axis >= variable->shape.rank)
        return NULL;
    const Symbol *size = size_as_symbol(variable->shape.extents[axis]);
    return size && size->role == COUNTS_UNKNOWN ? size : NULL;
}

// Finding a length takes scans of integers, which only count and search.
static bool is_recurrence(const Module *module, const Node *node)
{
    return node->opcode == OP_SCAN &&
           (element_is_float(node->element) || !module_finds_sizes(module));
}

static bool is_stepped(const Module *module, const Symbol *size)
{
    FOR_EACH (function, module->functions)
        FOR_EACH (node, function->nodes) {
            if (is_recurrence(module, node) &&
                size_depends_on(node->shape.extents[node->axis], size))
                return true;
            if (node->opcode == OP_ATTEND &&
                size_depends_on(extent_from_end(node->operands[ATTEND_KEYS], ROW_AXIS), size))
                return true;
        }
    return false;
}

static bool keeps_apart(const Module *module, const Symbol *size)
{
    const Function *run = module_function(module, FUNCTION_RUN);
    return run && !find_mixing_node(module->arena, run, function_outputs(module->arena, run), size);
}

// Samples lie along an input's first axis, or along its second if time comes first. After an axis
// of one sample there are no others.
static SymbolList list_candidate_batches(const Module *module)
{
    SymbolList candidates = {0};
    for (int axis = 0; axis < 2; axis++)
        FOR_EACH (variable, module->variables) {
            const Symbol *size = open_size(variable, axis);
            if (size && !size_is(variable->shape.extents[0], 1))
                size_collect_symbols(size->value, &candidates);
        }
    return candidates;
}

// A size along which nothing is combined, or failing that one along which nothing steps.
static const Symbol *find_batch(const Module *module)
{
    FOR_EACH (size, module->symbols)
        if (size->role == COUNTS_SAMPLES)
            return size;
    SymbolList candidates = list_candidate_batches(module);
    FOR_EACH (size, candidates)
        if (!is_stepped(module, size) && keeps_apart(module, size))
            return size;
    FOR_EACH (size, candidates)
        if (!is_stepped(module, size))
            return size;
    return NULL;
}

// Whether a sample of some input varies along this size alone, as an image does not.
static bool is_only_free_axis(const Module *module, const Symbol *size)
{
    FOR_EACH (variable, module->variables) {
        int free_axes = 0;
        bool has_size = false;
        for (int axis = 0; axis < variable->shape.rank; axis++) {
            const Size *extent = variable->shape.extents[axis];
            const Symbol *own = size_as_symbol(extent);
            free_axes += !size_is_constant(extent) && !(own && own->role == COUNTS_SAMPLES);
            has_size |= own == size;
        }
        if (variable->role == ROLE_INPUT && has_size && free_axes == 1)
            return true;
    }
    return false;
}

void infer_size_roles(Module *module)
{
    const Symbol *batch = find_batch(module);
    if (batch)
        set_size_role(batch, COUNTS_SAMPLES);
    FOR_EACH (size, module->symbols)
        if (size->role == COUNTS_UNKNOWN)
            set_size_role(size, is_stepped(module, size) || is_only_free_axis(module, size)
                                    ? COUNTS_STEPS
                                    : COUNTS_ELEMENTS);
}

FunctionKind function_scheduled_as(const Module *module, FunctionKind kind)
{
    return kind == FUNCTION_STREAM && module_function(module, FUNCTION_STREAM_STEP) ? FUNCTION_RUN
                                                                                    : kind;
}

// ---- Sizes that may be 0 ----

static bool involves_zero(const Module *module, const Size *size)
{
    FOR_EACH (symbol, module->symbols)
        if (symbol->least == 0 && size_depends_on(size, symbol))
            return true;
    return false;
}

static void require_rows(Module *module, const Node *gather, FunctionKind kind)
{
    const Size *rows = gather->operands[0]->shape.extents[gather->axis];
    if (!involves_zero(module, rows))
        return;
    const Size *picks = shape_count(module->sizes, &gather->shape);
    const char *layer = gather->origin.layer ? gather->origin.layer : "a gather";
    module_require(module, (Requirement){rows, size_minimum(picks, size_constant(module->sizes, 1)),
                                         .message = arena_format(
                                             module->arena, "%s picks from an empty tensor", layer),
                                         .training_only = kind == FUNCTION_GRADIENT,
                                         .uses_targets = kind != FUNCTION_RUN});
}

void require_rows_to_gather(Module *module)
{
    FOR_EACH (function, module->functions) {
        FunctionKind kind = function->kind;
        if (kind == FUNCTION_RUN || kind == FUNCTION_EVALUATE || kind == FUNCTION_GRADIENT)
            FOR_EACH (node, function->nodes)
                if (node->opcode == OP_GATHER)
                    require_rows(module, node, kind);
    }
}
