// Parameters: their initial values, their dotted names, and sharing by name.
#include "frontend/check/expander.h"
#include "ir/tensor/noise.h"

#include <stdlib.h>
#include <string.h>

// ---- Labels ----

Label *add_label(Expander *expander, Label *parent, const char *part)
{
    Label *label = NEW(expander->arena, Label);
    *label = (Label){.parent = parent, .part = part};
    return label;
}

Label *begin_counting(Expander *expander, Label *parent, const char *part)
{
    Label *outer = expander->context.statement;
    expander->context.statement = add_label(expander, parent, part);
    return outer;
}

void end_counting(Expander *expander, Label *outer)
{
    const Label *statement = expander->context.statement;
    if (statement->counted.count > 1)
        FOR_EACH (call, statement->counted)
            call->part = arena_format(expander->arena, "%zu", call_index);
    expander->context.statement = outer;
}

// ---- Initial values ----

Initializer constant_initializer(double value)
{
    return (Initializer){.initial = {INITIAL_CONSTANT, value, 0}};
}

// As in PyTorch, a shape is [out, in, kernel…].
static Initial initial_for(Initializer initializer, const Shape *shape)
{
    double kernel = 1;
    for (int d = 2; d < shape->rank; d++)
        kernel *= (double)shape->extents[d]->constant;
    double fan_out = shape->rank > 0 ? kernel * (double)shape->extents[0]->constant : 1;
    double fan_in = shape->rank > 1 ? kernel * (double)shape->extents[1]->constant : fan_out;
    double bound = sqrt(6 / (fan_in + fan_out));
    switch (initializer.scaling) {
    case SCALING_NONE:
        return initializer.initial;
    case SCALING_XAVIER:
        return (Initial){INITIAL_UNIFORM, -bound, bound};
    case SCALING_HE:
        return (Initial){INITIAL_NORMAL, 0, sqrt(2 / fan_in)};
    case SCALING_NGUYEN_WIDROW:
        return (Initial){INITIAL_SPHERE, 0.7 * pow(fan_out / kernel, 1 / fan_in), fan_in};
    }
    abort();
}

// Zeros; but after Nguyen and Widrow's weights, offsets that spread the units over the input.
static Initializer bias_initializer(const Graph *graph, const Shape *shape)
{
    const Parameter *weight = graph->parameters.count ? LIST_LAST(graph->parameters) : NULL;
    if (!weight || weight->initial.kind != INITIAL_SPHERE || weight->shape.rank <= shape->rank)
        return constant_initializer(0);
    double length = weight->initial.first;
    return (Initializer){.initial = {INITIAL_UNIFORM, -length, length}};
}

// `init =` sets a layer's weights and its biases. Handed down from a def, it spares the
// scales of norms, which it was not chosen for.
static Initializer overridden(const Expander *expander, const char *name, const Shape *shape,
                              Initializer initializer)
{
    const Context *context = &expander->context;
    if (!context->initializer)
        return initializer;
    if (strstr(name, "bias"))
        return bias_initializer(expander->graph, shape);
    return shape->rank > 1 || context->initializes_scales ? *context->initializer : initializer;
}

// ---- Adding them ----

bool call_is_frozen(const Call *call)
{
    return call->expander->context.frozen;
}

static Layer *add_held(Call *call, Parameter parameter)
{
    parameter.site = call->site;
    for (Label *label = parameter.owner; label; label = label->parent)
        label->holds_parameters = true;
    const char *copy = call->expander->context.copy, *suffix = call->expander->context.suffix;
    if (copy && parameter.owner)
        parameter.name = arena_format(call->arena, "%s%s", parameter.name, copy);
    if (suffix && parameter.owner)
        parameter.name = arena_format(call->arena, "%s%s", parameter.name, suffix);

    Type type = {.kind = parameter.shape.rank ? KIND_TENSOR : KIND_SCALAR,
                 .shape = parameter.shape};
    Layer *layer = ADD_LAYER(call, lower_parameter, type, NULL);
    layer->parameter = KEEP(call, parameter);
    layer->is_weights = true;
    LIST_PUSH(call->arena, call->graph->parameters, layer->parameter);
    return layer;
}

Layer *add_parameter(Call *call, const char *name, Shape shape, Initializer initializer)
{
    initializer = overridden(call->expander, name, &shape, initializer);
    return add_held(call,
                    (Parameter){.name = name,
                                .owner = call->label,
                                .role = call_is_frozen(call) ? ROLE_STATISTIC : ROLE_PARAMETER,
                                .shape = shape,
                                .initial = initial_for(initializer, &shape)});
}

