// What scg() and lm() ask of a model.
#include "frontend/check/expander.h"

#include <string.h>

// Solving takes the cube of this, and a GPU buffer holds fewer than 2^31 elements.
enum { MOST_LM_WEIGHTS = 4096 };
static const double most_lm_elements = 0x1p31;

static const char *optimizer_of(const Graph *graph)
{
    return graph->optimizer.kind == OPTIMIZER_SCG ? "scg" : "lm";
}

static bool calls(const Layer *layer, const char *function)
{
    return strcmp(layer->site->function, function) == 0;
}

static void check_layers(const Graph *graph, const bool *needed, Diagnostics *diagnostics)
{
    const Site *reported = NULL;
    FOR_EACH (layer, graph->layers) {
        bool is_random = calls(layer, "dropout") || is_noise(layer);
        if (!needed[layer->id] || !(layer->update || is_random) || layer->site == reported)
            continue;
        reported = layer->site;
        report_error(diagnostics, layer->site->span,
                     "'%s' compares losses from step to step, so it cannot train '%s'",
                     optimizer_of(graph), layer->site->function);
        report_help(diagnostics, "remove the layer, or train with adam()");
    }
}

static bool has_samples(const Graph *graph, const Layer *layer)
{
    return layer->type.shape.rank > 0 &&
           layer->type.shape.extents[AXIS_BATCH] == graph->batch->value;
}

static void check_least_squares(const Graph *graph, const bool *needed, Diagnostics *diagnostics)
{
    const Site *loss = graph->loss->site;
    if (!calls(graph->loss, "mse")) {
        report_error(diagnostics, loss->span, "'lm' minimises squared errors, so it needs 'mse'");
        report_help(diagnostics, "train mse(y, t) alone, or train with scg()");
        return;
    }
    FOR_EACH (layer, graph->layers) {
        bool mixes = needed[layer->id] && layer->site != loss && layer->operands.count > 0 &&
                     has_samples(graph, layer->operands.items[0]) && !has_samples(graph, layer);
        if (mixes) {
            report_error(diagnostics, layer->site->span,
                         "'lm' takes each sample alone, but '%s' combines them",
                         layer->site->function);
            report_help(diagnostics, "train with scg()");
            return;
        }
    }
}

static void check_lm_size(const Graph *graph, double weights, Span span, Diagnostics *diagnostics)
{
    // Elimination keeps two copies of the system beside the first.
    double members = graph->members ? (double)graph->members : 1;
    double system = members * weights * (weights + 1);
    if (weights <= MOST_LM_WEIGHTS && 2 * system < most_lm_elements)
        return;
    double bytes = graph->options.double_precision ? 8 : 4;
    report_error(diagnostics, span,
                 "the model is too large for 'lm': %.0f weights%s need %.2f GB for the normal "
                 "equations, and %.3g MB for each value of the target",
                 weights, graph->members ? " in each member" : "", 3 * system * bytes / 1e9,
                 members * weights * bytes / 1e6);
    report_help(diagnostics, "%s; scg() needs memory only in proportion to the weights",
                weights > MOST_LM_WEIGHTS
                    ? arena_format(graph->arena, "it takes up to %d weights", MOST_LM_WEIGHTS)
                    : "use fewer members");
}

void check_full_batch(const Graph *graph, Span span, Diagnostics *diagnostics)
{
    if (!graph->loss || !optimizer_is_full_batch(graph->optimizer.kind))
        return;
    LayerList loss = {0};
    LIST_PUSH(graph->arena, loss, graph->loss);
    const bool *needed = find_needed(graph, loss);
    check_layers(graph, needed, diagnostics);

    double weights = 0;
    FOR_EACH (layer, graph->layers) {
        const Parameter *parameter = layer->parameter;
        if (needed[layer->id] && parameter && parameter->role == ROLE_PARAMETER &&
            !parameter->is_shared)
            weights += (double)shape_count(graph->sizes, &parameter->shape)->constant;
    }
    if (graph->optimizer.kind == OPTIMIZER_LM) {
        check_least_squares(graph, needed, diagnostics);
        check_lm_size(graph, weights, span, diagnostics);
    }
}
