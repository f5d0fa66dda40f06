// Expressions: names, lists, calls, operators, pipes and the stages they are made of.
#include "frontend/check/expander.h"

#include <stdlib.h>
#include <string.h>

// ---- Names ----

const Binding *find_binding(const Expander *expander, const char *name)
{
    const Frame *frame = expander->frame;
    const Binding *binding = table_get_string(&frame->bindings, name);
    if (binding || !frame->callee || frame->callee->in_prelude)
        return binding;
    binding = table_get_string(&expander->top.bindings, name);
    return binding && binding->order < frame->callee->order ? binding : NULL;
}

void bind_name(Expander *expander, Name name, Value value)
{
    Frame *frame = expander->frame;
    const Binding *earlier = table_get_string(&frame->bindings, name.text);
    if (earlier) {
        expander_error(expander, name.span, "'%s' is already defined", name.text);
        report_note(expander->diagnostics, earlier->span, "the first definition is here");
        report_help(expander->diagnostics, "a name is given once; choose another");
        return;
    }
    if (value.kind == VALUE_TENSOR && !frame->site && (!value.layer->name || !frame->callee))
        value.layer->name = name.text;
    Binding binding = {value, name.span, expander->order};
    table_put_string(&frame->bindings, name.text,
                     arena_copy(expander->arena, &binding, sizeof binding));
    LIST_PUSH(expander->arena, frame->names, name.text);
}

static Value evaluate_name(Expander *expander, Name name, bool allows_words)
{
    const Binding *binding = find_binding(expander, name.text);
    if (!binding && allows_words)
        return (Value){VALUE_WORD, user_span(expander, name.span), .text = name.text};
    if (!binding) {
        report_unknown_name(expander, name);
        return ERROR_VALUE;
    }
    Value value = binding->value;
    if (!expander->frame->site) {
        value.span = value.kind == VALUE_WORD ? value.span : name.span;
        value.purpose = NULL;
    }
    if (!allows_words)
        value.spelling = NULL;
    else if (is_option_word(name.text))
        value.spelling = name.text;
    return value;
}

// ---- Stages ----

static const Stage *bound_stage(const Expander *expander, const char *name)
{
    const Binding *binding = find_binding(expander, name);
    return binding && binding->value.kind == VALUE_STAGE ? binding->value.stage : NULL;
}

// Evaluates items[first…] and adds them to the link's arguments, which follow `position` others.
static bool add_arguments(Expander *expander, Link *link, ItemList items, size_t first,
                          size_t position)
{
    PassedList own = link->arguments; // may belong to a stage that is applied again
    link->arguments = (PassedList){0};
    FOR_EACH (argument, own) {
        LIST_PUSH(expander->arena, link->arguments, argument);
        position += !argument.name.text;
    }

    bool after_named = false;
    for (size_t i = first; i < items.count; i++) {
        Item item = items.items[i];
        if (after_named && !item.name.text) {
            expander_error(expander, item.value->span, "a positional argument follows a named one");
            return false;
        }
        after_named = item.name.text != NULL;
        int parameter = callee_parameter(link->callee, item.name.text, position++);
        LIST_PUSH(expander->arena, link->arguments,
                  (Passed){item.name, evaluate_for(expander, link->callee, parameter, item.value)});
    }
    return true;
}

// Appends what `name(items[first…])` does to a value.
static bool add_links(Expander *expander, Stage *stage, const Expression *call, size_t first)
{
    const Stage *bound = bound_stage(expander, call->name.text);
    if (bound && call->items.count == first) {
        FOR_EACH (link, bound->links) {
            if (!take_step(expander, call->span))
                return false;
            LIST_PUSH(expander->arena, stage->links, link);
        }
        return true;
    }
    if (bound && bound->links.count > 1) {
        expander_error(expander, call->span, "'%s' is a chain of stages, and takes no arguments",
                       call->name.text);
        return false;
    }

    Link link = bound ? bound->links.items[0]
                      : (Link){.callee = find_function(expander, call->name.text),
                               .span = user_span(expander, call->span)};
    if (!link.callee) {
        report_unknown_function(expander, call->name);
        return false;
    }
    if (!add_arguments(expander, &link, call->items, first, 1))
        return false;
    LIST_PUSH(expander->arena, stage->links, link);
    return true;
}

