// One call: matches its arguments to parameters, gives it a name, and runs the built-in or the def.
#include "frontend/check/expander.h"
#include "support/text.h"

#include <ctype.h>
#include <string.h>

// The arguments that any call takes, unless it has a parameter of that name.
enum { COMMON_NAME, COMMON_INIT, COMMON_TRAINABLE, COMMON_COUNT };
static const char *const common_names[COMMON_COUNT] = {"name", "init", "trainable"};

Call begin_call(Expander *expander, const char *function, Span span, Label *label)
{
    Site *site = expander->frame->site;
    if (!site) {
        site = NEW(expander->arena, Site);
        *site = (Site){.function = function, .title = function, .span = span, .label = label};
        for (const Frame *frame = expander->frame; frame->callee; frame = frame->caller)
            LIST_PUSH(expander->arena, site->callers, frame->span);
    }
    return (Call){.expander = expander,
                  .arena = expander->arena,
                  .graph = expander->graph,
                  .diagnostics = expander->diagnostics,
                  .function = site->function,
                  .site = site,
                  .label = label};
}

// ---- Matching arguments ----

static void help_with_parameters(Call *call, const Callee *callee)
{
    Writer list = {.arena = call->arena};
    writer_append(&list, callee->is_variadic ? "a, b, ..." : "");
    FOR_EACH (parameter, callee->parameters)
        writer_print(&list, "%s%s", list.length ? ", " : "", parameter);
    report_help(call->diagnostics, "its parameters are %s(%s)", callee->name, writer_text(&list));
}

static void reject_name(Call *call, const Callee *callee, Name name)
{
    call_error(call, name.span, "'%s' has no argument '%s'", callee->name, name.text);
    StringList known = {0};
    FOR_EACH (parameter, callee->parameters)
        LIST_PUSH(call->arena, known, parameter);
    for (int i = 0; i < COMMON_COUNT; i++)
        LIST_PUSH(call->arena, known, common_names[i]);
    if (!suggest_argument(call->diagnostics, name.text, known))
        help_with_parameters(call, callee);
}

static Value *find_slot(Call *call, const Callee *callee, Passed argument, size_t position,
                        Value *common)
{
    int parameter = callee_parameter(callee, argument.name.text, position);
    if (parameter >= 0)
        return &call->arguments.items[parameter];
    if (!argument.name.text) {
        call_error(call, call->site->span, "too many arguments for '%s'", callee->name);
        help_with_parameters(call, callee);
        return NULL;
    }
    for (int i = 0; i < COMMON_COUNT; i++)
        if (strcmp(argument.name.text, common_names[i]) == 0)
            return &common[i];
    reject_name(call, callee, argument.name);
    return NULL;
}

static const char *purpose_of(const Callee *callee, Name name, size_t position)
{
    if (name.text || callee->is_variadic || position >= callee->parameters.count)
        return name.text;
    return callee->parameters.items[position];
}

static void match_arguments(Call *call, const Callee *callee, PassedList arguments, Value *common)
{
    call->parameters = callee->parameters;
    size_t count = callee->parameters.count;
    call->arguments =
        (ValueList){NEW_ARRAY(call->expander->frame->scratch, Value, count), count, count};

    size_t position = 0;
    FOR_EACH (argument, arguments) {
        if (!call->expander->frame->site)
            argument.value.purpose = purpose_of(callee, argument.name, position);
        if (callee->is_variadic && !argument.name.text) {
            LIST_PUSH(call->arena, call->arguments, argument.value);
            continue;
        }
        Value *slot = find_slot(call, callee, argument, position, common);
        position += !argument.name.text;
        if (slot && slot->kind != VALUE_ABSENT)
            call_error(call, argument.name.text ? argument.name.span : call->site->span,
                       "'%s' gets '%s' twice", callee->name,
                       argument.name.text ? argument.name.text : "an argument");
        else if (slot)
            *slot = argument.value;
    }
}

static bool any_failed(PassedList arguments)
{
    FOR_EACH (argument, arguments)
        if (argument.value.kind == VALUE_ERROR)
            return true;
    return false;
}

// ---- name, init and trainable ----

static bool is_valid_name(const char *name)
{
    size_t length = strlen(name);
    for (size_t i = 0; i < length; i++)
        if (iscntrl((unsigned char)name[i]))
            return false;
    return length > 0 && length <= MAX_NAME_LENGTH && name[0] != '.' && name[length - 1] != '.' &&
           is_utf8(name);
}

static void apply_common(Call *call, const Callee *callee, const Value *common)
{
    Expander *expander = call->expander;
    Value name = common[COMMON_NAME];
    if (name.kind == VALUE_STRING && is_valid_name(name.text))
        *call->label =
            (Label){.parent = expander->frame->label, .part = name.text, .is_explicit = true};
    else if (name.kind == VALUE_STRING && !is_utf8(name.text))
        call_error(call, name.span, "this name is not UTF-8; save the model in that encoding");
    else if (name.kind != VALUE_ABSENT)
        reject_value(call, name, "a string such as \"encoder.0\"");

    if (common[COMMON_INIT].kind != VALUE_ABSENT) {
        expander->context.initializer = as_initializer(call, common[COMMON_INIT]);
        expander->context.initializes_scales =
            callee->in_prelude || (callee->builtin && callee_parameter(callee, "stage", 0) < 0);
    }
    if (common[COMMON_TRAINABLE].kind != VALUE_ABSENT)
        expander->context.frozen |= !as_flag(call, common[COMMON_TRAINABLE]);
}

