// Errors and warnings about values: where they point, and how they describe what they found.
#include "frontend/check/expander.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_CALL_NOTES = 3 };

Span user_span(const Expander *expander, Span span)
{
    return expander->frame->site ? expander->frame->site->span : span;
}

static void report_in_frames(Expander *expander, Severity severity, Span span, const char *text)
{
    Site *site = expander->frame->site;
    if (expander->halted || (site && site->failed)) {
        expander->diagnostics->dropping = true;
        return;
    }
    report(expander->diagnostics, severity, span, text);
    if (site && severity == SEVERITY_ERROR)
        site->failed = true;

    int notes = 0;
    for (const Frame *frame = expander->frame; frame->caller; frame = frame->caller)
        if (!frame->site && frame->span.source &&
            (++notes < MAX_CALL_NOTES || !frame->caller->caller))
            report_note(expander->diagnostics, frame->span, "in this call of '%s'",
                        frame->callee->name);
}

#define FORMAT_INTO(text, arena)                                      \
    va_list arguments;                                                \
    va_start(arguments, format);                                      \
    const char *const text = arena_vformat(arena, format, arguments); \
    va_end(arguments)

void expander_error(Expander *expander, Span span, const char *format, ...)
{
    FORMAT_INTO(text, expander->arena);
    report_in_frames(expander, SEVERITY_ERROR, span, text);
}

void expander_halt(Expander *expander, Span span, int limit, const char *what)
{
    expander_error(expander, span, "the model is too large to expand: it has more than %d %s",
                   limit, what);
    expander->halted = true;
}

void call_error(Call *call, Span span, const char *format, ...)
{
    FORMAT_INTO(text, call->arena);
    if (call->failed)
        call->diagnostics->dropping = true;
    else
        report_in_frames(call->expander, SEVERITY_ERROR, span, text);
    call->failed = true;
}

void call_warning(Call *call, const char *format, ...)
{
    FORMAT_INTO(text, call->arena);
    if (call->failed)
        call->diagnostics->dropping = true;
    else
        report_in_frames(call->expander, SEVERITY_WARNING, call->site->span, text);
}

// ---- Operands ----

static const char *describe_type(const Graph *graph, const Type *type)
{
    if (type->kind == KIND_SCALAR)
        return "a scalar";
    if (type->kind == KIND_TERM)
        return "one element, in index notation";
    return arena_format(graph->arena, "%s%s%s %s%s", type->mask ? "masked " : "",
                        type->indices ? "i32 " : "", kind_name(type->kind),
                        type_shape_text(graph, type),
                        type->kind == KIND_STEP ? " (one step of a sequence)" : "");
}

void note_operand(Call *call, const Layer *operand)
{
    const char *subject =
        operand->name ? arena_format(call->arena, "'%s'", operand->name) : "this operand";
    const char *origin = operand->port || operand->parameter
                             ? "declared here"
                             : arena_format(call->arena, "from '%s'", operand->site->function);
    report_note(call->diagnostics, operand->site->span, "%s is %s, %s", subject,
                describe_type(call->graph, &operand->type), origin);
}

Layer *reject_operand(Call *call, const Layer *operand, const char *fix, const char *format, ...)
{
    FORMAT_INTO(text, call->arena);
    call_error(call, call->site->span, "%s", text);
    note_operand(call, operand);
    if (fix)
        report_help(call->diagnostics, "%s", fix);
    return NULL;
}

// ---- Values ----

const char *describe_value(const Expander *expander, Value value)
{
    Arena *arena = expander->arena;
    switch (value.kind) {
    case VALUE_ABSENT:
    case VALUE_ERROR:
        return "nothing";
    case VALUE_NONE:
        return "none";
    case VALUE_NUMBER:
        return arena_format(arena, "%.12g", value.number);
    case VALUE_FLAG:
        return value.number != 0 ? "true" : "false";
    case VALUE_STRING:
        return arena_format(arena, "the string \"%.40s\"", value.text);
    case VALUE_LIST:
        return arena_format(arena, "a list of %zu", value.list->count);
    case VALUE_WORD:
        return arena_format(arena, "'%s'", value.text);
    case VALUE_TENSOR:
        return value.layer->type.kind == KIND_SCALAR
                   ? "a scalar that is known only at run time"
                   : describe_type(expander->graph, &value.layer->type);
    case VALUE_PARTIAL:
        return "a partial call";
    case VALUE_TYPE:
        return "a type";
    case VALUE_INITIALIZER:
        return "an initialiser";
    case VALUE_OPTIMIZER:
        return "an optimizer";
    }
    abort();
}

void reject_value(Call *call, Value value, const char *expected)
{
    bool is_unknown = value.kind == VALUE_WORD && !is_option_word(value.text);
    if (is_unknown)
        report_unknown_name(call->expander, (Name){value.text, value.span});
    if (value.kind == VALUE_ERROR || is_unknown) {
        call->failed = call->diagnostics->dropping = true;
        return;
    }
    const char *purpose =
        value.purpose ? arena_format(call->arena, " for '%s'", value.purpose) : "";
    call_error(call, value.span, "'%s' needs %s%s, but gets %s", call->function, expected, purpose,
               describe_value(call->expander, value));
}

// ---- Unknown names ----

// A top-level statement that gives the name, but is not in sight from here.
static bool note_later_definition(Expander *expander, const char *name, bool function)
{
    if (expander->diagnostics->dropping)
        return true;
    FOR_EACH (statement, expander->statements)
        if (statement->name.text && statement->kind != STATEMENT_MODEL &&
            statement->kind != STATEMENT_ENTRY && (statement->kind == STATEMENT_DEF) == function &&
            strcmp(statement->name.text, name) == 0) {
            report_note(expander->diagnostics, statement->name.span,
                        "it is defined here, but names must be defined before they are used");
            return true;
        }
    return false;
}

static StringList visible_names(Expander *expander)
{
    StringList names = {0};
    FOR_EACH (name, expander->frame->names)
        LIST_PUSH(expander->arena, names, name);
    if (expander->frame != &expander->top)
        FOR_EACH (name, expander->top.names)
            LIST_PUSH(expander->arena, names, name);
    return names;
}

void report_unknown_name(Expander *expander, Name name)
{
    Diagnostics *diagnostics = expander->diagnostics;
    expander_error(expander, name.span, "unknown name '%s'", name.text);
    if (note_later_definition(expander, name.text, false))
        return;
    if (is_option_word(name.text))
        report_help(diagnostics, "'%s' is an option word only in an argument that expects one",
                    name.text);
    else if (find_function(expander, name.text))
        report_help(diagnostics, "'%s' is a function; apply it to a value: 'x -> %s'", name.text,
                    name.text);
    else if (strcmp(name.text, "None") == 0)
        report_help(diagnostics, "did you mean 'none'?");
    else if (strcmp(name.text, "True") == 0 || strcmp(name.text, "False") == 0)
        report_help(diagnostics, "did you mean '%s'?", *name.text == 'T' ? "true" : "false");
    else
        report_suggestion(diagnostics, name.text, visible_names(expander));
}

void report_unknown_function(Expander *expander, Name name)
{
    const Binding *binding = find_binding(expander, name.text);
    if (binding && binding->value.kind == VALUE_ERROR)
        return;
    if (binding) {
        expander_error(expander, name.span, "'%s' is %s, not a function", name.text,
                       describe_value(expander, binding->value));
        return;
    }
    expander_error(expander, name.span, "unknown function '%s'", name.text);
    if (!note_later_definition(expander, name.text, true))
        suggest_function(expander->diagnostics, name.text, expander->function_names);
}
