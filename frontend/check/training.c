// Whether it is settled what `train` trains, and whether that is anything.
#include "frontend/check/expander.h"

#include <string.h>

// By layer id: whether the loss has a gradient with respect to it.
static bool *find_reached(const Graph *graph, Layer *loss)
{
    bool *reached = NEW_ARRAY(graph->arena, bool, graph->layers.count);
    LayerList pending = {0};
    LIST_PUSH(graph->arena, pending, loss);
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

// ---- Sharing out the parameters ----

static bool begins_with_part(const char *name, const char *part)
{
    size_t length = strlen(part);
    return strncmp(name, part, length) == 0 && (!name[length] || name[length] == '.');
}

static bool is_named_by(const GivenOptimizer *optimizer, const char *name)
{
    FOR_EACH (part, optimizer->only)
        if (begins_with_part(name, part))
            return true;
    return false;
}

static void check_matches(const Graph *graph, const char *part, Span span, Diagnostics *diagnostics)
{
    StringList firsts = {0};
    FOR_EACH (parameter, graph->parameters) {
        if (parameter->role != ROLE_PARAMETER)
            continue;
        if (begins_with_part(parameter->name, part))
            return;
        LIST_PUSH(graph->arena, firsts,
                  arena_substring(graph->arena, parameter->name, strcspn(parameter->name, ".")));
    }
    report_error(diagnostics, span,
                 "'only' names \"%s\", but no trainable parameter's name begins with that part",
                 part);
    if (!report_suggestion(diagnostics, part, firsts))
        report_help(diagnostics, "'nnc check' lists the names");
}

// The optimizer that names the parameter, or else the one without `only`, or NULL.
static GivenOptimizer *find_owner(const Objective *objective, const char *name,
                                  Diagnostics *diagnostics)
{
    GivenOptimizer *owners[2] = {0};
    for (size_t i = 0; i < objective->optimizers.count; i++) {
        GivenOptimizer *optimizer = &objective->optimizers.items[i];
        bool takes_rest = !optimizer->only.count;
        if (!takes_rest && !is_named_by(optimizer, name))
            continue;
        if (owners[takes_rest]) {
            report_error(diagnostics, optimizer->span,
                         "two optimizers of this loss would train '%s'", name);
            report_note(diagnostics, owners[takes_rest]->span, "the other is here");
            report_help(diagnostics, "give each its own parameters with 'only'");
            return NULL;
        }
        owners[takes_rest] = optimizer;
    }
    return owners[0] ? owners[0] : owners[1];
}

static void share_out(const Graph *graph, const Objective *objective, const bool *reached,
                      Diagnostics *diagnostics)
{
    int errors_before = diagnostics->error_count;
    Table seen = {.arena = graph->arena};
    FOR_EACH (layer, graph->layers) {
        const Parameter *parameter = layer->parameter;
        if (!reached[layer->id] || !parameter || parameter->role != ROLE_PARAMETER ||
            table_get_string(&seen, parameter->name) || diagnostics->error_count > errors_before)
            continue;
        table_put_string(&seen, parameter->name, parameter);
        GivenOptimizer *owner = find_owner(objective, parameter->name, diagnostics);
        if (owner)
            LIST_PUSH(graph->arena, owner->parameters, parameter->name);
    }
}

static void check_objective(const Graph *graph, const Objective *objective,
                            Diagnostics *diagnostics)
{
    int errors_before = diagnostics->error_count;
    bool is_alone = graph->objectives.count == 1 && objective->optimizers.count == 1;
    FOR_EACH (optimizer, objective->optimizers) {
        if (!is_alone && optimizer_is_full_batch(optimizer.settings.kind))
            report_error(diagnostics, optimizer.span,
                         "'scg' and 'lm' must be the model's only optimizer");
        FOR_EACH (part, optimizer.only)
            check_matches(graph, part, optimizer.span, diagnostics);
    }
    const bool *reached = find_reached(graph, objective->loss);
    bool has_input_gradient = false;
    FOR_EACH (layer, graph->layers) {
        if (reached[layer->id] && layer->check_training)
            layer->check_training(layer, diagnostics);
        has_input_gradient |= reached[layer->id] && layer->port && layer->port->wants_gradient &&
                              !optimizer_is_full_batch(graph->optimizer.kind);
    }
    if (diagnostics->error_count == errors_before)
        share_out(graph, objective, reached, diagnostics);
    FOR_EACH (optimizer, objective->optimizers)
        if (diagnostics->error_count == errors_before && !optimizer.parameters.count &&
            !(is_alone && !optimizer.only.count && has_input_gradient))
            report_error(diagnostics, optimizer.span, "the loss reaches no parameter %sto train",
                         is_alone && !optimizer.only.count ? "" : "for this optimizer ");
    if (diagnostics->error_count == errors_before)
        check_full_batch(graph, objective->optimizers.items[0].span, diagnostics);
}

void check_training(Graph *graph, Diagnostics *diagnostics)
{
    for (size_t i = 0; i < graph->objectives.count; i++)
        check_objective(graph, &graph->objectives.items[i], diagnostics);
    if (graph->metrics.count &&
        (!graph->loss || graph->members || optimizer_is_full_batch(graph->optimizer.kind)))
        report_error(diagnostics, graph->metrics.items[0].span, "%s",
                     graph->loss ? "ensembles, 'scg' and 'lm' measure no metrics"
                                 : "a metric needs a 'train' statement");
}
