// Runs the front end on one model, and checks what concerns the model as a whole.
#include "frontend/check/expander.h"

#include <ctype.h>
#include <string.h>

// The file's stem, made a C identifier.
static const char *default_name(Arena *arena, const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *file = slash ? slash + 1 : path;
    const char *dot = strrchr(file, '.');
    char *name = arena_substring(arena, file, dot ? (size_t)(dot - file) : strlen(file));
    for (char *character = name; *character; character++)
        if (!isalnum((unsigned char)*character))
            *character = '_';
    if (isalpha((unsigned char)*name))
        return name;
    return arena_format(arena, "model%s%s", *name && *name != '_' ? "_" : "", name);
}

// ---- -D ----

// Reads "NAME=VALUE" as a statement, so that a value is written as it would be in the model.
static const Statement *parse_definition(Expander *expander, const char *definition)
{
    Source *source = NEW(expander->arena, Source);
    *source = (Source){"-D", definition, strlen(definition)};
    StatementList statements;
    if (!parse_source(expander->arena, source, expander->diagnostics, &statements))
        return NULL;
    if (statements.count == 1 && statements.items[0]->kind == STATEMENT_VALUE &&
        !statements.items[0]->indices && !statements.items[0]->more_names.count)
        return statements.items[0];
    report_error(expander->diagnostics, (Span){0}, "-D needs NAME=VALUE, but gets '%s'",
                 definition);
    return NULL;
}

static void add_overrides(Expander *expander)
{
    StringList constants = {0};
    FOR_EACH (statement, expander->statements)
        if (statement->kind == STATEMENT_CONST)
            LIST_PUSH(expander->arena, constants, statement->name.text);

    FOR_EACH (definition, expander->graph->options.definitions) {
        const Statement *statement = parse_definition(expander, definition);
        if (!statement)
            continue;
        const char *name = statement->name.text;
        bool known = false;
        FOR_EACH (constant, constants)
            known |= strcmp(constant, name) == 0;
        table_put_string(&expander->overrides, name, statement->value);
        if (!known) {
            report_error(expander->diagnostics, (Span){0},
                         "-D sets '%s', but the model has no const of that name", name);
            report_suggestion(expander->diagnostics, name, constants);
        }
    }
}

// ---- The whole model ----

static const char *replace_once(Arena *arena, const char *text, const char *mark, const Size *size)
{
    const char *found = strstr(text, mark);
    if (!found)
        return text;
    return arena_format(arena, "%.*s%s%s", (int)(found - text), text, size_text(size),
                        found + strlen(mark));
}

static bool can_hold(Requirement requirement)
{
    return !size_is_below(requirement.left, requirement.right) &&
           !(requirement.exact && size_is_below(requirement.right, requirement.left));
}

// For sizes that were fixed only after their layer was checked. Only the first failure is
// reported, since the sizes that follow from it mean nothing.
static void check_requirements(const Graph *graph, Diagnostics *diagnostics)
{
    FOR_EACH (layer, graph->layers)
        FOR_EACH (requirement, layer->requirements) {
            if (can_hold(requirement) || (requirement.training_only && !graph->loss))
                continue;
            const char *text =
                replace_once(graph->arena, requirement.message, "{left}", requirement.left);
            text = replace_once(graph->arena, text, "{right}", requirement.right);
            report_error(diagnostics, layer->site->span, "'%s' %s", layer->site->function, text);
            return;
        }
}

static void check_ports(const Expander *expander, const Source *source)
{
    int inputs = 0;
    int outputs = 0;
    FOR_EACH (port, expander->graph->ports) {
        inputs += port->role == ROLE_INPUT;
        outputs += port->role == ROLE_OUTPUT;
        if (port->wants_gradient && expander->graph->objectives.count != 1)
            report_error(expander->diagnostics, port->span,
                         "'gradient = true' needs a 'train' statement%s",
                         expander->graph->objectives.count ? ", and only one" : "");
    }
    if (outputs == 0) {
        report_error(expander->diagnostics, (Span){0}, "%s has no output", source->path);
        report_help(expander->diagnostics, "mark a result with 'output NAME = ...'");
    } else if (inputs == 0) {
        report_error(expander->diagnostics, (Span){0}, "%s has no input", source->path);
    }
}

static Graph *create_graph(Arena *arena, const Source *source, const FrontendOptions *options)
{
    Graph *graph = NEW(arena, Graph);
    *graph = (Graph){.arena = arena,
                     .sizes = size_pool_create(arena),
                     .name = default_name(arena, source->path),
                     .options = *options,
                     .free_sizes_by_symbol = {.arena = arena}};
    Symbol *batch = symbol_create(graph->sizes, "batch", NULL);
    batch->role = COUNTS_SAMPLES;
    graph->batch = batch;
    graph->length = symbol_create(graph->sizes, "length", NULL);
    return graph;
}

Graph *frontend_check(Arena *arena, const Source *source, const FrontendOptions *options,
                      Diagnostics *diagnostics)
{
    int errors_before = diagnostics->error_count;
    Table empty = {.arena = arena};
    Expander expander = {.arena = arena,
                         .graph = create_graph(arena, source, options),
                         .diagnostics = diagnostics,
                         .builtins = empty,
                         .definitions = empty,
                         .overrides = empty,
                         .parameters_by_name = empty,
                         .top = {.scratch = arena, .bindings = empty}};
    expander.frame = &expander.top;
    if (!parse_source(arena, source, diagnostics, &expander.statements))
        return NULL;
    expander.statements = resolve_imports(arena, source, expander.statements, diagnostics);
    if (diagnostics->error_count > errors_before)
        return NULL;

    register_builtins(&expander);
    add_overrides(&expander);
    FOR_EACH (statement, expander.statements)
        if (!expander.halted)
            expand_statement(&expander, statement);
    if (diagnostics->error_count > errors_before)
        return NULL;

    finish_objectives(&expander);
    graph_settle_sizes(expander.graph);
    mark_training_only(expander.graph);
    check_requirements(expander.graph, diagnostics);
    check_ports(&expander, source);
    check_training(expander.graph, diagnostics);
    if (diagnostics->error_count == errors_before)
        check_sizes(expander.graph, diagnostics);
    if (diagnostics->error_count == errors_before)
        check_lowering(expander.graph, diagnostics);
    return diagnostics->error_count == errors_before ? expander.graph : NULL;
}
