// Adds layers to the graph, within the limits on its size.
#include "frontend/check/expander.h"

#include <string.h>

void check_elements(Call *call, const Type *type)
{
    double elements = 1;
    for (int d = 0; d < type->shape.rank; d++)
        elements *= fmax(1, (double)size_lower_bound(type->shape.extents[d]));
    if (elements > INT32_MAX)
        call_error(call, call->site->span,
                   "'%s' makes a tensor of shape %s, but one must have fewer than 2^31 elements",
                   call->function, type_shape_text(call->graph, type));
}

static bool holds_steps(const Call *call, const Layer *layer, const Fold *fold)
{
    for (int d = 0; fold && d < layer->type.shape.rank; d++)
        if (extent_of(call, layer, d) == fold_rows(call, fold))
            return true;
    return false;
}

// ---- Operations ----

// A checkpoint goes on with the same dropout, so the count of operations must not depend on how the
// prelude defines a layer: a call of it is one, besides its parameters and preprocessors. For these
// few, checkpoints count the parts, whose number therefore has to stay as it is.
static bool counts_parts(const Site *site)
{
    static const char *const names[] = {"leaky_relu", "swish",     "gelu", "elu", "softplus",
                                        "clamp",      "layernorm", "mse",  "mae", "huber",
                                        "simple_rnn", "gru",       "lstm"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(site->function, names[i]) == 0)
            return true;
    return false;
}

static void count_operation(Expander *expander, Span span)
{
    if (++expander->operations > MAX_OPERATIONS && !expander->halted)
        expander_halt(expander, span, MAX_OPERATIONS, "operations");
}

static bool is_within_operation(const Call *call)
{
    const Site *site = call->expander->frame->site;
    return site && !counts_parts(site);
}

void count_prelude_call(const Call *call, size_t bytes)
{
    Expander *expander = call->expander;
    expander->prelude_bytes += bytes;
    if (expander->prelude_bytes >> 20 >= MAX_PRELUDE_MEGABYTES && !expander->halted)
        expander_halt(expander, call->site->span, MAX_PRELUDE_MEGABYTES, "MB within built-ins");
    if (!call->site->last || counts_parts(call->site))
        return;
    // In checkpoints, this one has two tables besides.
    int count = strcmp(call->function, "sinusoidal_positions") == 0 ? 3 : 1;
    while (count-- > 0)
        count_operation(expander, call->site->span);
}

void waive_operation(const Call *call)
{
    call->expander->operations -= !is_within_operation(call);
}

void reserve_draws(const Call *call)
{
    if (is_within_operation(call))
        count_operation(call->expander, call->site->span);
}

// ---- Layers ----

Layer *add_layer_over(Call *call, Lower *lower, Type type, Layer *const *operands, size_t count)
{
    Layer *layer = NEW(call->arena, Layer);
    *layer = (Layer){.id = (int)call->graph->layers.count,
                     .number = call->expander->operations,
                     .type = type,
                     .site = call->site,
                     .lower = lower};
    for (size_t i = 0; i < count; i++) {
        if (!operands[i])
            continue;
        LIST_PUSH(call->arena, layer->operands, operands[i]);
        operands[i]->reader_count++;
        layer->target = layer->target ? layer->target : operands[i]->target;
        layer->is_recurrent |= operands[i]->is_recurrent;
        if (holds_steps(call, layer, operands[i]->fold))
            layer->fold = operands[i]->fold;
    }
    call->site->last = layer;
    LIST_PUSH(call->arena, call->graph->layers, layer);
    if (!is_within_operation(call) || lower == lower_parameter || call->site->inserted)
        count_operation(call->expander, call->site->span);
    if (type.kind != KIND_TERM) // which a contraction may never compute
        check_elements(call, &type);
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
    layer->in_phase[PHASE_INFERENCE] = layer->in_phase[PHASE_TRAINING] = number;
    if (number == floor(number) && fabs(number) <= 0x1p53)
        layer->wholeness = WHOLENESS_WHOLE;
    if (layer->wholeness && fabs(number) <= INT32_MAX)
        layer->formula = constant_size(call, (int64_t)number);
    return layer;
}

static Node *lower_training_flag(Lowering *at)
{
    return build_constant(at->builder, at->real, at->training);
}

Layer *add_training_flag(Call *call)
{
    Layer *layer = ADD_LAYER(call, lower_training_flag, (Type){.kind = KIND_SCALAR}, NULL);
    layer->wholeness = WHOLENESS_WHOLE;
    layer->is_phase = true;
    layer->in_phase[PHASE_TRAINING] = 1;
    return layer;
}

bool is_constant(const Layer *x)
{
    return x->lower == lower_constant;
}

Layer *add_moved(Call *call, Lower *lower, Type type, Layer *x)
{
    Layer *layer = ADD_LAYER(call, lower, type, x);
    layer->wholeness = x->wholeness;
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

// In these, any of a target's pixels may reach the result, and none changes its value.
static const Layer *operand_of_augmentation(const Layer *x)
{
    const char *function = x->site->function;
    if (strcmp(function, "random_flip") != 0 && strcmp(function, "random_crop") != 0)
        return NULL;
    FOR_EACH (operand, x->operands)
        if (operand->target)
            return operand;
    return NULL;
}

// Of the input or target that x is, under any change of kind, cast to i32 or augmentation.
static Port *port_behind(const Layer *x)
{
    for (;;) {
        bool is_cast = x->operands.count && x->operands.items[0]->as_indices == x;
        bool is_same = is_cast || x->site->inserted || x->lower == lower_unchanged;
        const Layer *before = is_same ? x->operands.items[0] : operand_of_augmentation(x);
        if (!before)
            return x->port;
        x = before;
    }
}

void declare_range(Layer *x, const Size *low, const Size *end, const char *meaning)
{
    Port *port = port_behind(x);
    if (!port)
        return;
    port->low = port->low ? size_maximum(port->low, low) : low;
    port->end = port->end ? size_minimum(port->end, end) : end;
    port->meaning = port->meaning ? port->meaning : meaning;
}

void declare_label(Call *call, Layer *x, int64_t classes, bool is_all_present)
{
    Port *port = port_behind(x);
    if (!port || port->role != ROLE_TARGET)
        return;
    port->classes = classes;
    if (is_all_present)
        declare_range(x, constant_size(call, 0), constant_size(call, classes), "label");
}

bool check_not_recurrent(Call *call, const Layer *x)
{
    if (x->is_recurrent)
        return reject_operand(
            call, x, "apply it before or after the scan, or use 'layernorm'",
            "'%s' combines samples and steps, so it cannot depend on a cell's state",
            call->function);
    if (x->fold && x->fold->mask)
        return reject_operand(
            call, x, "apply it to the whole sequence, or use 'groupnorm'",
            "'%s' combines samples and steps, so here it would count the absent steps",
            call->function);
    return true;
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
