// Expressions: names, lists, calls, operators, pipes and the partial calls they are made of.
#include "frontend/check/expander.h"

#include <stdlib.h>
#include <string.h>

// ---- Names ----

const Binding *find_binding(const Expander *expander, const char *name)
{
    const Frame *frame = expander->frame;
    for (const Counter *counter = frame->counter; counter; counter = counter->outer)
        if (strcmp(counter->name, name) == 0)
            return &counter->binding;
    const Binding *binding = table_get_string(&frame->bindings, name);
    if (binding || !frame->callee || frame->callee->in_prelude)
        return binding;
    binding = table_get_string(&expander->top.bindings, name);
    return binding && binding->order < frame->callee->order ? binding : NULL;
}

// As in `param bias: [n] = if bias then zeros else none`.
static bool replaces_argument(const Frame *frame, Name name, const Binding *earlier)
{
    if (!frame->callee)
        return false;
    const Statement *definition = frame->callee->definition;
    int parameter = callee_parameter(frame->callee, name.text, 0);
    if (parameter < 0 ||
        earlier->span.begin != definition->parameters.items[parameter].name.span.begin)
        return false;
    FOR_EACH (statement, definition->body)
        if (statement->kind == STATEMENT_PARAM && statement->name.span.begin == name.span.begin)
            return true;
    return false;
}

void bind_name(Expander *expander, Name name, Value value)
{
    Frame *frame = expander->frame;
    const Binding *earlier = table_get_string(&frame->bindings, name.text);
    if (earlier && !replaces_argument(frame, name, earlier)) {
        expander_error(expander, name.span, "'%s' is already defined", name.text);
        report_note(expander->diagnostics, earlier->span, "the first definition is here");
        report_help(expander->diagnostics, "a name is given once; choose another");
        return;
    }
    if (value.kind == VALUE_TENSOR && !frame->site && (!value.layer->name || !frame->callee))
        value.layer->name = name.text;
    if (value.kind == VALUE_TENSOR && value.layer->site == frame->site && !value.layer->purpose)
        value.layer->purpose = name.text;
    if (value.kind == VALUE_TENSOR && !frame->site)
        LIST_PUSH(expander->arena, expander->graph->named_values,
                  (NamedValue){frame->label, name.text, value.layer});
    Binding binding = {value, name.span, expander->order};
    table_put_string(&frame->bindings, name.text,
                     arena_copy(frame->scratch, &binding, sizeof binding));
    LIST_PUSH(frame->scratch, frame->names, name.text);
}

// Indices hide the model's names, which hide the language's. Absent if nothing has the name.
static Value look_up(Expander *expander, Name name)
{
    Value index = evaluate_index(expander, name);
    const Binding *binding = find_binding(expander, name.text);
    if (index.kind != VALUE_ABSENT || binding)
        return index.kind != VALUE_ABSENT ? index : binding->value;
    if (strcmp(name.text, "pi") == 0)
        return number_value(M_PI);
    if (strcmp(name.text, "none") == 0)
        return (Value){.kind = VALUE_NONE};
    if (strcmp(name.text, "trainable") == 0)
        return (Value){.kind = VALUE_FLAG, .number = !expander->context.frozen};
    if (strcmp(name.text, "training") != 0)
        return (Value){0};
    Call call = begin_call(expander, "training", user_span(expander, name.span),
                           expander->context.statement);
    return tensor_value(add_training_flag(&call));
}

