// Adds layers to the graph, within the limits on its size.
#include "frontend/check/expander.h"

static void check_limits(Call *call, const Layer *layer)
{
    if (call->graph->layers.count > MAX_LAYERS && !call->expander->halted)
        expander_halt(call->expander, call->site->span, MAX_LAYERS, "operations");

    double elements = 1;
    for (int d = 0; d < layer->type.shape.rank; d++)
        elements *= fmax(1, (double)size_lower_bound(layer->type.shape.extents[d]));
    if (elements > INT32_MAX)
        call_error(call, call->site->span,
                   "'%s' makes a tensor of shape %s, but one must have fewer than 2^31 elements",
                   call->function, type_shape_text(call->graph, &layer->type));
}

Layer *add_layer_over(Call *call, Lower *lower, Type type, Layer *const *operands, size_t count)
{
    Layer *layer = NEW(call->arena, Layer);
    *layer = (Layer){
        .id = (int)call->graph->layers.count, .type = type, .site = call->site, .lower = lower};
    for (size_t i = 0; i < count; i++) {
        if (!operands[i])
            continue;
        LIST_PUSH(call->arena, layer->operands, operands[i]);
        layer->target = layer->target ? layer->target : operands[i]->target;
        layer->is_recurrent |= operands[i]->is_recurrent;
    }
    call->site->last = layer;
    LIST_PUSH(call->arena, call->graph->layers, layer);
    check_limits(call, layer);
    return layer;
}

static Node *lower_constant(Lowering *at)
{
    return build_constant(at->builder, at->real, *(const double *)at->layer->settings);
}

Layer *add_constant(Call *call, double number)
{
    Layer *layer = ADD_LAYER(call, lower_constant, (Type){.kind = KIND_SCALAR}, NULL);
    layer->settings = KEEP(call, number);
    return layer;
}

void count_flops(Call *call, Layer *layer, const Layer *elements, int64_t each)
{
    layer->flops = size_times(shape_count(call->graph->sizes, &elements->type.shape), each);
}

// ---- Shapes ----

const Size *constant_size(const Call *call, int64_t value)
{
    return size_constant(call->graph->sizes, value);
}

const Size *extent_of(const Call *call, const Layer *x, int axis)
{
    return graph_resolve(call->graph, x->type.shape.extents[axis]);
}

int64_t features_of(const Layer *x)
{
    return x->type.shape.extents[AXIS_FEATURES]->constant;
}

Type with_features(const Call *call, Type type, int64_t features)
{
    type.shape.extents[AXIS_FEATURES] = constant_size(call, features);
    return type;
}

Type flat_type(const Call *call, const Layer *x, int64_t features)
{
    return (Type){.kind = KIND_FF,
                  .shape = SHAPE(x->type.shape.extents[AXIS_BATCH], constant_size(call, features)),
                  .indices = x->type.indices};
}

// ---- Conditions ----

void require_at_least(Call *call, Layer *layer, const Size *left, const Size *right,
                      const char *message)
{
    LIST_PUSH(call->arena, layer->requirements,
              (Requirement){.left = left, .right = right, .message = message});
}

void declare_range(Layer *x, const Size *low, const Size *end, const char *meaning)
{
    Port *port = x->port;
    if (!port)
        return;
    port->low = port->low ? size_maximum(port->low, low) : low;
    port->end = port->end ? size_minimum(port->end, end) : end;
    port->meaning = port->meaning ? port->meaning : meaning;
}

bool check_not_recurrent(Call *call, const Layer *x)
{
    if (x->is_recurrent)
        reject_operand(call, x, "apply it before or after the scan, or use 'layernorm'",
                       "'%s' combines samples and steps, so it cannot depend on a cell's state",
                       call->function);
    return !x->is_recurrent;
}

bool check_not_masked(Call *call, const Layer *x, const char *what)
{
    if (x->type.mask)
        reject_operand(
            call, x,
            "use sequence layers, and then 'global_avgpool', 'global_maxpool' or 'last_step'",
            "'%s' cannot %s: its absent steps would become data", call->function, what);
    return !x->type.mask;
}
