// The model's layers as data, for `nnc explore`.
#include "frontend/graph/graph.h"

static LayerSummary *summarize_site(const Graph *graph, const Site *site)
{
    Arena *arena = graph->arena;
    const Type *type = &site->last->type;
    LayerSummary *summary = NEW(arena, LayerSummary);
    *summary = (LayerSummary){
        site_name(arena, site),
        site->inserted ? arena_format(arena, "%s (inserted)", site->title) : site->title,
        kind_name(type->kind), type_shape(graph, type), .flops = size_constant(graph->sizes, 0)};
    LIST_PUSH(arena, summary->places, site->span);
    FOR_EACH (span, site->callers)
        LIST_PUSH(arena, summary->places, span);
    return summary;
}

LayerSummaryList graph_summarize(const Graph *graph)
{
    LayerSummaryList summaries = {0};
    Table by_site = {.arena = graph->arena};
    FOR_EACH (layer, graph->layers) {
        LayerSummary *summary = table_get_pointer(&by_site, layer->site);
        if (!summary)
            table_put_pointer(&by_site, layer->site, summary = summarize_site(graph, layer->site));
        const Parameter *parameter = layer->parameter;
        if (parameter && !parameter->is_shared && parameter->role == ROLE_PARAMETER)
            summary->parameters += shape_count(graph->sizes, &parameter->shape)->constant;
        if (layer->flops && !layer->is_training_only)
            summary->flops = size_add(summary->flops, graph_resolve(graph, layer->flops));
        if (layer == layer->site->last)
            LIST_PUSH(graph->arena, summaries, summary);
    }
    return summaries;
}