static Value evaluate_name(Expander *expander, Name name, bool allows_words)
{
    Value value = look_up(expander, name);
    if (value.kind == VALUE_ABSENT && allows_words)
        return (Value){VALUE_WORD, user_span(expander, name.span), .text = name.text};
    if (value.kind == VALUE_ABSENT) {
        report_unknown_name(expander, name);
        return ERROR_VALUE;
    }
    value.span = value.span.source ? value.span : user_span(expander, name.span);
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

// ---- Conditions ----

const Expression *choose_branch(Expander *expander, const Expression *conditional, Value condition)
{
    if (value_is_numeric(condition))
        return conditional->items.items[condition.number != 0 ? 1 : 2].value;
    if (condition.kind == VALUE_ERROR)
        return NULL;
    expander_error(expander, condition.span,
                   "'if' chooses at compile time, but this condition is %s",
                   describe_value(expander, condition));
    report_help(expander->diagnostics, "to choose element by element, use 'where(c, a, b)'");
    return NULL;
}

static const Expression *decide(Expander *expander, const Expression *conditional)
{
    return choose_branch(expander, conditional,
                         evaluate(expander, conditional->items.items[0].value));
}

// ---- Partial calls ----

static const Partial *bound_partial(const Expander *expander, const char *name)
{
    const Binding *binding = find_binding(expander, name);
    return binding && binding->value.kind == VALUE_PARTIAL ? binding->value.partial : NULL;
}

// One for each copy, as a list.
static Value evaluate_copies(Expander *expander, const Callee *callee, int parameter,
                             const Expression *expression, Name name, Value count)
{
    Frame *frame = expander->frame;
    ValueList *copies = NEW(expander->arena, ValueList);
    Counter counter = {name.text, {.span = name.span}, frame->counter};
    frame->counter = &counter;
    bool failed = false;
    for (int i = 0; !failed && count.kind == VALUE_NUMBER && i < round(count.number); i++) {
        counter.binding.value = number_value(i);
        LIST_PUSH(expander->arena, *copies, evaluate_for(expander, callee, parameter, expression));
        failed = LIST_LAST(*copies).kind == VALUE_ERROR || !take_step(expander, name.span);
    }
    frame->counter = counter.outer;
    return failed ? ERROR_VALUE
                  : (Value){VALUE_LIST, user_span(expander, expression->span), .list = copies};
}

static bool counts_copies(const Callee *callee, int parameter)
{
    return callee->builtin && parameter >= 0 && callee_parameter(callee, "stage", 0) >= 0 &&
           parameter == callee_parameter(callee, "n", 0);
}

// Evaluates items[first…] and adds them to the link's arguments, which follow `position` others.
static bool add_arguments(Expander *expander, Arena *arena, Link *link, ItemList items,
                          size_t first, size_t position)
{
    PassedList own = link->arguments; // may belong to a partial call that is applied again
    link->arguments = (PassedList){0};
    FOR_EACH (argument, own) {
        LIST_PUSH(arena, link->arguments, argument);
        position += !argument.name.text;
    }

    bool after_named = false;
    Name counter = {0};
    Value count = {0};
    for (size_t i = first; i < items.count; i++) {
        Item item = items.items[i];
        if (after_named && !item.name.text) {
            expander_error(expander, item.value->span, "a positional argument follows a named one");
            return false;
        }
        after_named = item.name.text != NULL;
        int parameter = callee_parameter(link->callee, item.name.text, position++);
        Value value;
        if (item.value->kind == EXPRESSION_RANGE && counts_copies(link->callee, parameter)) {
            counter = item.value->name;
            value = count = evaluate(expander, item.value->items.items[0].value);
        } else if (counter.text && parameter >= 0 && link->callee->takes_partial[parameter]) {
            value = evaluate_copies(expander, link->callee, parameter, item.value, counter, count);
        } else {
            value = evaluate_for(expander, link->callee, parameter, item.value);
        }
        LIST_PUSH(arena, link->arguments, (Passed){item.name, value});
    }
    return true;
}

// Appends what `name(items[first…])` does to a value.
static bool add_links(Expander *expander, Partial *partial, const Expression *call, size_t first)
{
    const Partial *bound = bound_partial(expander, call->name.text);
    if (bound && call->items.count == first) {
        FOR_EACH (link, bound->links) {
            if (!take_step(expander, call->span))
                return false;
            LIST_PUSH(expander->arena, partial->links, link);
        }
        return true;
    }
    if (bound && bound->links.count > 1) {
        expander_error(expander, call->span,
                       "'%s' is a chain of partial calls, and takes no arguments", call->name.text);
        return false;
    }

    Link link = bound ? bound->links.items[0]
                      : (Link){.callee = find_function(expander, call->name.text),
                               .span = user_span(expander, call->span)};
    if (!link.callee) {
        report_unknown_function(expander, call->name);
        return false;
    }
    if (!add_arguments(expander, expander->arena, &link, call->items, first, 1))
        return false;
    LIST_PUSH(expander->arena, partial->links, link);
    return true;
}

static void reject_partial(Expander *expander, const Expression *expression)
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

static bool build_partial(Expander *expander, Partial *partial, const Expression *expression)
{
    if (expression->kind == EXPRESSION_NAME || expression->kind == EXPRESSION_CALL)
        return add_links(expander, partial, expression, 0);
    if (expression->kind == EXPRESSION_CONDITIONAL) {
        const Expression *branch = decide(expander, expression);
        return branch && build_partial(expander, partial, branch);
    }
    if (expression->kind != EXPRESSION_PIPE) {
        reject_partial(expander, expression);
        return false;
    }
    bool built = true;
    FOR_EACH (item, expression->items)
        built &= build_partial(expander, partial, item.value);
    return built;
}

Value apply_partial(Expander *expander, const Partial *partial, Value x)
{
    FOR_EACH (link, partial->links) {
        PassedList arguments = {0};
        x.span = x.span.source ? x.span : link.span;
        LIST_PUSH(expander->frame->scratch, arguments, (Passed){.value = x});
        FOR_EACH (argument, link.arguments)
            LIST_PUSH(expander->frame->scratch, arguments, argument);
        x = invoke(expander, link.callee, arguments, link.span);
    }
    return x;
}

// A name that holds a value and no function is that value, even where a partial call is expected.
static bool looks_like_partial(const Expander *expander, const Expression *expression)
{
    if (expression->kind == EXPRESSION_CONDITIONAL)
        return true;
    if (expression->kind != EXPRESSION_NAME)
        return expression->kind == EXPRESSION_CALL || expression->kind == EXPRESSION_PIPE;
    return find_function(expander, expression->name.text) ||
           !find_binding(expander, expression->name.text);
}

Value evaluate_for(Expander *expander, const Callee *callee, int parameter,
                   const Expression *expression)
{
    if (parameter < 0 || !callee->takes_partial[parameter] ||
        !looks_like_partial(expander, expression))
        return evaluate_argument(expander, expression);
    Partial *partial = NEW(expander->arena, Partial);
    if (!build_partial(expander, partial, expression))
        return ERROR_VALUE;
    return (Value){VALUE_PARTIAL, user_span(expander, expression->span), .partial = partial};
}

// ---- Calls, operators and pipes ----

Value evaluate_call(Expander *expander, const Callee *callee, const Expression *call)
{
    Link link = {.callee = callee};
    if (!add_arguments(expander, expander->frame->scratch, &link, call->items, 0, 0))
        return ERROR_VALUE;
    return invoke(expander, callee, link.arguments, user_span(expander, call->span));
}

static Value evaluate_named_call(Expander *expander, const Expression *call)
{
    if (!bound_partial(expander, call->name.text)) {
        if (reduces_over_indices(expander, call))
            return evaluate_reduction(expander, call);
        const Callee *callee = find_function(expander, call->name.text);
        if (callee)
            return evaluate_call(expander, callee, call);
        report_unknown_function(expander, call->name);
        return ERROR_VALUE;
    }
    if (call->items.count == 0 || call->items.items[0].name.text) {
        expander_error(expander, call->span, "the partial call '%s' needs a value to apply to",
                       call->name.text);
        return ERROR_VALUE;
    }
    Value x = evaluate(expander, call->items.items[0].value);
    Partial partial = {0};
    return add_links(expander, &partial, call, 1) ? apply_partial(expander, &partial, x)
                                                  : ERROR_VALUE;
}

static Value apply_builtin(Expander *expander, const char *name, PassedList arguments, Span span)
{
    return invoke(expander, table_get_string(&expander->builtins, name), arguments,
                  user_span(expander, span));
}

static Value evaluate_operator(Expander *expander, const Expression *expression)
{
    const char *symbol = expression->name.text;
    bool is_or = strcmp(symbol, "or") == 0, is_logical = is_or || strcmp(symbol, "and") == 0;
    bool takes_words = strcmp(symbol, "==") == 0 || strcmp(symbol, "!=") == 0;
    PassedList operands = {0};
    FOR_EACH (item, expression->items) {
        Value operand = (takes_words ? evaluate_argument : evaluate)(expander, item.value);
        if (is_logical && item_index == 0 && value_is_numeric(operand) &&
            (operand.number != 0) == is_or)
            return number_value(is_or);
        LIST_PUSH(expander->frame->scratch, operands, (Passed){.value = operand});
    }
    return apply_builtin(expander, symbol, operands, expression->name.span);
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
        Partial partial = {0};
        bool built = build_partial(expander, &partial, pipe->items.items[i].value);
        x = built ? apply_partial(expander, &partial, x) : ERROR_VALUE;
    }
    return x;
}

