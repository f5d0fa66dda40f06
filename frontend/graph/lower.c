// Turns the layer graph into a module: its variables, and one function for each way to run it.
#include "frontend/graph/lowering.h"
#include "ir/gradient/reverse.h"
#include "ir/tensor/recurrence.h"

// ---- Variables ----

// A tensor has features if a layer could take it by its rank.
static int feature_axis_of(const Module *module, const Port *port)
{
    const Type *type = &port->layer->type;
    int rank = type->shape.rank;
    if (kind_is_data(type->kind))
        return port->channels_last ? rank - 1 : AXIS_FEATURES;
    const Symbol *batch = module_batch(module);
    if (rank < 2 || !kind_is_data(kind_of_rank(rank)) || !batch ||
        type->shape.extents[AXIS_BATCH] != batch->value)
        return -1;
    int axis = kind_axis_at(kind_of_rank(rank), AXIS_FEATURES);
    return size_is_constant(type->shape.extents[axis]) ? axis : -1;
}

static Variable *declare_port(Module *module, const Port *port, const char *name, Role role)
{
    const Type *type = &port->layer->type;
    Variable *variable =
        module_add_variable(module, name, role, port->indices ? ELEMENT_I32 : module->real,
                            shape_in_layout(type->shape, port->channels_last));
    variable->span = port->span;
    variable->type_text = role == ROLE_OUTPUT && port->layer->is_logit ? "logit" : port->type_text;
    variable->feature_axis = feature_axis_of(module, port);
    variable->shared = port->shared && role != ROLE_OUTPUT;
    variable->low = port->low;
    variable->end = port->end;
    variable->meaning = port->meaning;
    return variable;
}

static const void *constant_data(Module *module, const double *values, size_t count)
{
    if (module->real == ELEMENT_F64)
        return values;
    float *data = NEW_ARRAY(module->arena, float, count);
    for (size_t i = 0; i < count; i++)
        data[i] = (float)values[i];
    return data;
}

static void declare_parameter(Module *module, const Parameter *parameter)
{
    Variable *variable = module_add_variable(module, parameter->name, parameter->role, module->real,
                                             parameter->shape);
    variable->span = parameter->site->span;
    variable->initial = parameter->initial;
    variable->data = parameter->data;
    if (parameter->subject)
        variable->subject = module_find_variable(module, parameter->subject->name);
    if (parameter->stand_in)
        variable->subject = module_find_variable(module, parameter->stand_in->name);
    if (parameter->values)
        variable->data =
            constant_data(module, parameter->values, (size_t)parameter->shape.extents[0]->constant);
}

static void declare_variables(Module *module, const Graph *graph, bool trains)
{
    if (graph_has_size(graph, graph->batch, false))
        LIST_PUSH(module->arena, module->symbols, graph->batch);
    FOR_EACH (size, graph->free_sizes)
        if (!size->value)
            LIST_PUSH(module->arena, module->symbols, size->symbol);

    FOR_EACH (port, graph->ports)
        declare_port(module, port, port->name, port->role)->layout.stored = port->stored;
    FOR_EACH (port, graph->ports)
        if (trains && port->wants_gradient) {
            const char *name = arena_format(module->arena, "%s.gradient", port->name);
            declare_port(module, port, name, ROLE_OUTPUT)->subject =
                module_find_variable(module, port->name);
        }
    FOR_EACH (parameter, graph->parameters)
        if (!parameter->is_shared)
            declare_parameter(module, parameter);
}

// ---- Functions ----

static LayerList output_layers(const Graph *graph, PortList ports)
{
    LayerList outputs = {0};
    FOR_EACH (port, ports)
        if (port->role == ROLE_OUTPUT)
            LIST_PUSH(graph->arena, outputs, port->layer);
    return outputs;
}

LayerList graph_outputs(const Graph *graph)
{
    return output_layers(graph, graph->ports);
}

LayerList graph_measures(const Graph *graph)
{
    LayerList measures = {0};
    if (graph->loss)
        LIST_PUSH(graph->arena, measures, graph->loss);
    if (graph->judge)
        LIST_PUSH(graph->arena, measures, graph->judge);
    FOR_EACH (metric, graph->metrics)
        LIST_PUSH(graph->arena, measures, metric.layer);
    return measures;
}

static void enter_layer(Lowering *at, const Layer *layer)
{
    Arena *arena = at->builder->module->arena;
    at->builder->origin = (Origin){at->name_site(arena, layer->site), layer->site->span};
    at->layer = layer;
    at->shape = layer->type.shape;
    at->operands.count = 0;
    FOR_EACH (operand, layer->operands)
        LIST_PUSH(arena, at->operands, at->nodes[operand->id]);
}

// A layer that changes nothing gives a node from before it, which may be another site's.
static void name_value(const Layer *layer, Node *node)
{
    Span own = layer->site->span, span = node->origin.span;
    if (span.source != own.source || span.begin != own.begin || span.end != own.end)
        return;
    if (layer == layer->site->last)
        node->purpose = LAYER_RESULT;
    else if (layer->purpose)
        node->purpose = layer->purpose;
}

