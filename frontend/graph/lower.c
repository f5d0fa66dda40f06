// Turns the layer graph into a module: its variables, and one function for each way to run it.
#include "frontend/graph/lowering.h"

// ---- Variables ----

static Variable *declare_port(Module *module, const Port *port, const char *name, Role role)
{
    const Type *type = &port->layer->type;
    Variable *variable =
        module_add_variable(module, name, role, type->indices ? ELEMENT_I32 : module->real,
                            shape_in_layout(type->shape, port->channels_last));
    int feature_axis = port->channels_last ? type->shape.rank - 1 : AXIS_FEATURES;
    variable->span = port->span;
    variable->type_text = port->type_text;
    variable->feature_axis = kind_is_data(type->kind) ? feature_axis : -1;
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
    LIST_PUSH(module->arena, module->symbols, graph->batch);
    FOR_EACH (size, graph->free_sizes)
        if (!size->value)
            LIST_PUSH(module->arena, module->symbols, size->symbol);

    FOR_EACH (port, graph->ports)
        declare_port(module, port, port->name, port->role);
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

bool *find_needed(const Graph *graph, LayerList roots)
{
    bool *needed = NEW_ARRAY(graph->arena, bool, graph->layers.count);
    while (roots.count > 0) {
        const Layer *layer = roots.items[--roots.count];
        if (needed[layer->id])
            continue;
        needed[layer->id] = true;
        FOR_EACH (operand, layer->operands)
            LIST_PUSH(graph->arena, roots, operand);
        if (layer->successor)
            LIST_PUSH(graph->arena, roots, layer->successor);
    }
    return needed;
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

static Lowering lower_layers(const Graph *graph, Module *module, FunctionKind kind,
                             const bool *needed)
{
    Builder *builder = NEW(graph->arena, Builder);
    *builder = (Builder){.module = module, .function = module_add_function(module, kind)};
    Lowering at = {.builder = builder,
                   .sizes = graph->sizes,
                   .real = module->real,
                   .training = kind == FUNCTION_GRADIENT,
                   .name_site = graph->has_unique_origins ? site_unique_name : site_name,
                   .nodes = NEW_ARRAY(graph->arena, Node *, graph->layers.count),
                   .lengths = {.arena = graph->arena},
                   .updates = {.arena = graph->arena}};
    FOR_EACH (layer, graph->layers)
        if (needed[layer->id]) {
            enter_layer(&at, layer);
            at.nodes[layer->id] = layer->lower(&at);
        }
    return at;
}

static void lower_run(const Graph *graph, Module *module, const bool *needed)
{
    Lowering at = lower_layers(graph, module, FUNCTION_RUN, needed);
    FOR_EACH (port, graph->ports) {
        if (port->role != ROLE_OUTPUT)
            continue;
        enter_layer(&at, port->layer);
        Node *value = build_where_present(at.builder, lower_presence(&at, &port->layer->type),
                                          at.nodes[port->layer->id], 0);
        build_assign(at.builder, module_find_variable(module, port->name),
                     port->channels_last ? lower_channels_last(&at, value) : value);
    }
}

static Variable *add_result(Module *module, const char *name)
{
    return module_add_variable(module, name, ROLE_RESULT, module->real, (Shape){0});
}

static void lower_training(const Graph *graph, Module *module, const bool *needed)
{
    module->optimizer = graph->optimizer;
    Variable *loss = add_result(module, RESULT_LOSS);

    Lowering at = lower_layers(graph, module, FUNCTION_EVALUATE, needed);
    build_assign(at.builder, loss, at.nodes[graph->loss->id]);
    FOR_EACH (layer, graph->layers)
        if (needed[layer->id] && layer->accuracy) {
            enter_layer(&at, layer);
            build_assign(at.builder, add_result(module, RESULT_ACCURACY), layer->accuracy(&at));
            break;
        }

    at = lower_layers(graph, module, FUNCTION_GRADIENT, needed);
    build_assign(at.builder, loss, at.nodes[graph->loss->id]);
    FOR_EACH (variable, module->variables) {
        Node *update = table_get_pointer(&at.updates, variable);
        if (update)
            build_assign(at.builder, variable, update);
    }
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

Module *graph_lower(const Graph *graph)
{
    Element real = graph->options.double_precision ? ELEMENT_F64 : ELEMENT_F32;
    Module *module = module_create(graph->arena, graph->sizes, graph->name, real);
    bool trains = graph->loss && !graph->options.inference_only;
    module->ensemble.members = graph->members;
    module->ignored = graph->ignored;
    declare_variables(module, graph, trains);

    LayerList outputs = {0};
    FOR_EACH (port, graph->ports)
        if (port->role == ROLE_OUTPUT)
            LIST_PUSH(graph->arena, outputs, port->layer);
    const bool *needed = find_needed(graph, outputs);
    add_requirements(graph, module, needed, false);
    lower_run(graph, module, needed);

    if (trains) {
        LayerList loss = {0};
        LIST_PUSH(graph->arena, loss, graph->loss);
        needed = find_needed(graph, loss);
        add_requirements(graph, module, needed, true);
        lower_training(graph, module, needed);
    }
    return module;
}