// ---- Any expression ----

bool take_step(Expander *expander, Span span)
{
    if (expander->halted || expander->frame->site)
        return !expander->halted;
    if (++expander->steps > MAX_STEPS)
        expander_halt(expander, span, MAX_STEPS, "expressions and calls");
    else if (expander->depth > MAX_DEPTH)
        expander_halt(expander, span, MAX_DEPTH, "levels of nesting");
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

// Training and inference share one graph, so `if training` needs both of its branches.
static Value evaluate_conditional(Expander *expander, const Expression *conditional,
                                  bool allows_words)
{
    Value condition = evaluate(expander, conditional->items.items[0].value);
    if (condition.kind != VALUE_TENSOR || !condition.layer->is_phase) {
        const Expression *branch = choose_branch(expander, conditional, condition);
        return branch ? evaluate_any(expander, branch, allows_words) : ERROR_VALUE;
    }
    PassedList arguments = {0};
    FOR_EACH (item, conditional->items)
        LIST_PUSH(expander->arena, arguments,
                  (Passed){.value = item_index ? evaluate(expander, item.value) : condition});
    return apply_builtin(expander, "where", arguments, conditional->span);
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
    case EXPRESSION_SUBSCRIPT:
        return evaluate_subscript(expander, expression);
    case EXPRESSION_CONDITIONAL:
        return evaluate_conditional(expander, expression, allows_words);
    case EXPRESSION_RANGE:
        expander_error(expander, user_span(expander, expression->span),
                       "'%s: ...' names an index, which belongs on the left of '=', after 'over "
                       "=', or in 'repeat'",
                       expression->name.text);
        report_help(expander->diagnostics, "a named argument is written '%s = ...'",
                    expression->name.text);
        return ERROR_VALUE;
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