static Lowering lower_layers(const Graph *graph, Module *module, Function *function,
                             const bool *needed)
{
    Builder *builder = NEW(graph->arena, Builder);
    *builder = (Builder){.module = module, .function = function};
    Lowering at = {.graph = graph,
                   .builder = builder,
                   .sizes = graph->sizes,
                   .real = module->real,
                   .training = function->kind == FUNCTION_GRADIENT,
                   .name_site = graph->has_unique_origins ? site_unique_name : site_name,
                   .nodes = NEW_ARRAY(graph->arena, Node *, graph->layers.count),
                   .lengths = {.arena = graph->arena},
                   .updates = {.arena = graph->arena}};
    FOR_EACH (layer, graph->layers)
        if (needed[layer->id]) {
            enter_layer(&at, layer);
            Node *node = layer->lower(&at);
            // Layers that change nothing share their operand's node, whose other uses do not count.
            if (layer->is_source)
                node = build_view(builder, node, node->shape,
                                  index_map_identity(at.sizes, node->shape.rank), 0);
            name_value(layer, node);
            at.nodes[layer->id] = node;
        }
    return at;
}

// Real numbers are rounded and clipped, as pictures and sounds need. A whole number must fit.
static Node *lower_to_integers(Lowering *at, const Port *port, Node *value)
{
    Builder *builder = at->builder;
    double least = port->stored ? (double)stored_least(port->stored) : INT32_MIN,
           most = port->stored ? (double)stored_most(port->stored) : INT32_MAX;
    bool is_whole = port->layer->type.indices || port->layer->wholeness;
    if (is_whole && element_is_float(value->element))
        value = lower_whole(at, value);
    Node *clipped = build_with_constant(
        builder, OP_MINIMUM, build_with_constant(builder, OP_MAXIMUM, value, least), most);
    build_fault(
        builder,
        build_not(builder, build_binary(builder, OP_EQUAL, value, is_whole ? clipped : value)),
        is_whole ? arena_format(at->graph->arena, "gives '%s' a value outside %.0f to %.0f",
                                port->name, least, most)
                 : arena_format(at->graph->arena, "gives '%s' NaN, which %s cannot hold",
                                port->name, port->stored ? stored_name(port->stored) : "i32"));
    return build_cast(builder, is_whole ? clipped : build_unary(builder, OP_ROUND, clipped),
                      ELEMENT_I32);
}

static Node *lower_output(Lowering *at, const Port *port)
{
    const Type *type = &port->layer->type;
    Node *value =
        build_where_present(at->builder, lower_presence(at, type), at->nodes[port->layer->id], 0);
    if (!port->indices)
        value = build_cast(at->builder, value, at->real);
    else if (port->stored || !type->indices)
        value = lower_to_integers(at, port, value);
    return port->channels_last ? lower_channels_last(at, value) : value;
}

static void lower_run(const Graph *graph, Module *module, const char *name, PortList ports)
{
    Lowering at = lower_layers(graph, module, module_add_named_function(module, name, FUNCTION_RUN),
                               find_needed_in(graph, output_layers(graph, ports), PHASE_INFERENCE));
    FOR_EACH (port, ports) {
        if (port->role != ROLE_OUTPUT)
            continue;
        enter_layer(&at, port->layer);
        build_assign(at.builder, module_find_variable(module, port->name), lower_output(&at, port));
    }
}

static Variable *add_result(Module *module, const char *name)
{
    return module_add_variable(module, name, ROLE_RESULT, module->real, (Shape){0});
}

static void lower_objective(const Graph *graph, Module *module, const Objective *objective,
                            Variable *loss)
{
    const char *name = function_name(FUNCTION_GRADIENT);
    if (objective != graph->objectives.items)
        name = arena_format(module->arena, "%s_%s", name, objective->name ? objective->name : "");
    LayerList roots = {0};
    LIST_PUSH(graph->arena, roots, objective->loss);
    Lowering at =
        lower_layers(graph, module, module_add_named_function(module, name, FUNCTION_GRADIENT),
                     find_needed_in(graph, roots, PHASE_TRAINING));
    build_assign(at.builder, loss, at.nodes[objective->loss->id]);
    FOR_EACH (variable, module->variables) {
        Node *update = table_get_pointer(&at.updates, variable);
        if (update)
            build_assign(at.builder, variable, update);
    }
    bool is_alone = graph->objectives.count == 1 && objective->optimizers.count == 1;
    FOR_EACH (optimizer, objective->optimizers)
        if (!is_alone || optimizer.only.count)
            LIST_PUSH(module->arena, module->groups,
                      (OptimizerGroup){optimizer.settings, name, optimizer.parameters});
}

