// The functions in sight: built-ins, the prelude's defs and the model's own.
#include "frontend/check/expander.h"
#include "support/embedded.h"

#include <string.h>

enum { MAX_PARAMETERS = 256 };

extern const EmbeddedFile prelude_files[];

static const Builtin *const builtin_tables[] = {
    arithmetic_builtins, attention_builtins,  axis_builtins,     cell_builtins,
    chance_builtins,     ctc_builtins,        query_builtins,    gradient_builtins,
    picking_builtins,    resampling_builtins, linear_builtins,   loss_builtins,
    statistic_builtins,  onnx_builtins,       position_builtins, preprocessor_builtins,
    reduction_builtins,  sequence_builtins,   setting_builtins,  shape_builtins,
    partial_builtins,    window_builtins,
};

const Callee *find_function(const Expander *expander, const char *name)
{
    const Callee *within = expander->frame->callee;
    if (within && within->in_prelude)
        return table_get_string(&expander->builtins, name);
    const Callee *own = table_get_string(&expander->definitions, name);
    if (own && (!within || own->order < within->order))
        return own;
    return *name == '_' ? NULL : table_get_string(&expander->builtins, name);
}

int callee_parameter(const Callee *callee, const char *name, size_t position)
{
    if (!name)
        return position < callee->parameters.count ? (int)position : -1;
    FOR_EACH (parameter, callee->parameters)
        if (strcmp(parameter, name) == 0)
            return (int)parameter_index;
    return -1;
}

static void add_callee(Expander *expander, Table *table, const Callee *callee)
{
    table_put_string(table, callee->name, callee);
    if (*callee->name != '_')
        LIST_PUSH(expander->arena, expander->function_names, callee->name);
}

// ---- Defs ----

// A walk over a def's body. It finds which parameters are partial calls, since `f(dense(8))` reads
// its argument differently then, and the calls that can never work.
typedef struct {
    Expander *expander;
    Callee *callee;
    Table locals;
    bool *used_as_value; // by parameter
} Survey;

static void survey_expression(Survey *survey, const Expression *expression, bool as_partial);

// Returns the function of that name, if there is one.
static const Callee *survey_function(Survey *survey, Name name)
{
    Expander *expander = survey->expander;
    const Callee *function = find_function(expander, name.text);
    int parameter = callee_parameter(survey->callee, name.text, 0);
    if (parameter >= 0) {
        survey->callee->takes_partial[parameter] = true;
    } else if (!function && strcmp(name.text, survey->callee->name) == 0) {
        expander_error(expander, name.span, "'%s' calls itself, but recursion is not allowed",
                       name.text);
        report_help(expander->diagnostics,
                    "'repeat(n, stage)' applies a partial call several times");
    } else if (!function && !table_get_string(&survey->locals, name.text)) {
        report_unknown_function(expander, name);
    }
    return function;
}

static void survey_call(Survey *survey, const Expression *call, size_t position)
{
    const Callee *function = survey_function(survey, call->name);
    FOR_EACH (item, call->items) {
        int parameter = function ? callee_parameter(function, item.name.text, position++) : -1;
        survey_expression(survey, item.value, parameter >= 0 && function->takes_partial[parameter]);
    }
}

static void survey_expression(Survey *survey, const Expression *expression, bool as_partial)
{
    bool is_name = expression->kind == EXPRESSION_NAME;
    if (expression->kind == EXPRESSION_CALL || (is_name && as_partial)) {
        survey_call(survey, expression, as_partial);
    } else if (is_name) {
        int parameter = callee_parameter(survey->callee, expression->name.text, 0);
        if (parameter >= 0)
            survey->used_as_value[parameter] = true;
    } else if (expression->kind == EXPRESSION_CONDITIONAL) {
        FOR_EACH (item, expression->items)
            survey_expression(survey, item.value, as_partial && item_index > 0);
    } else {
        FOR_EACH (item, expression->items)
            survey_expression(survey, item.value,
                              expression->kind == EXPRESSION_PIPE &&
                                  (as_partial || item_index > 0));
    }
}

static bool belongs_in_def(StatementKind kind)
{
    return kind == STATEMENT_VALUE || kind == STATEMENT_CONST || kind == STATEMENT_PARAM ||
           kind == STATEMENT_STATISTIC || kind == STATEMENT_STATE || kind == STATEMENT_REQUIRE ||
           kind == STATEMENT_RETURN;
}

static void survey_statements(Survey *survey, const Statement *definition)
{
    bool returned = false;
    FOR_EACH (statement, definition->body) {
        if (returned || !belongs_in_def(statement->kind)) {
            expander_error(survey->expander, statement->span, "%s",
                           returned ? "nothing can follow 'return'"
                                    : "this statement belongs at the top level, not in a def");
            return;
        }
        returned = statement->kind == STATEMENT_RETURN;
        if (statement->type)
            survey_expression(survey, statement->type, false);
        if (statement->indices)
            survey_expression(survey, statement->indices, false);
        if (statement->value)
            survey_expression(survey, statement->value, false);
        if (statement->name.text)
            table_put_string(&survey->locals, statement->name.text, statement);
    }
    if (!returned)
        expander_error(survey->expander, definition->name.span, "'%s' must end in a 'return' line",
                       definition->name.text);
}