Layer *add_declared_parameter(Call *call, Role role, const char *name, Shape shape,
                              Initializer initializer)
{
    const Frame *frame = call->expander->frame;
    bool is_transposed = initializer.is_transposed;
    if (is_transposed && shape.rank != 2)
        call_error(call, call->site->span,
                   "'transposed' initialises a matrix, but '%s' has %d axes", name, shape.rank);
    Shape out_first =
        is_transposed && shape.rank == 2 ? SHAPE(shape.extents[1], shape.extents[0]) : shape;
    if (frame->site && role == ROLE_PARAMETER)
        initializer = overridden(call->expander, name, &out_first, initializer);
    Initial initial = initial_for(initializer, &out_first);
    if (is_transposed && initial.kind == INITIAL_SPHERE)
        call_error(call, call->site->span, "'nguyen_widrow' cannot initialise transposed weights");
    return add_held(call, (Parameter){.name = name,
                                      .owner = frame->label,
                                      .role = call_is_frozen(call) ? ROLE_STATISTIC : role,
                                      .shape = shape,
                                      .initial = initial});
}

Layer *add_statistic(Call *call, const char *name, Shape shape, double initial)
{
    return add_held(call, (Parameter){.name = name,
                                      .owner = call->label,
                                      .role = ROLE_STATISTIC,
                                      .shape = shape,
                                      .initial = {INITIAL_CONSTANT, initial, 0}});
}

Layer *add_fitted(Call *call, const Port *port, InitialKind kind)
{
    const char *last = kind == INITIAL_MEAN ? "mean" : "std";
    return add_held(call, (Parameter){.name = arena_format(call->arena, "%s.%s", port->name, last),
                                      .role = ROLE_STATISTIC,
                                      .shape = SHAPE(constant_size(call, features_of(port->layer))),
                                      .initial = {.kind = kind},
                                      .subject = port});
}

Layer *add_vector(Call *call, const double *values, size_t count)
{
    const char *name = arena_format(call->arena, "list.%zu", call->graph->parameters.count);
    return add_held(call, (Parameter){.name = name,
                                      .role = ROLE_CONSTANT,
                                      .shape = SHAPE(constant_size(call, (int64_t)count)),
                                      .values = values});
}

// ---- Naming and sharing ----

static bool is_within(const Label *label, const Label *ancestor)
{
    while (label && label != ancestor)
        label = label->parent;
    return label != NULL;
}

// Whether a `name =` lies between the label and the first one that it has in common with `other`.
static bool was_named_apart(const Label *label, const Label *other)
{
    for (; label; label = label->parent)
        if (label->is_explicit)
            return !is_within(other, label);
    return false;
}

static const char *sharing_problem(Arena *arena, const Parameter *first, const Parameter *second)
{
    if (first->subject && first->subject == second->subject)
        return NULL;
    if (!first->owner || !second->owner ||
        (!was_named_apart(first->owner, second->owner) &&
         !was_named_apart(second->owner, first->owner)))
        return "is the name of two unrelated parameters";
    if (!shape_equal(&first->shape, &second->shape))
        return arena_format(arena, "is shared, but has shape %s here and %s elsewhere",
                            shape_text(arena, &second->shape), shape_text(arena, &first->shape));
    return first->role == second->role ? NULL : "is shared, but only one of its uses is trainable";
}

static bool is_reserved(const char *name)
{
    static const char *const names[] = {STATE_SEED,      STATE_STEP,    STATE_DRAWS,
                                        STATE_DIVERGED,  RESULT_LOSS,   STATE_LEARNING_RATE,
                                        RESULT_ACCURACY, STATE_SAMPLES, STATE_STOPPED,
                                        TARGET_SPLIT,    "__metadata__"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    const char *last = strrchr(name, '.');
    return strncmp(name, "optimizer.", strlen("optimizer.")) == 0 ||
           strncmp(name, RESULT_METRIC, strlen(RESULT_METRIC)) == 0 ||
           strcmp(name, STATE_SAMPLINGS) == 0 || (last && strcmp(last, ".gradient") == 0);
}

// Returns whether all is well.
static bool name_parameter(Expander *expander, Parameter *parameter)
{
    Diagnostics *diagnostics = expander->diagnostics;
    const char *path = label_path(expander->arena, parameter->owner);
    if (*path)
        parameter->name = arena_format(expander->arena, "%s.%s", path, parameter->name);
    if (is_reserved(parameter->name)) {
        report_error(diagnostics, parameter->site->span,
                     "the parameter name '%s' is reserved for training", parameter->name);
        return false;
    }

    const Parameter *first = table_get_string(&expander->parameters_by_name, parameter->name);
    if (!first) {
        table_put_string(&expander->parameters_by_name, parameter->name, parameter);
        return true;
    }
    parameter->is_shared = true;
    const char *problem = sharing_problem(expander->arena, first, parameter);
    if (problem) {
        report_error(diagnostics, parameter->site->span, "'%s' %s", parameter->name, problem);
        report_note(diagnostics, first->site->span, "its first use is here");
        report_help(diagnostics, "give one of the calls a different 'name'");
    }
    return !problem;
}

void name_parameters(Expander *expander, size_t first)
{
    const Site *faulty = NULL;
    for (size_t i = first; i < expander->graph->parameters.count; i++) {
        Parameter *parameter = expander->graph->parameters.items[i];
        if (parameter->site != faulty && !name_parameter(expander, parameter))
            faulty = parameter->site;
    }
}