static void reject_stage(Expander *expander, const Expression *expression)
{
    if (expression->kind != EXPRESSION_OPERATOR || expression->items.count != 2) {
        expander_error(expander, expression->span, "expected a function or a call here");
        return;
    }
    const char *symbol = expression->name.text;
    expander_error(expander, expression->name.span,
                   "'%s' binds tighter than '->', so this pipes into a formula", symbol);
    report_help(expander->diagnostics, "put the pipe in parentheses: '(x -> f) %s y'", symbol);
}

static bool build_stage(Expander *expander, Stage *stage, const Expression *expression)
{
    if (expression->kind == EXPRESSION_NAME || expression->kind == EXPRESSION_CALL)
        return add_links(expander, stage, expression, 0);
    if (expression->kind != EXPRESSION_PIPE) {
        reject_stage(expander, expression);
        return false;
    }
    bool built = true;
    FOR_EACH (item, expression->items)
        built &= build_stage(expander, stage, item.value);
    return built;
}

Value apply_stage(Expander *expander, const Stage *stage, Value x)
{
    FOR_EACH (link, stage->links) {
        PassedList arguments = {0};
        x.span = x.span.source ? x.span : link.span;
        LIST_PUSH(expander->arena, arguments, (Passed){.value = x});
        FOR_EACH (argument, link.arguments)
            LIST_PUSH(expander->arena, arguments, argument);
        x = invoke(expander, link.callee, arguments, link.span);
    }
    return x;
}

// A name that holds a value and no function is that value, even where a stage is expected.
static bool looks_like_stage(const Expander *expander, const Expression *expression)
{
    if (expression->kind != EXPRESSION_NAME)
        return expression->kind == EXPRESSION_CALL || expression->kind == EXPRESSION_PIPE;
    return find_function(expander, expression->name.text) ||
           !find_binding(expander, expression->name.text);
}

Value evaluate_for(Expander *expander, const Callee *callee, int parameter,
                   const Expression *expression)
{
    if (parameter < 0 || !callee->takes_stage[parameter] || !looks_like_stage(expander, expression))
        return evaluate_argument(expander, expression);
    Stage *stage = NEW(expander->arena, Stage);
    if (!build_stage(expander, stage, expression))
        return ERROR_VALUE;
    return (Value){VALUE_STAGE, user_span(expander, expression->span), .stage = stage};
}

// ---- Calls, operators and pipes ----

Value evaluate_call(Expander *expander, const Callee *callee, const Expression *call)
{
    Link link = {.callee = callee};
    if (!add_arguments(expander, &link, call->items, 0, 0))
        return ERROR_VALUE;
    return invoke(expander, callee, link.arguments, user_span(expander, call->span));
}

static Value evaluate_named_call(Expander *expander, const Expression *call)
{
    if (!bound_stage(expander, call->name.text)) {
        const Callee *callee = find_function(expander, call->name.text);
        if (callee)
            return evaluate_call(expander, callee, call);
        report_unknown_function(expander, call->name);
        return ERROR_VALUE;
    }
    if (call->items.count == 0 || call->items.items[0].name.text) {
        expander_error(expander, call->span, "the stage '%s' needs a value to apply to",
                       call->name.text);
        return ERROR_VALUE;
    }
    Value x = evaluate(expander, call->items.items[0].value);
    Stage stage = {0};
    return add_links(expander, &stage, call, 1) ? apply_stage(expander, &stage, x) : ERROR_VALUE;
}

static Value evaluate_operator(Expander *expander, const Expression *expression)
{
    PassedList operands = {0};
    FOR_EACH (item, expression->items)
        LIST_PUSH(expander->arena, operands, (Passed){.value = evaluate(expander, item.value)});
    return invoke(expander, table_get_string(&expander->builtins, expression->name.text), operands,
                  user_span(expander, expression->name.span));
}

