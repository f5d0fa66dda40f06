// Statements, at the top level and in the body of a def.
#include "frontend/check/expander.h"

#include <stdlib.h>
#include <string.h>

static Call begin_statement(Expander *expander, const char *keyword, const Statement *statement)
{
    Span span = statement->name.text ? statement->name.span : statement->span;
    return begin_call(expander, keyword, user_span(expander, span), expander->context.statement);
}

// ---- Constants and parameters ----

static bool holds_tensor(Value value)
{
    if (value.kind == VALUE_LIST)
        FOR_EACH (element, *value.list)
            if (element.kind == VALUE_TENSOR)
                return true;
    return value.kind == VALUE_TENSOR;
}

static Value expand_const(Expander *expander, const Statement *statement)
{
    const Expression *override = expander->frame->callee
                                     ? NULL
                                     : table_get_string(&expander->overrides, statement->name.text);
    Value value = evaluate(expander, statement->value);
    if (override)
        value = evaluate(expander, override);
    if (!holds_tensor(value))
        return value;
    expander_error(expander, value.span, "a const must be known at compile time, but this is %s",
                   describe_value(expander, value));
    return ERROR_VALUE;
}

static Value expand_param(Expander *expander, const Statement *statement)
{
    Value sizes = evaluate(expander, statement->type);
    Value initial = evaluate_argument(expander, statement->value);
    initial.purpose = statement->name.text;
    Call call = begin_statement(expander, "param", statement);
    call.label->holds_parameters = true;

    Shape shape = {0};
    if (sizes.kind != VALUE_LIST || sizes.list->count > MAX_WINDOW_RANK + 2)
        reject_value(&call, sizes, "a list of up to six sizes");
    else
        FOR_EACH (size, *sizes.list)
            shape_append(&shape, constant_size(&call, as_whole(&call, size, 1)));
    const Initializer *initializer = as_initializer(&call, initial);
    if (call.failed)
        return ERROR_VALUE;
    Layer *layer = add_declared_parameter(&call, statement->name.text, shape, *initializer);
    return tensor_value(call.failed ? NULL : layer);
}

static void add_ignored(Call *call, Value pattern)
{
    if (pattern.kind == VALUE_STRING)
        LIST_PUSH(call->arena, call->graph->ignored, pattern.text);
    else
        reject_value(call, pattern, "a name such as \"h.*.attn.bias\", or a list of them");
}

static void expand_ignore(Expander *expander, const Statement *statement)
{
    Value patterns = evaluate(expander, statement->value);
    Call call = begin_statement(expander, "ignore", statement);
    if (patterns.kind != VALUE_LIST)
        add_ignored(&call, patterns);
    else
        FOR_EACH (pattern, *patterns.list)
            add_ignored(&call, pattern);
}

// ---- Inputs, targets and outputs ----

// After a colon, ff, rnn and cnn are the types even if a def has taken the name.
static const Declared *evaluate_type(Call *call, const Expression *expression)
{
    Expander *expander = call->expander;
    const Callee *builtin = expression->kind == EXPRESSION_CALL && *expression->name.text != '_'
                                ? table_get_string(&expander->builtins, expression->name.text)
                                : NULL;
    Value type =
        builtin ? evaluate_call(expander, builtin, expression) : evaluate(expander, expression);
    if (type.kind == VALUE_TYPE)
        return type.declared;
    reject_value(call, type, "a type: ff(...), rnn(...) or cnn(...)");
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
    writer_print(&text, "%s(%d", kind_name(declared->kind), (int)declared->extents[AXIS_FEATURES]);
    bool positional = declared->kind == KIND_CNN && declared->extents[AXIS_HEIGHT];
    for (int axis = AXIS_TIME; axis < declared->rank; axis++)
        if (declared->extents[axis])
            writer_print(&text, ", %s%s%d", positional ? "" : kind_axis_name(declared->kind, axis),
                         positional ? "" : " = ", (int)declared->extents[axis]);
    if (declared->indices)
        writer_append(&text, ", dtype = i32");
    if (declared->channels_last != (declared->kind == KIND_RNN))
        writer_print(&text, ", layout = %s", layout_words[declared->channels_last]);
    if (declared->shared)
        writer_append(&text, ", shared = true");
    writer_append(&text, ")");
    return writer_text(&text);
}

