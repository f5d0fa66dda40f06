// Run-time sizes. Each input brings its own, and those that the model ties together are merged.
#include "frontend/graph/graph.h"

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

static const char *qualified_name(const Graph *graph, const Port *port, const char *axis)
{
    return arena_format(graph->arena, "%s_%s", port->name, axis);
}

const Size *graph_add_free_size(Graph *graph, const Port *port, const char *axis)
{
    const char *name = count_free(graph, axis) ? qualified_name(graph, port, axis) : axis;
    FreeSize *size = NEW(graph->arena, FreeSize);
    *size = (FreeSize){symbol_create(graph->sizes, name, NULL), axis, port, NULL};
    size->symbol->role = strcmp(axis, "time") == 0 ? COUNTS_STEPS : COUNTS_ELEMENTS;
    LIST_PUSH(graph->arena, graph->free_sizes, size);
    table_put_pointer(&graph->free_sizes_by_symbol, size->symbol, size);
    return size->symbol->value;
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
    return !for_training || free_size->port->role == ROLE_TARGET ? free_size : NULL;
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
    if (first && (!second || first->port->span.begin > second->port->span.begin))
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
        size->symbol->name = alone ? size->axis : qualified_name(graph, size->port, size->axis);
    }
    FOR_EACH (layer, graph->layers)
        settle_layer(graph, layer);
    FOR_EACH (port, graph->ports)
        port->end = graph_resolve(graph, port->end);
}
