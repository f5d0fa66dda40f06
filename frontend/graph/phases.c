// Which layers inference needs, and which a training step does.
#include "frontend/graph/graph.h"

size_t chosen_operand(const Layer *choice, Phase phase)
{
    return choice->operands.items[0]->in_phase[phase] != 0 ? 1 : 2;
}

static void add_lengths(Arena *arena, LayerList *pending, const Mask *mask)
{
    if (mask)
        LIST_PUSH(arena, *pending, (Layer *)mask->lengths);
}

static void add_sources(Arena *arena, LayerList *pending, const Layer *layer, Phase phase)
{
    if (layer->chooses_by_phase && phase != PHASE_EITHER) {
        LIST_PUSH(arena, *pending, layer->operands.items[chosen_operand(layer, phase)]);
        // The result may have the mask of the other branch.
        add_lengths(arena, pending, layer->type.mask);
        add_lengths(arena, pending, layer->fold ? layer->fold->mask : NULL);
        return;
    }
    FOR_EACH (operand, layer->operands)
        LIST_PUSH(arena, *pending, operand);
    if (layer->successor)
        LIST_PUSH(arena, *pending, layer->successor);
    if (layer->update && phase != PHASE_INFERENCE)
        LIST_PUSH(arena, *pending, layer->update);
}

bool *find_needed_in(const Graph *graph, LayerList roots, Phase phase)
{
    LayerList pending = {0};
    FOR_EACH (root, roots)
        LIST_PUSH(graph->arena, pending, root);
    // A training step also updates the statistics that only inference reads.
    const bool *in_either = phase == PHASE_TRAINING ? find_needed(graph, roots) : NULL;
    FOR_EACH (layer, graph->layers)
        if (in_either && in_either[layer->id] && layer->update)
            LIST_PUSH(graph->arena, pending, layer);

    bool *needed = NEW_ARRAY(graph->arena, bool, graph->layers.count);
    while (pending.count > 0) {
        const Layer *layer = pending.items[--pending.count];
        if (!needed[layer->id])
            add_sources(graph->arena, &pending, layer, phase);
        needed[layer->id] = true;
    }
    return needed;
}

bool *find_needed(const Graph *graph, LayerList roots)
{
    return find_needed_in(graph, roots, PHASE_EITHER);
}

void mark_training_only(const Graph *graph)
{
    LayerList results = graph_outputs(graph), measures = graph_measures(graph);
    FOR_EACH (measure, measures)
        LIST_PUSH(graph->arena, results, measure);
    const bool *in_either = find_needed(graph, results);
    const bool *infers = find_needed_in(graph, results, PHASE_INFERENCE);
    FOR_EACH (layer, graph->layers) {
        layer->is_training_only = in_either[layer->id] && !infers[layer->id];
        for (size_t i = 0; i < layer->requirements.count; i++)
            layer->requirements.items[i].training_only |= layer->is_training_only;
    }
}
