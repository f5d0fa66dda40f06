// Whether it is settled what `train` trains, and whether that is anything.
#include "frontend/check/expander.h"

// By layer id: whether the loss has a gradient with respect to it.
static bool *find_reached(const Graph *graph)
{
    bool *reached = NEW_ARRAY(graph->arena, bool, graph->layers.count);
    LayerList pending = {0};
    LIST_PUSH(graph->arena, pending, graph->loss);
    FOR_EACH (layer, pending) {
        if (reached[layer->id] || layer->stops_gradient)
            continue;
        reached[layer->id] = true;
        FOR_EACH (operand, layer->operands)
            LIST_PUSH(graph->arena, pending, operand);
        if (layer->successor)
            LIST_PUSH(graph->arena, pending, layer->successor);
    }
    return reached;
}

void check_training(const Graph *graph, Span span, Diagnostics *diagnostics)
{
    if (!graph->loss)
        return;
    const bool *reached = find_reached(graph);
    bool has_gradient = false, is_settled = true;
    FOR_EACH (layer, graph->layers) {
        if (!reached[layer->id])
            continue;
        has_gradient |= layer->parameter && layer->parameter->role == ROLE_PARAMETER;
        has_gradient |= layer->port && layer->port->wants_gradient &&
                        !optimizer_is_full_batch(graph->optimizer.kind);
        if (layer->check_training)
            is_settled &= layer->check_training(layer, diagnostics);
    }
    if (is_settled && !has_gradient)
        report_error(diagnostics, span, "the loss reaches no parameter to train");
    else if (is_settled)
        check_full_batch(graph, span, diagnostics);
}
