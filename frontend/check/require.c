// `require condition else "message"`. What the compiler cannot decide is left to each call of the
// library: a comparison of run-time sizes before it starts, and anything else as it computes.
#include "frontend/check/expander.h"
#include "support/text.h"

#include <string.h>

// ---- The message ----

// The value of the expression between braces, or an absent one if that is none, or an unknown name.
static Value evaluate_quoted(Expander *expander, const char *text, size_t length)
{
    Arena *arena = expander->arena;
    const char *line = arena_format(arena, "return %.*s", (int)length, text);
    Source source = {"message", line, strlen(line)};
    StatementList statements;
    if (!parse_source(arena, arena_copy(arena, &source, sizeof source),
                      &(Diagnostics){.arena = arena}, &statements))
        return (Value){0};
    Value value = evaluate_argument(expander, statements.items[0]->value);
    return value.kind == VALUE_WORD && !is_option_word(value.text) ? (Value){0} : value;
}

static const Size *formula_of(const Call *call, Value value)
{
    if (value.kind == VALUE_TENSOR && value.layer->type.kind == KIND_SCALAR)
        return graph_resolve(call->graph, value.layer->formula);
    bool is_whole = value.kind == VALUE_NUMBER && value.number == floor(value.number) &&
                    fabs(value.number) <= INT32_MAX;
    return is_whole ? constant_size(call, (int64_t)value.number) : NULL;
}

// NULL for data, whose value no message has.
static const char *quote(const Call *call, Value value, const Requirement *sizes)
{
    const Size *formula = formula_of(call, value);
    if (formula && sizes && (formula == sizes->left || formula == sizes->right))
        return formula == sizes->left ? "{left}" : "{right}";
    if (formula)
        return size_text(formula);
    if (value.kind == VALUE_STRING || value.kind == VALUE_WORD)
        return value.text;
    return value.kind == VALUE_TENSOR && sizes ? NULL : describe_value(call->expander, value);
}

// With each {expression} replaced by its value. `sizes` is given for a message at run time, which
// ends at the comma before any data that it would quote.
static const char *fill_in(const Call *call, const Expression *string, const Requirement *sizes)
{
    Writer text = {.arena = call->arena};
    size_t clause = 0;
    for (const char *rest = string->name.text; *rest; rest++) {
        const char *end = *rest == '{' ? strpbrk(rest + 1, "{}") : NULL;
        Value value = end && *end == '}'
                          ? evaluate_quoted(call->expander, rest + 1, (size_t)(end - rest - 1))
                          : (Value){0};
        if (value.kind == VALUE_ABSENT) {
            clause = *rest == ',' ? text.length : clause;
            writer_print(&text, "%c", *rest);
            continue;
        }
        const char *quoted = quote(call, value, sizes);
        if (!quoted && clause)
            return text_made_safe(call->arena,
                                  arena_substring(call->arena, writer_text(&text), clause), "");
        writer_append(&text, quoted ? quoted : "?");
        rest = end;
    }
    return text_made_safe(call->arena, writer_text(&text), "");
}

// ---- At compile time ----

static void note_operands(Call *call, const Expression *expression, Table *noted)
{
    const Binding *binding = expression->kind == EXPRESSION_NAME
                                 ? find_binding(call->expander, expression->name.text)
                                 : NULL;
    const Layer *x = binding && binding->value.kind == VALUE_TENSOR ? binding->value.layer : NULL;
    if (x && x->type.kind != KIND_SCALAR && !table_get_pointer(noted, x)) {
        table_put_pointer(noted, x, x);
        note_operand(call, x);
    }
    FOR_EACH (item, expression->items)
        note_operands(call, item.value, noted);
}

// The fault is the caller's, so it is shown at the call.
static void report_failure(Call *call, const Statement *statement)
{
    Expander *expander = call->expander;
    const char *message = fill_in(call, statement->message, NULL);
    const char *advice = statement->advice ? fill_in(call, statement->advice, NULL) : NULL;
    Frame *frame = expander->frame;
    if (!frame->callee) {
        expander_error(expander, statement->value->span, "%s", message);
    } else if (frame->site) {
        expander_error(expander, frame->site->span, "'%s' %s", frame->site->function, message);
    } else {
        expander->frame = frame->caller;
        expander_error(expander, frame->span, "'%s' %s", frame->callee->name, message);
        report_note(expander->diagnostics, statement->value->span, "it requires this");
        expander->frame = frame;
    }
    note_operands(call, statement->value, &(Table){.arena = call->arena});
    if (advice)
        report_help(expander->diagnostics, "%s", advice);
}

