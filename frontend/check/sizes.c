// Run-time sizes. Each input brings its own, and those that the model ties together are merged.
#include "frontend/graph/graph.h"
#include "ir/text/spelling.h"

#include <string.h>

static FreeSize *find_free_size(const Graph *graph, const Symbol *symbol)
{
    return symbol ? table_get_pointer(&graph->free_sizes_by_symbol, symbol) : NULL;
}

static int count_free(const Graph *graph, const char *axis)
{
    int count = 0;
    FOR_EACH (size, graph->free_sizes)
        count += !size->value && strcmp(size->axis, axis) == 0;
    return count;
}

static const char *name_of(const Graph *graph, const FreeSize *size, bool alone)
{
    const char *name =
        is_size_name(size->axis) ? size->axis : arena_format(graph->arena, "%s_size", size->axis);
    return alone || size->is_declared ? name
                                      : arena_format(graph->arena, "%s_%s", size->port->name, name);
}

static const Size *add_size(Graph *graph, FreeSize model)
{
    FreeSize *size = arena_copy(graph->arena, &model, sizeof model);
    size->symbol =
        symbol_create(graph->sizes, name_of(graph, size, !count_free(graph, size->axis)), NULL);
    size->symbol->role = strcmp(size->axis, "time") == 0 ? COUNTS_STEPS : COUNTS_ELEMENTS;
    LIST_PUSH(graph->arena, graph->free_sizes, size);
    table_put_pointer(&graph->free_sizes_by_symbol, size->symbol, size);
    return size->symbol->value;
}

const Size *graph_add_free_size(Graph *graph, const Port *port, const char *axis)
{
    return add_size(graph, (FreeSize){.axis = axis, .port = port, .span = port->span});
}

const Size *graph_declare_size(Graph *graph, const char *name, Span span)
{
    return add_size(graph, (FreeSize){.axis = name, .span = span, .is_declared = true});
}

void graph_use_size(Graph *graph, const Port *port, const Size *size, bool counts_steps)
{
    FreeSize *free_size = find_free_size(graph, size_as_symbol(size));
    if (!free_size)
        return;
    if (!free_size->port || port->role == ROLE_INPUT)
        free_size->port = free_size->is_declared ? port : free_size->port;
    if (counts_steps)
        free_size->symbol->role = COUNTS_STEPS;
}

bool graph_has_size(const Graph *graph, const Symbol *size, bool in_input)
{
    FOR_EACH (port, graph->ports) {
        const Shape *shape = &port->layer->type.shape;
        bool counts = port->role == ROLE_INPUT || (port->role == ROLE_TARGET && !in_input);
        for (int d = 0; counts && d < shape->rank; d++)
            if (shape->extents[d] == size->value)
                return true;
    }
    return false;
}

static const Size *fixed_value(const Symbol *symbol, void *graph)
{
    const FreeSize *size = find_free_size(graph, symbol);
    return size && size->value ? graph_resolve(graph, size->value) : NULL;
}

const Size *graph_resolve(const Graph *graph, const Size *size)
{
    return size && !size_is_constant(size) ? size_map(size, fixed_value, (void *)graph) : size;
}

// The free size that `size` is, if it may be fixed to `value`.
static FreeSize *fixable(const Graph *graph, const Size *size, const Size *value, bool for_training)
{
    FreeSize *free_size = find_free_size(graph, size_as_symbol(size));
    if (!free_size || size_depends_on(value, free_size->symbol))
        return NULL;
    bool is_targets = free_size->port && free_size->port->role == ROLE_TARGET;
    return !for_training || is_targets ? free_size : NULL;
}

Agreement graph_equate(Graph *graph, const Size *left, const Size *right, bool for_training)
{
    left = graph_resolve(graph, left);
    right = graph_resolve(graph, right);
    if (left == right)
        return SIZES_EQUAL;
    if (size_is_below(left, right) || size_is_below(right, left))
        return SIZES_UNEQUAL;

    FreeSize *first = fixable(graph, left, right, for_training);
    FreeSize *second = fixable(graph, right, left, for_training);
    // The size that was declared first stays.
    if (first && (!second || first->span.begin > second->span.begin))
        first->value = right;
    else if (second)
        second->value = left;
    return first || second ? SIZES_EQUAL : SIZES_UNDECIDED;
}

static void settle_layer(const Graph *graph, Layer *layer)
{
    Shape *shape = &layer->type.shape;
    for (int d = 0; d < shape->rank; d++)
        shape->extents[d] = graph_resolve(graph, shape->extents[d]);
    layer->flops = graph_resolve(graph, layer->flops);
    layer->formula = graph_resolve(graph, layer->formula);
    for (size_t i = 0; i < layer->requirements.count; i++) {
        Requirement *requirement = &layer->requirements.items[i];
        requirement->left = graph_resolve(graph, requirement->left);
        requirement->right = graph_resolve(graph, requirement->right);
    }
}

void graph_settle_sizes(Graph *graph)
{
    FOR_EACH (size, graph->free_sizes) {
        bool alone = count_free(graph, size->axis) == 1 && !size->value;
        size->symbol->name = name_of(graph, size, alone);
    }
    FOR_EACH (layer, graph->layers)
        settle_layer(graph, layer);
    FOR_EACH (port, graph->ports)
        port->end = graph_resolve(graph, port->end);
}

static bool depends_on_size(const Layer *layer, const Symbol *size)
{
    for (int d = 0; d < layer->type.shape.rank; d++)
        if (size_depends_on(layer->type.shape.extents[d], size))
            return true;
    return layer->formula && size_depends_on(layer->formula, size);
}

static void check_is_given(const Graph *graph, const Symbol *size, const bool *infers,
                           Diagnostics *diagnostics)
{
    if (graph_has_size(graph, size, true))
        return;
    bool is_targets = graph_has_size(graph, size, false);
    FOR_EACH (layer, graph->layers)
        if ((infers[layer->id] || !is_targets) && depends_on_size(layer, size)) {
            report_error(diagnostics, layer->site->span,
                         "a call could not tell '%s', since no input%s has an axis of that size",
                         size->name, is_targets ? "" : " or target");
            return;
        }
}

void check_sizes(const Graph *graph, Diagnostics *diagnostics)
{
    const bool *infers = find_needed_in(graph, graph_outputs(graph), PHASE_INFERENCE);
    check_is_given(graph, graph->batch, infers, diagnostics);
    Table names = {.arena = graph->arena};
    FOR_EACH (size, graph->free_sizes) {
        if (size->value)
            continue;
        check_is_given(graph, size->symbol, infers, diagnostics);
        if (table_get_string(&names, size->symbol->name))
            report_error(diagnostics, size->span, "two run-time sizes would be called '%s'",
                         size->symbol->name);
        table_put_string(&names, size->symbol->name, size);
    }
}