static Value expand_data(Expander *expander, const Statement *statement, Role role)
{
    Graph *graph = expander->graph;
    Call call = begin_statement(expander, role == ROLE_INPUT ? "input" : "target", statement);
    call.label->is_explicit = true;
    const Declared *declared = evaluate_type(&call, statement->type);
    if (!declared)
        return ERROR_VALUE;
    if (declared->wants_gradient && (role != ROLE_INPUT || declared->indices))
        call_error(&call, statement->type->span, "only an input of real numbers has a gradient");

    Port *port = add_port(expander, statement, role);
    port->type_text = port_type_text(expander->arena, declared);
    port->channels_last = declared->channels_last;
    port->wants_gradient = declared->wants_gradient;
    port->shared = declared->shared;

    Type type = {declared->kind, SHAPE(graph->batch->value), declared->indices, NULL};
    for (int axis = AXIS_FEATURES; axis < declared->rank; axis++)
        shape_append(&type.shape,
                     declared->extents[axis]
                         ? constant_size(&call, declared->extents[axis])
                         : graph_add_free_size(graph, port, kind_axis_name(type.kind, axis)));
    port->layer = ADD_LAYER(&call, lower_port, type, NULL);
    port->layer->port = port;
    port->layer->target = role == ROLE_TARGET ? port : NULL;
    return tensor_value(call.failed ? NULL : port->layer);
}

static Value expand_output(Expander *expander, const Statement *statement)
{
    Value value = evaluate(expander, statement->value);
    Call call = begin_statement(expander, "output", statement);
    Layer *layer = as_tensor(&call, value);
    if (!layer)
        return ERROR_VALUE;
    if (layer->target) {
        call_error(&call, statement->name.span, "the output '%s' depends on the target '%s'",
                   statement->name.text, layer->target->name);
        report_note(call.diagnostics, layer->target->span, "a target is there only in training");
        report_help(call.diagnostics, "declare it as an input");
    } else if (layer->type.kind == KIND_STEP) {
        reject_operand(&call, layer, "turn the steps back into a sequence with 'ff_to_rnn'",
                       "an output cannot be the separate steps of a sequence");
    }
    Port *port = add_port(expander, statement, ROLE_OUTPUT);
    port->layer = layer;
    port->channels_last = layer->type.kind == KIND_RNN;
    return value;
}

// ---- Cells ----

static Value expand_state(Expander *expander, const Statement *statement)
{
    Call call = begin_statement(expander, "state", statement);
    const Declared *declared = evaluate_type(&call, statement->type);
    Value initial = statement->value ? evaluate(expander, statement->value) : number_value(0);
    Layer *state = declared ? add_state(&call, declared, initial) : NULL;
    if (state)
        LIST_PUSH(expander->arena, expander->frame->states, state);
    return tensor_value(state);
}

static bool is_primed(const char *name)
{
    return name && strchr(name, '\'');
}

static const char *without_prime(Arena *arena, const char *name)
{
    return is_primed(name) ? arena_substring(arena, name, strlen(name) - 1) : name;
}

static Value expand_next_state(Expander *expander, const Statement *statement)
{
    Value next = evaluate(expander, statement->value);
    const char *name = without_prime(expander->arena, statement->name.text);
    const Binding *binding = table_get_string(&expander->frame->bindings, name);
    if (binding && binding->value.kind == VALUE_ERROR)
        return ERROR_VALUE;
    Call call = begin_statement(expander, "next", statement);
    FOR_EACH (state, expander->frame->states)
        if (binding && binding->value.kind == VALUE_TENSOR && binding->value.layer == state)
            return tensor_value(add_next_state(&call, state, next));
    call_error(&call, statement->name.span, "%s sets the next value of a state, but '%s' is none",
               statement->name.text, name);
    report_help(call.diagnostics, "declare it in the same def: 'state %s: ff(units)'", name);
    return ERROR_VALUE;
}

static bool check_states_advance(Expander *expander, const Statement *definition)
{
    bool advance = true;
    FOR_EACH (statement, definition->body) {
        const char *name = statement->name.text;
        if (statement->kind != STATEMENT_STATE ||
            table_get_string(&expander->frame->bindings,
                             arena_format(expander->arena, "%s'", name)))
            continue;
        expander_error(expander, statement->name.span, "the state '%s' has no next value", name);
        report_help(expander->diagnostics, "add a line \"%s' = ...\"", name);
        advance = false;
    }
    return advance;
}

// ---- Training ----

static bool check_first(Expander *expander, const Statement **first, const Statement *statement,
                        const char *keyword)
{
    if (!*first) {
        *first = statement;
        return true;
    }
    expander_error(expander, statement->span, "a model has only one '%s' statement", keyword);
    report_note(expander->diagnostics, (*first)->span, "the first is here");
    return false;
}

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