static void check_common_was_used(Call *call, const Value *common, size_t parameters_before)
{
    for (int i = COMMON_INIT; i <= COMMON_TRAINABLE; i++)
        if (common[i].kind != VALUE_ABSENT && call->graph->parameters.count == parameters_before)
            call_error(call, common[i].span, "'%s' has no parameters for '%s' to apply to",
                       call->function, common_names[i]);
}

// ---- Defs ----

// A faulty argument is the caller's fault, even if it is the default.
static void check_argument(Call *call, const Callee *callee, size_t position)
{
    Expander *expander = call->expander;
    Frame *frame = expander->frame;
    expander->frame = frame->caller;
    Value value = call->arguments.items[position];
    if (value.kind == VALUE_ABSENT)
        take(call, callee->parameters.items[position]);
    else if (value.kind == VALUE_WORD && !is_option_word(value.text) &&
             !takes_any_word(callee->demands[position]))
        reject_value(call, value, "a value");
    else
        meet_demands(call, position, callee->demands[position]);
    expander->frame = frame;
}

// In order, since a default may use the parameters before it.
static void bind_arguments(Call *call, const Callee *callee)
{
    Expander *expander = call->expander;
    FOR_EACH (parameter, callee->definition->parameters) {
        Value *value = &call->arguments.items[parameter_index];
        bool is_default =
            parameter.value && (value->kind == VALUE_ABSENT || value->kind == VALUE_NONE);
        if (is_default) {
            Label *outer = begin_counting(expander, call->label, parameter.name.text);
            *value = evaluate_for(expander, callee, (int)parameter_index, parameter.value);
            value->purpose = value->purpose ? value->purpose : parameter.name.text;
            end_counting(expander, outer);
        }
        if (!is_default || (parameter.type && value->kind != VALUE_NONE))
            check_argument(call, callee, parameter_index);
        if (call->failed)
            return;
        bind_name(expander, parameter.name, *value);
    }
}

static Value expand_def(Call *call, const Callee *callee)
{
    Expander *expander = call->expander;
    if (expander->frame->depth == MAX_CALL_DEPTH && !callee->in_prelude)
        expander_halt(expander, call->site->span, MAX_CALL_DEPTH, "levels of defs");
    if (expander->halted)
        return ERROR_VALUE;

    line_up_demanded(call, callee);
    Value given = call->arguments.count ? call->arguments.items[0] : (Value){0};
    size_t bytes_before = arena_asked_bytes(call->arena);
    Arena *scratch = arena_create();
    Frame frame = {.caller = expander->frame,
                   .callee = callee,
                   .call = call,
                   .span = call->site->span,
                   .site = callee->in_prelude ? call->site : NULL,
                   .label = call->label,
                   .scratch = scratch,
                   .bindings = {.arena = scratch},
                   .depth = expander->frame->depth + 1};
    expander->frame = &frame;
    bind_arguments(call, callee);
    Value result = call->failed ? ERROR_VALUE : expand_body(expander, callee->definition);
    result = add_checks_to(&frame, result);
    expander->frame = frame.caller;
    arena_destroy(scratch);
    if (call->failed || call->site->failed)
        return ERROR_VALUE;
    if (frame.site && !frame.caller->site)
        count_prelude_call(call, arena_asked_bytes(call->arena) - bytes_before);
    return given.kind == VALUE_TENSOR
               ? restore_sequence(call, given, call->arguments.items[0], result)
               : result;
}

// ---- Any call ----

Value invoke(Expander *expander, const Callee *callee, PassedList arguments, Span span)
{
    const Site *within = expander->frame->site;
    if (!take_step(expander, span) || callee->is_broken || (within && within->failed))
        return ERROR_VALUE;

    Context context = expander->context;
    size_t parameters_before = expander->graph->parameters.count;
    Call call =
        begin_call(expander, callee->name, span, add_label(expander, context.statement, NULL));
    call.variant = callee->builtin ? callee->builtin->variant : 0;
    Value common[COMMON_COUNT] = {0};
    match_arguments(&call, callee, arguments, common);
    if (call.failed || any_failed(arguments))
        return ERROR_VALUE;

    apply_common(&call, callee, common);
    Value result = ERROR_VALUE;
    expander->depth++;
    if (callee->builtin)
        line_up_steps(&call, call.arguments, false);
    if (!call.failed)
        result = callee->builtin ? callee->builtin->expand(&call) : expand_def(&call, callee);
    expander->depth--;
    expander->context = context;

    if (call.label->holds_parameters && !call.label->is_explicit)
        LIST_PUSH(expander->arena, context.statement->counted, call.label);
    if (result.kind != VALUE_ERROR)
        check_common_was_used(&call, common, parameters_before);
    result.span = span;
    result.purpose = result.spelling = NULL;
    return call.failed ? ERROR_VALUE : result;
}