// `x + x -> f` is f(2x), which nobody who writes it means.
static void warn_of_missing_parentheses(Expander *expander, const Expression *head)
{
    if (head->kind != EXPRESSION_OPERATOR || head->parenthesized || head->items.count != 2 ||
        !strchr("+-", head->name.text[0]))
        return;
    const Expression *left = head->items.items[0].value;
    const Expression *right = head->items.items[1].value;
    if (left->kind != EXPRESSION_NAME || right->kind != EXPRESSION_NAME ||
        strcmp(left->name.text, right->name.text) != 0)
        return;
    const char *name = left->name.text;
    const char *symbol = head->name.text;
    report_warning(expander->diagnostics, head->span, "all of '%s %s %s' goes into the pipe", name,
                   symbol, name);
    report_help(expander->diagnostics, "a residual needs parentheses: '%s %s (%s -> f)'", name,
                symbol, name);
}

static Value evaluate_pipe(Expander *expander, const Expression *pipe)
{
    warn_of_missing_parentheses(expander, pipe->items.items[0].value);
    Value x = evaluate(expander, pipe->items.items[0].value);
    for (size_t i = 1; i < pipe->items.count && !expander->halted; i++) {
        Stage stage = {0};
        bool built = build_stage(expander, &stage, pipe->items.items[i].value);
        x = built ? apply_stage(expander, &stage, x) : ERROR_VALUE;
    }
    return x;
}

// ---- Any expression ----

bool take_step(Expander *expander, Span span)
{
    if (++expander->steps > MAX_STEPS && !expander->halted)
        expander_halt(expander, user_span(expander, span), MAX_STEPS, "expressions and calls");
    if (expander->depth > MAX_DEPTH && !expander->halted)
        expander_halt(expander, user_span(expander, span), MAX_DEPTH, "levels of nesting");
    return !expander->halted;
}

static Value evaluate_any(Expander *expander, const Expression *expression, bool allows_words);

static Value evaluate_list(Expander *expander, ItemList items, bool allows_words)
{
    ValueList *list = NEW(expander->arena, ValueList);
    bool failed = false;
    FOR_EACH (item, items) {
        LIST_PUSH(expander->arena, *list, evaluate_any(expander, item.value, allows_words));
        failed |= LIST_LAST(*list).kind == VALUE_ERROR;
    }
    return failed ? ERROR_VALUE : (Value){.kind = VALUE_LIST, .list = list};
}

static Value evaluate_by_kind(Expander *expander, const Expression *expression, bool allows_words)
{
    switch (expression->kind) {
    case EXPRESSION_NUMBER:
        return number_value(expression->number);
    case EXPRESSION_FLAG:
        return (Value){.kind = VALUE_FLAG, .number = expression->number};
    case EXPRESSION_STRING:
        return (Value){.kind = VALUE_STRING, .text = expression->name.text};
    case EXPRESSION_NAME:
        return evaluate_name(expander, expression->name, allows_words);
    case EXPRESSION_LIST:
        return evaluate_list(expander, expression->items, allows_words);
    case EXPRESSION_CALL:
        return evaluate_named_call(expander, expression);
    case EXPRESSION_OPERATOR:
        return evaluate_operator(expander, expression);
    case EXPRESSION_PIPE:
        return evaluate_pipe(expander, expression);
    }
    abort();
}

static Value evaluate_any(Expander *expander, const Expression *expression, bool allows_words)
{
    if (!take_step(expander, expression->span))
        return ERROR_VALUE;
    expander->depth++;
    Value value = evaluate_by_kind(expander, expression, allows_words);
    expander->depth--;
    if (expression->kind != EXPRESSION_NAME)
        value.span = user_span(expander, expression->span);
    return value;
}

Value evaluate(Expander *expander, const Expression *expression)
{
    return evaluate_any(expander, expression, false);
}

Value evaluate_argument(Expander *expander, const Expression *expression)
{
    return evaluate_any(expander, expression, true);
}
