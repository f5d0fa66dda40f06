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

static ValueList splice_lists(Arena *arena, ValueList values)
{
    ValueList spliced = {0};
    FOR_EACH (value, values) {
        ValueList elements =
            value.kind == VALUE_LIST ? *value.list : (ValueList){&value, .count = 1};
        FOR_EACH (element, elements)
            LIST_PUSH(arena, spliced, element);
    }
    return spliced;
}

// Also a statistic. One whose initialiser is `none` is left out.
static Value expand_param(Expander *expander, const Statement *statement)
{
    Value sizes = evaluate(expander, statement->type);
    Value initial = evaluate_argument(expander, statement->value);
    if (initial.kind == VALUE_NONE)
        return initial;
    initial.purpose = statement->name.text;
    bool is_trained = statement->kind == STATEMENT_PARAM;
    Call call = begin_statement(expander, is_trained ? "param" : "statistic", statement);
    call.label->holds_parameters = true;

    Shape shape = {0};
    ValueList extents =
        sizes.kind == VALUE_LIST ? splice_lists(call.arena, *sizes.list) : (ValueList){0};
    if (sizes.kind != VALUE_LIST || extents.count > MAX_TENSOR_RANK)
        reject_value(&call, sizes, "a list of up to eight sizes");
    else
        FOR_EACH (size, extents)
            shape_append(&shape, constant_size(&call, as_whole(&call, size, 1)));
    const Initializer *initializer = as_initializer(&call, initial);
    if (call.failed)
        return ERROR_VALUE;
    Layer *layer = add_declared_parameter(&call, is_trained ? ROLE_PARAMETER : ROLE_STATISTIC,
                                          statement->name.text, shape, *initializer);
    if (!is_trained)
        LIST_PUSH(call.arena, expander->frame->states, layer);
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

// ---- Values ----

static Value evaluate_value(Expander *expander, const Statement *statement)
{
    return statement->indices ? evaluate_indexed(expander, statement->indices, statement->value)
                              : evaluate(expander, statement->value);
}

static Value expand_port(Expander *expander, const Statement *statement, const char *keyword,
                         Role role)
{
    Value value = role == ROLE_OUTPUT ? evaluate_value(expander, statement) : (Value){0};
    Call call = begin_statement(expander, keyword, statement);
    return role == ROLE_OUTPUT ? add_output(&call, statement, value)
                               : expand_data(&call, statement, role);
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

static Value advance_state(Expander *expander, Name primed, Value next)
{
    const char *name = without_prime(expander->arena, primed.text);
    const Binding *binding = table_get_string(&expander->frame->bindings, name);
    if (binding && binding->value.kind == VALUE_ERROR)
        return ERROR_VALUE;
    Call call =
        begin_call(expander, "next", user_span(expander, primed.span), expander->context.statement);
    FOR_EACH (state, expander->frame->states)
        if (binding && binding->value.kind == VALUE_TENSOR && binding->value.layer == state)
            return tensor_value(
                (state->parameter ? add_next_statistic : add_next_state)(&call, state, next));
    call_error(&call, primed.span, "%s sets the next value of a state, but '%s' is none",
               primed.text, name);
    report_help(call.diagnostics, "declare it in the same def: 'state %s: ff(units)'", name);
    return ERROR_VALUE;
}

static Value settle_value(Expander *expander, Name name, Value value)
{
    return is_primed(name.text) ? advance_state(expander, name, value) : value;
}

// Binds all the names but the first, and returns that one's value.
static Value expand_value(Expander *expander, const Statement *statement)
{
    Value value = evaluate_value(expander, statement);
    size_t count = statement->more_names.count + 1;
    if (count == 1)
        return settle_value(expander, statement->name, value);
    bool fits = value.kind == VALUE_LIST && value.list->count == count;
    if (!fits && value.kind != VALUE_ERROR)
        expander_error(expander, value.span, "%zu names need as many results, but this gives %s",
                       count, describe_value(expander, value));
    FOR_EACH (item, statement->more_names)
        bind_name(expander, item.name,
                  fits ? settle_value(expander, item.name, value.list->items[item_index + 1])
                       : ERROR_VALUE);
    return fits ? settle_value(expander, statement->name, value.list->items[0]) : ERROR_VALUE;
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

// ---- What a model has once ----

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
        return expand_port(expander, statement, "input", ROLE_INPUT);
    case STATEMENT_TARGET:
        return expand_port(expander, statement, "target", ROLE_TARGET);
    case STATEMENT_OUTPUT:
        return expand_port(expander, statement, "output", ROLE_OUTPUT);
    case STATEMENT_VALUE:
        return expand_value(expander, statement);
    case STATEMENT_SIZE: {
        Call call = begin_statement(expander, "size", statement);
        return expand_size_statement(&call, statement);
    }
    case STATEMENT_METRIC:
        return expand_metric(expander, statement);
    case STATEMENT_REQUIRE:
        return expand_require(expander, statement);
    case STATEMENT_IMPORT: // resolve_imports has left none
        break;
    case STATEMENT_PARAM:
    case STATEMENT_STATISTIC:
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
        define_function(expander, statement);
        return (Value){0};
    case STATEMENT_TRAIN:
        return expand_train(expander, statement);
    case STATEMENT_ENSEMBLE:
        expand_ensemble(expander, statement);
        return (Value){0};
    case STATEMENT_ENTRY:
        expand_entry(expander, statement);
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

    const char *part = statement->kind == STATEMENT_TRAIN && !name.text
                           ? "loss"
                           : without_prime(expander->arena, name.text);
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
    FOR_EACH (statement, definition->body) {
        result = expander->halted ? ERROR_VALUE : expand_counted(expander, statement);
        if (statement->kind == STATEMENT_REQUIRE && result.kind == VALUE_ERROR)
            return ERROR_VALUE;
    }
    return check_states_advance(expander, definition) ? result : ERROR_VALUE;
}