static void lower_training(const Graph *graph, Module *module)
{
    module->optimizer = graph->optimizer;
    Variable *loss = add_result(module, RESULT_LOSS);

    const bool *measured = find_needed_in(graph, graph_measures(graph), PHASE_INFERENCE);
    Lowering at =
        lower_layers(graph, module, module_add_function(module, FUNCTION_EVALUATE), measured);
    build_assign(at.builder, loss, at.nodes[graph->loss->id]);
    FOR_EACH (metric, graph->metrics)
        build_assign(
            at.builder,
            add_result(module, arena_format(graph->arena, "%s%s", RESULT_METRIC, metric.name)),
            at.nodes[metric.layer->id]);
    FOR_EACH (layer, graph->layers)
        if (measured[layer->id] && layer->accuracy) {
            enter_layer(&at, layer);
            build_assign(at.builder, add_result(module, RESULT_ACCURACY), layer->accuracy(&at));
            break;
        }

    for (size_t i = 0; i < graph->objectives.count; i++)
        lower_objective(graph, module, &graph->objectives.items[i], loss);
}

static void add_requirements(const Graph *graph, Module *module, const bool *needed, bool for_loss)
{
    FOR_EACH (layer, graph->layers)
        FOR_EACH (requirement, layer->requirements) {
            if (!needed[layer->id] || (requirement.training_only && !for_loss))
                continue;
            requirement.uses_targets = for_loss;
            requirement.message = arena_format(
                graph->arena, "%s %s", site_name(graph->arena, layer->site), requirement.message);
            module_require(module, requirement);
        }
}

// A recurrence and a stream need the steps apart. Anything else is better off with more samples.
static void finish_function(const Graph *graph, Module *module, Function *function)
{
    function_drop_dead_nodes(function);
    bool recurs = false;
    FOR_EACH (layer, graph->layers)
        recurs |= layer->fold && layer->is_recurrent;
    FOR_EACH_REVERSED (fold, graph->folds) {
        const Size *time = graph_resolve(graph, fold->time);
        if (recurs || (function->kind == FUNCTION_RUN && !size_is_constant(time)))
            unfold_steps(&(Builder){.module = module, .function = function},
                         graph_resolve(graph, fold->batch), time);
    }
}

Module *graph_lower(const Graph *graph)
{
    Element real = graph->options.double_precision ? ELEMENT_F64 : ELEMENT_F32;
    Module *module = module_create(graph->arena, graph->sizes, graph->name, real);
    bool trains = graph->loss && !graph->options.inference_only;
    module->ensemble.members = graph->members;
    module->ignored = graph->ignored;
    declare_variables(module, graph, trains);

    const bool *needed = find_needed_in(graph, graph_outputs(graph), PHASE_INFERENCE);
    add_requirements(graph, module, needed, false);
    lower_run(graph, module, function_name(FUNCTION_RUN), graph->ports);
    FOR_EACH (entry, graph->entries)
        lower_run(graph, module, entry.name, entry.outputs);

    if (trains) {
        add_requirements(graph, module, find_needed(graph, graph_measures(graph)), true);
        lower_training(graph, module);
    }
    FOR_EACH (function, module->functions)
        finish_function(graph, module, function);
    return module;
}

// As the passes will.
static void try_training(Module *module, Function *function, Diagnostics *diagnostics)
{
    NodeList weights = {0};
    FOR_EACH (node, function->nodes)
        if (node->variable && element_is_float(node->element) &&
            node->variable->role == ROLE_PARAMETER)
            LIST_PUSH(module->arena, weights, node);
    Node *loss = function_assigned(function, module_find_variable(module, RESULT_LOSS));
    const Node *obstacle =
        build_gradient(&(Builder){module, function, loss->origin}, loss, weights, NULL).obstacle;
    if (obstacle)
        report_error(diagnostics, obstacle->origin.span,
                     "the loss holds the gradient of this, which cannot be differentiated again");
}

static void check_recurrences(const Module *module, Diagnostics *diagnostics)
{
    FOR_EACH (function, module->functions) {
        const Node *mixing = find_recurrences(module->arena, module, function).mixing;
        if (!mixing)
            continue;
        if (mixing->opcode == OP_SCATTER_ADD)
            report_error(
                diagnostics, mixing->origin.span,
                "this scatters, or its gradient does, so it cannot depend on a cell's state");
        else
            report_error(diagnostics, mixing->origin.span,
                         "this combines samples or steps, so it cannot depend on a cell's state");
        report_help(diagnostics, mixing->opcode == OP_SCATTER_ADD
                                     ? "multiply by 'one_hot' and sum instead"
                                     : "apply it before or after the scan");
        return;
    }
}

void check_lowering(const Graph *graph, Diagnostics *diagnostics)
{
    if (!graph->folds.count && !graph->gradient_count)
        return;
    int errors_before = diagnostics->error_count;
    Graph copy = *graph;
    copy.options.inference_only = false;
    copy.trial = diagnostics;
    Module *module = graph_lower(&copy);
    check_recurrences(module, diagnostics);
    if (!graph->loss || diagnostics->error_count > errors_before)
        return;
    FOR_EACH (function, module->functions)
        if (function->kind == FUNCTION_GRADIENT)
            try_training(module, function, diagnostics);
    check_recurrences(module, diagnostics);
}