// ---- At run time ----

static Node *lower_data_check(Lowering *at)
{
    Builder *builder = at->builder;
    Node *fails = build_with_constant(builder, OP_EQUAL, at->operands.items[0], 0);
    Node *present = lower_own_presence(at);
    lower_fault(at, present ? build_binary(builder, OP_MINIMUM, fails, present) : fails,
                arena_format(builder->module->arena, "does not suit %s, which %s",
                             builder->origin.layer, (const char *)at->layer->settings));
    return at->operands.items[0];
}

// Whether the condition compares two sizes in a way that a Requirement can say.
static bool compares_sizes(const Call *call, const Layer *condition, Requirement *sizes)
{
    Ordering ordering = ordering_of(condition);
    if (!ordering.lesser)
        return false;
    const Size *left = formula_of(call, tensor_value(ordering.greater));
    const Size *right = formula_of(call, tensor_value(ordering.lesser));
    if (!left || !right)
        return false;
    // What makes it strict goes into a constant if there is one, so that the size can be quoted.
    int gap = ordering.opcode == OP_LESS;
    *sizes = size_is_constant(left) ? (Requirement){size_plus(left, -gap), .right = right}
                                    : (Requirement){left, .right = size_plus(right, gap)};
    sizes->exact = ordering.opcode == OP_EQUAL;
    return true;
}

static Layer *add_check(Call *call, const Statement *statement, Layer *condition)
{
    Requirement sizes = {0};
    bool is_of_sizes = compares_sizes(call, condition, &sizes);
    sizes.message = fill_in(call, statement->message, &sizes);
    Layer *check = is_of_sizes ? add_constant(call, 1)
                               : ADD_LAYER(call, lower_data_check, condition->type, condition);
    if (is_of_sizes)
        LIST_PUSH(call->arena, check->requirements, sizes);
    else
        check->settings = sizes.message;
    check->stops_gradient = true;
    return check;
}

Value add_checks_to(const Frame *frame, Value result)
{
    Call *call = frame->call;
    if (!frame->checks.count || result.kind == VALUE_ERROR)
        return result;
    if (result.kind == VALUE_LIST) {
        ValueList results = {0};
        FOR_EACH (element, *result.list)
            LIST_PUSH(call->arena, results, add_checks_to(frame, element));
        result.list = KEEP(call, results);
        return result;
    }
    Layer *x = as_tensor(call, result);
    if (!x)
        return ERROR_VALUE;
    LayerList operands = {0};
    LIST_PUSH(call->arena, operands, x);
    FOR_EACH (check, frame->checks)
        LIST_PUSH(call->arena, operands, check);
    Layer *checked = add_layer_over(call, lower_unchanged, x->type, operands.items, operands.count);
    checked->formula = x->formula;
    checked->wholeness = x->wholeness;
    checked->is_bidirectional = x->is_bidirectional;
    result.layer = checked;
    return result;
}

// ---- The statement ----

Value expand_require(Expander *expander, const Statement *statement)
{
    Value condition = evaluate(expander, statement->value);
    Frame *frame = expander->frame;
    Call call = begin_call(expander, "require", user_span(expander, statement->span),
                           expander->context.statement);
    if (condition.kind == VALUE_TENSOR && frame->callee) {
        call.site = frame->call->site;
        LIST_PUSH(call.arena, frame->checks, add_check(&call, statement, condition.layer));
        return (Value){0};
    }
    if (!value_is_numeric(condition))
        reject_value(&call, condition,
                     frame->callee ? "a condition" : "a condition that is known at compile time");
    else if (condition.number == 0)
        report_failure(&call, statement);
    return call.failed || condition.number == 0 ? ERROR_VALUE : (Value){0};
}