static void survey_definition(Expander *expander, Callee *callee)
{
    Survey survey = {expander,
                     callee,
                     {.arena = expander->arena},
                     NEW_ARRAY(expander->arena, bool, callee->parameters.count)};
    Frame frame = {.caller = expander->frame, .callee = callee};
    expander->frame = &frame;
    survey_statements(&survey, callee->definition);
    // In `def f(x, dropout) = x -> dropout(dropout)`, the call finds the function.
    FOR_EACH (parameter, callee->parameters)
        if (survey.used_as_value[parameter_index] && find_function(expander, parameter))
            callee->takes_partial[parameter_index] = false;
    expander->frame = frame.caller;
}

static void add_parameters(Expander *expander, Callee *callee, ItemList parameters)
{
    callee->demands = NEW_ARRAY(expander->arena, unsigned, parameters.count);
    FOR_EACH (parameter, parameters) {
        if (parameter_index == MAX_PARAMETERS) {
            expander_error(expander, parameter.name.span, "a def can have at most %d parameters",
                           MAX_PARAMETERS);
            break;
        }
        if (callee_parameter(callee, parameter.name.text, 0) >= 0)
            expander_error(expander, parameter.name.span, "'%s' has two parameters called '%s'",
                           callee->name, parameter.name.text);
        LIST_PUSH(expander->arena, callee->parameters, parameter.name.text);
        callee->demands[parameter_index] = read_demands(expander, parameter.type);
    }
    callee->takes_partial = NEW_ARRAY(expander->arena, bool, callee->parameters.count);
}

static Callee *create_callee(Expander *expander, const Statement *statement, bool in_prelude)
{
    Callee *callee = NEW(expander->arena, Callee);
    *callee = (Callee){.name = statement->name.text,
                       .definition = statement,
                       .in_prelude = in_prelude,
                       .order = expander->order};
    add_parameters(expander, callee, statement->parameters);
    return callee;
}

void define_function(Expander *expander, const Statement *statement)
{
    Diagnostics *diagnostics = expander->diagnostics;
    const Callee *earlier = table_get_string(&expander->definitions, statement->name.text);
    if (earlier) {
        report_error(diagnostics, statement->name.span, "'%s' is already defined", earlier->name);
        report_note(diagnostics, earlier->definition->name.span, "the first definition is here");
        return;
    }
    int errors_before = diagnostics->error_count;
    Callee *callee = create_callee(expander, statement, false);
    survey_definition(expander, callee);
    callee->is_broken = diagnostics->error_count > errors_before;
    add_callee(expander, &expander->definitions, callee);
}

// ---- Built-ins ----

static void register_builtin(Expander *expander, const Builtin *builtin)
{
    Callee *callee = NEW(expander->arena, Callee);
    *callee = (Callee){.name = builtin->name, .builtin = builtin};
    const char *rest = builtin->parameters + strspn(builtin->parameters, "., ");
    callee->is_variadic = rest != builtin->parameters;
    while (*rest) {
        size_t length = strcspn(rest, ",");
        LIST_PUSH(expander->arena, callee->parameters,
                  arena_substring(expander->arena, rest, length));
        rest += length + strspn(rest + length, ", ");
    }
    callee->takes_partial = NEW_ARRAY(expander->arena, bool, callee->parameters.count);
    FOR_EACH (parameter, callee->parameters)
        callee->takes_partial[parameter_index] = strcmp(parameter, "stage") == 0;
    add_callee(expander, &expander->builtins, callee);
}

// The prelude holds the built-ins that are written in the language itself. They see only each
// other, in any order, and the primitives. Their errors are shown at the user's call, and names
// that start with '_' are private.
static void register_prelude(Expander *expander)
{
    LIST(Callee *) callees = {0};
    for (const EmbeddedFile *file = prelude_files; file->path; file++) {
        Source *source = NEW(expander->arena, Source);
        *source = (Source){file->path, file->text, file->size};
        StatementList definitions;
        if (!parse_source(expander->arena, source, expander->diagnostics, &definitions))
            return;
        FOR_EACH (definition, definitions) {
            LIST_PUSH(expander->arena, callees, create_callee(expander, definition, true));
            add_callee(expander, &expander->builtins, LIST_LAST(callees));
        }
    }
    FOR_EACH (callee, callees)
        survey_definition(expander, callee);
}

void register_builtins(Expander *expander)
{
    for (size_t i = 0; i < COUNT_OF(builtin_tables); i++)
        for (const Builtin *builtin = builtin_tables[i]; builtin->name; builtin++)
            register_builtin(expander, builtin);
    register_prelude(expander);
}
