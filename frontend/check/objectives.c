// What training minimises and measures: `train` statements with their optimizers, and metrics.
#include "frontend/check/expander.h"

static void check_layers_are_named(Expander *expander, size_t parameters_before)
{
    const Graph *graph = expander->graph;
    for (size_t i = parameters_before; i < graph->parameters.count; i++) {
        const Parameter *parameter = graph->parameters.items[i];
        const Label *label = parameter->owner;
        while (label && label != expander->context.statement)
            label = label->parent;
        if (label) {
            expander_error(expander, parameter->site->span,
                           "a layer with parameters inside 'train' needs a name");
            report_help(expander->diagnostics,
                        "add 'name = \"...\"' to the call, or give it a statement of its own");
            return;
        }
    }
}

static void add_optimizer(Expander *expander, Objective *objective, const Expression *expression)
{
    const Callee *bare =
        expression->kind == EXPRESSION_NAME && !find_binding(expander, expression->name.text)
            ? find_function(expander, expression->name.text)
            : NULL;
    Value value = bare ? evaluate_call(expander, bare, expression) : evaluate(expander, expression);
    Call call = begin_call(expander, "with", expression->span, expander->context.statement);
    if (value.kind != VALUE_OPTIMIZER) {
        reject_value(&call, value, "an optimizer such as adam()");
        return;
    }
    LIST_PUSH(expander->arena, objective->optimizers, *value.optimizer);
    LIST_LAST(objective->optimizers).span = expression->span;
}

// Each makes a function of the whole model.
static bool has_room(Expander *expander, const Statement *statement)
{
    enum { MAX_OBJECTIVES = 16 };
    const Graph *graph = expander->graph;
    if (graph->objectives.count == MAX_OBJECTIVES && !expander->halted)
        expander_halt(expander, statement->span, MAX_OBJECTIVES, "'train' statements");
    FOR_EACH (earlier, graph->objectives)
        if (!earlier.name && !statement->name.text) {
            expander_error(expander, statement->span,
                           "a model has only one 'train' statement without a name");
            report_note(expander->diagnostics, earlier.span, "the first is here");
            report_help(expander->diagnostics, "name them: 'train NAME = loss with ...'");
            return false;
        }
    return !expander->halted;
}

Value expand_train(Expander *expander, const Statement *statement)
{
    if (!has_room(expander, statement))
        return ERROR_VALUE;
    size_t parameters_before = expander->graph->parameters.count;
    expander->in_train = true;
    Value loss = evaluate(expander, statement->value);
    expander->in_train = false;
    if (!statement->name.text)
        check_layers_are_named(expander, parameters_before);

    Objective objective = {.name = statement->name.text, .span = statement->span};
    Call call = begin_call(expander, "train", statement->value->span, expander->context.statement);
    if (loss.kind != VALUE_TENSOR)
        reject_value(&call, loss, "a loss that depends on the model");
    else if (loss.layer->type.kind != KIND_SCALAR)
        reject_operand(&call, loss.layer, "reduce it with 'mean(...)' or 'sum(...)'",
                       "'train' needs a scalar loss");
    else
        objective.loss = to_real(&call, loss.layer);
    FOR_EACH (optimizer, statement->optimizers)
        add_optimizer(expander, &objective, optimizer.value);
    LIST_PUSH(expander->arena, expander->graph->objectives, objective);
    return tensor_value(objective.loss);
}

Value expand_metric(Expander *expander, const Statement *statement)
{
    expander->in_train = true;
    Value value = evaluate(expander, statement->value);
    expander->in_train = false;
    Call call = begin_call(expander, "metric", statement->value->span, expander->context.statement);
    Layer *layer = to_real(&call, as_tensor(&call, value));
    if (layer && layer->type.kind != KIND_SCALAR)
        layer =
            reject_operand(&call, layer, "reduce it with 'mean(...)'", "'metric' needs a scalar");
    if (layer)
        LIST_PUSH(expander->arena, expander->graph->metrics,
                  (Metric){statement->name.text, statement->span, layer});
    return tensor_value(layer);
}

// ---- All of them together ----

static Node *lower_total(Lowering *at)
{
    Node *total = NULL;
    FOR_EACH (loss, at->operands)
        total = total ? build_add(at->builder, total, loss) : loss;
    return total;
}

// A loss of the user's own has an accuracy if it takes labels.
static void find_judge(Expander *expander)
{
    Graph *graph = expander->graph;
    LayerList loss = {0};
    LIST_PUSH(graph->arena, loss, graph->loss);
    const bool *needed = find_needed(graph, loss);
    FOR_EACH (layer, graph->layers)
        if (needed[layer->id] && layer->accuracy)
            return;
    FOR_EACH (port, graph->ports)
        if (!graph->judge && port->classes && needed[port->layer->id]) {
            Call call =
                begin_call(expander, "accuracy", port->span, add_label(expander, NULL, "loss"));
            graph->judge = add_judge(&call, port);
        }
}

void finish_objectives(Expander *expander)
{
    Graph *graph = expander->graph;
    if (!graph->objectives.count)
        return;
    const Objective *first = graph->objectives.items;
    graph->optimizer = first->optimizers.items[0].settings;
    graph->loss = first->loss;
    LayerList losses = {0};
    FOR_EACH (objective, graph->objectives) {
        LIST_PUSH(graph->arena, losses, objective.loss);
        FOR_EACH (optimizer, objective.optimizers)
            if (graph->optimizer.learning_rate == 0)
                graph->optimizer.learning_rate = optimizer.settings.learning_rate;
    }
    if (losses.count > 1) {
        Call call = begin_call(expander, "total", first->span, add_label(expander, NULL, "loss"));
        graph->loss = add_layer_over(&call, lower_total, (Type){.kind = KIND_SCALAR}, losses.items,
                                     losses.count);
    }
    find_judge(expander);
}