static void expand_optimizer(Expander *expander, const Expression *expression)
{
    const Callee *bare =
        expression->kind == EXPRESSION_NAME && !find_binding(expander, expression->name.text)
            ? find_function(expander, expression->name.text)
            : NULL;
    Value value = bare ? evaluate_call(expander, bare, expression) : evaluate(expander, expression);
    Call call = begin_call(expander, "with", expression->span, expander->context.statement);
    if (value.kind == VALUE_OPTIMIZER)
        expander->graph->optimizer = *value.optimizer;
    else
        reject_value(&call, value, "an optimizer such as adam()");
}

static void expand_train(Expander *expander, const Statement *statement)
{
    if (!check_first(expander, &expander->train, statement, "train"))
        return;
    size_t parameters_before = expander->graph->parameters.count;
    expander->in_train = true;
    Value loss = evaluate(expander, statement->value);
    expander->in_train = false;
    check_layers_are_named(expander, parameters_before);

    Call call = begin_call(expander, "train", statement->value->span, expander->context.statement);
    if (loss.kind != VALUE_TENSOR)
        reject_value(&call, loss, "a loss that depends on the model");
    else if (loss.layer->type.kind != KIND_SCALAR)
        reject_operand(&call, loss.layer, "reduce it with 'mean(...)' or 'sum(...)'",
                       "'train' needs a scalar loss");
    else
        expander->graph->loss = loss.layer;
    expand_optimizer(expander, statement->optimizer);
}

static void expand_ensemble(Expander *expander, const Statement *statement)
{
    Call call = begin_statement(expander, "ensemble", statement);
    if (check_first(expander, &expander->ensemble, statement, "ensemble"))
        expander->graph->members = as_whole(&call, evaluate(expander, statement->value), 1);
}

// ---- Any statement ----

// Returns what the statement names or returns, if anything.
static Value expand_by_kind(Expander *expander, const Statement *statement)
{
    switch (statement->kind) {
    case STATEMENT_CONST:
        return expand_const(expander, statement);
    case STATEMENT_INPUT:
        return expand_data(expander, statement, ROLE_INPUT);
    case STATEMENT_TARGET:
        return expand_data(expander, statement, ROLE_TARGET);
    case STATEMENT_VALUE:
        return is_primed(statement->name.text) ? expand_next_state(expander, statement)
                                               : evaluate(expander, statement->value);
    case STATEMENT_OUTPUT:
        return expand_output(expander, statement);
    case STATEMENT_PARAM:
        return expand_param(expander, statement);
    case STATEMENT_STATE:
        return expand_state(expander, statement);
    case STATEMENT_RETURN:
        if (!expander->frame->callee)
            expander_error(expander, statement->span, "'return' belongs in the body of a def");
        return evaluate(expander, statement->value);
    case STATEMENT_MODEL:
        if (check_first(expander, &expander->model, statement, "model"))
            expander->graph->name = statement->name.text;
        return (Value){0};
    case STATEMENT_DEF:
        define_function(expander, statement, false);
        return (Value){0};
    case STATEMENT_TRAIN:
        expand_train(expander, statement);
        return (Value){0};
    case STATEMENT_ENSEMBLE:
        expand_ensemble(expander, statement);
        return (Value){0};
    case STATEMENT_IGNORE:
        expand_ignore(expander, statement);
        return (Value){0};
    }
    abort();
}

static Value expand_counted(Expander *expander, const Statement *statement)
{
    Name name = statement->name;
    if (is_primed(name.text) && statement->kind != STATEMENT_VALUE)
        expander_error(expander, name.span, "a prime marks only the next value of a state");
    if (name.text && strlen(name.text) > MAX_NAME_LENGTH)
        expander_error(expander, name.span, "a name can have at most %d characters",
                       MAX_NAME_LENGTH);

    const char *part =
        statement->kind == STATEMENT_TRAIN ? "loss" : without_prime(expander->arena, name.text);
    Label *outer = begin_counting(expander, expander->frame->label, part);
    Value value = expand_by_kind(expander, statement);
    end_counting(expander, outer);
    if (name.text && value.kind != VALUE_ABSENT)
        bind_name(expander, name, value);
    return value;
}

void expand_statement(Expander *expander, const Statement *statement)
{
    int errors_before = expander->diagnostics->error_count;
    size_t parameters_before = expander->graph->parameters.count;
    expander->order++;
    expand_counted(expander, statement);
    if (expander->diagnostics->error_count == errors_before)
        name_parameters(expander, parameters_before);
}

Value expand_body(Expander *expander, const Statement *definition)
{
    Value result = ERROR_VALUE;
    FOR_EACH (statement, definition->body)
        result = expander->halted ? ERROR_VALUE : expand_counted(expander, statement);
    return check_states_advance(expander, definition) ? result : ERROR_VALUE;
}
