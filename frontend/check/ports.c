// Inputs, targets, outputs, and the run-time sizes that they bring.
#include "frontend/check/expander.h"

#include <string.h>

const Declared *evaluate_type(Call *call, const Expression *expression)
{
    Expander *expander = call->expander;
    const Callee *builtin = expression->kind == EXPRESSION_CALL && *expression->name.text != '_'
                                ? table_get_string(&expander->builtins, expression->name.text)
                                : NULL;
    Value type =
        builtin ? evaluate_call(expander, builtin, expression) : evaluate(expander, expression);
    if (type.kind == VALUE_TYPE)
        return type.declared;
    reject_value(call, type, "a type: ff(...), rnn(...), cnn(...), cnn3d(...) or tensor(...)");
    return NULL;
}

static Port *add_port(Expander *expander, const Statement *statement, Role role)
{
    Port *port = NEW(expander->arena, Port);
    *port = (Port){.name = statement->name.text, .role = role, .span = statement->name.span};
    LIST_PUSH(expander->arena, expander->graph->ports, port);
    return port;
}

static const char *port_type_text(Arena *arena, const Declared *declared)
{
    Writer text = {.arena = arena};
    bool is_tensor = declared->kind == KIND_TENSOR;
    bool positional = declared->kind != KIND_RNN;
    writer_print(&text, "%s(%s", kind_name(declared->kind),
                 size_text(declared->extents[!is_tensor]));
    for (int axis = is_tensor ? 1 : AXIS_TIME; axis < declared->rank; axis++) {
        positional &= declared->extents[axis] != NULL;
        if (declared->extents[axis])
            writer_print(&text, ", %s%s%s", positional ? "" : kind_axis_name(declared->kind, axis),
                         positional ? "" : " = ", size_text(declared->extents[axis]));
    }
    if (declared->indices || declared->stored)
        writer_print(&text, ", dtype = %s", dtype_words[declared->stored]);
    if (declared->channels_last != (declared->kind == KIND_RNN))
        writer_print(&text, ", layout = %s", layout_words[declared->channels_last]);
    if (declared->shared)
        writer_append(&text, ", shared = true");
    writer_append(&text, ")");
    return writer_text(&text);
}

static void give_type(Call *call, Port *port, const Declared *declared)
{
    port->type_text = port_type_text(call->arena, declared);
    port->channels_last = declared->channels_last;
    port->indices = declared->indices;
    port->stored = declared->stored;
}

static Shape port_shape(Graph *graph, const Port *port, const Declared *declared)
{
    Shape shape = {0};
    for (int axis = 0; axis < declared->rank; axis++) {
        const Size *extent = declared->extents[axis];
        if (!extent)
            extent = axis == AXIS_BATCH
                         ? graph->batch->value
                         : graph_add_free_size(graph, port, kind_axis_name(declared->kind, axis));
        shape_append(&shape, extent);
        bool is_sequence =
            declared->rank == kind_rank(KIND_RNN) && shape.extents[0] == graph->batch->value;
        graph_use_size(graph, port, extent, is_sequence && axis == kind_time_axis(declared->kind));
    }
    return shape;
}

Value expand_data(Call *call, const Statement *statement, Role role)
{
    call->label->is_explicit = true;
    const Declared *declared = evaluate_type(call, statement->type);
    if (!declared)
        return ERROR_VALUE;
    if (declared->wants_gradient && (role != ROLE_INPUT || declared->indices))
        call_error(call, statement->type->span, "only an input of real numbers has a gradient");

    Port *port = add_port(call->expander, statement, role);
    give_type(call, port, declared);
    port->wants_gradient = declared->wants_gradient;
    port->shared = declared->shared;

    Type type = {declared->kind, port_shape(call->graph, port, declared), declared->indices, NULL};
    port->layer = ADD_LAYER(call, lower_port, type, NULL);
    port->layer->port = port;
    port->layer->target = role == ROLE_TARGET ? port : NULL;
    return tensor_value(call->failed ? NULL : port->layer);
}

static bool has_type(Call *call, const Layer *layer, const Declared *declared)
{
    bool fits = layer->type.kind == declared->kind && layer->type.shape.rank == declared->rank;
    for (int axis = 0; fits && axis < declared->rank; axis++)
        fits = !declared->extents[axis] ||
               graph_resolve(call->graph, declared->extents[axis]) == extent_of(call, layer, axis);
    return fits;
}

static void declare_output(Call *call, const Statement *statement, Port *port)
{
    const Declared *declared = evaluate_type(call, statement->type);
    if (!declared)
        return;
    give_type(call, port, declared);
    if (declared->wants_gradient || declared->shared)
        call_error(call, statement->type->span, "an output's type takes only 'dtype' and 'layout'");
    else if (!has_type(call, port->layer, declared))
        call_error(call, statement->type->span, "'%s' is declared as %s, but its value is %s %s",
                   port->name, port->type_text, kind_name(port->layer->type.kind),
                   type_shape_text(call->graph, &port->layer->type));
}

Value add_output(Call *call, const Statement *statement, Value value)
{
    Layer *layer = as_tensor(call, value);
    if (!layer)
        return ERROR_VALUE;
    if (layer->target) {
        call_error(call, statement->name.span, "the output '%s' depends on the target '%s'",
                   statement->name.text, layer->target->name);
        report_note(call->diagnostics, layer->target->span, "a target is there only in training");
        report_help(call->diagnostics, "declare it as an input");
    } else if (layer->type.kind == KIND_STEP) {
        reject_operand(call, layer, "turn the steps back into a sequence with 'ff_to_rnn'",
                       "an output cannot be the separate steps of a sequence");
    }
    Port *port = add_port(call->expander, statement, ROLE_OUTPUT);
    port->layer = layer;
    port->channels_last = layer->type.kind == KIND_RNN;
    port->indices = layer->type.indices;
    if (statement->type)
        declare_output(call, statement, port);
    return value;
}

static Node *lower_declared_size(Lowering *at)
{
    return build_size(at->builder, at->real, at->layer->formula);
}

Value expand_size_statement(Call *call, const Statement *statement)
{
    if (strcmp(statement->name.text, "batch") == 0) {
        call_error(call, statement->name.span,
                   "'batch' is a size already, and needs no declaration");
        return ERROR_VALUE;
    }
    call->label->is_explicit = true;
    Layer *layer = ADD_LAYER(call, lower_declared_size, (Type){.kind = KIND_SCALAR}, NULL);
    layer->formula = graph_declare_size(call->graph, statement->name.text, statement->name.span);
    layer->wholeness = WHOLENESS_WHOLE;
    return tensor_value(layer);
}
