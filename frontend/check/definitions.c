// Quotes the prelude, so that what is shown is what the compiler runs.
#include "frontend/definitions.h"
#include "frontend/check/expander.h"
#include "support/embedded.h"

#include <stdlib.h>
#include <string.h>

extern const EmbeddedFile equivalent_files[];

static Expander *open_builtins(Arena *arena)
{
    Expander *expander = NEW(arena, Expander);
    *expander = (Expander){.arena = arena,
                           .diagnostics = NEW(arena, Diagnostics),
                           .builtins.arena = arena,
                           .definitions.arena = arena,
                           .frame = &expander->top};
    expander->diagnostics->arena = arena;
    register_builtins(expander);
    return expander;
}

// ---- One function ----

typedef struct {
    const Table *functions; // Callees by name
    Writer text;
    Table quoted; // by Callee
} Quotation;

static size_t start_of_line(const char *text, size_t offset)
{
    while (offset > 0 && text[offset - 1] != '\n')
        offset--;
    return offset;
}

static void quote_definition(Quotation *quotation, const Callee *callee);

static void quote_helpers(Quotation *quotation, const Expression *expression)
{
    if (!expression)
        return;
    bool is_named = expression->kind == EXPRESSION_CALL || expression->kind == EXPRESSION_NAME;
    const Callee *helper = is_named && *expression->name.text == '_'
                               ? table_get_string(quotation->functions, expression->name.text)
                               : NULL;
    if (helper && !table_get_pointer(&quotation->quoted, helper))
        quote_definition(quotation, helper);
    FOR_EACH (item, expression->items)
        quote_helpers(quotation, item.value);
}

static void quote_definition(Quotation *quotation, const Callee *callee)
{
    table_put_pointer(&quotation->quoted, callee, callee);
    FOR_EACH (statement, callee->definition->body) {
        quote_helpers(quotation, statement->type);
        quote_helpers(quotation, statement->indices);
        quote_helpers(quotation, statement->value);
    }
    Span span = callee->definition->span;
    const char *source = span.source->text;
    size_t begin = span.begin;
    while (begin > 0 && source[start_of_line(source, begin - 1)] == '#')
        begin = start_of_line(source, begin - 1);
    writer_print(&quotation->text, "%s%.*s\n", quotation->text.length ? "\n" : "",
                 (int)(span.end - begin), source + begin);
}

// Some primitives stay in C for their speed or their warnings, but can be said in the language.
static const char *describe_primitive(Expander *expander, const Builtin *primitive)
{
    Arena *arena = expander->arena;
    const EmbeddedFile *file = equivalent_files;
    Source source = {file->path, file->text, file->size};
    StatementList definitions = {0};
    parse_source(arena, &source, expander->diagnostics, &definitions);
    FOR_EACH (definition, definitions)
        table_put_string(&expander->definitions, definition->name.text,
                         arena_copy(arena, &(Callee){.definition = definition}, sizeof(Callee)));

    const Callee *equivalent = table_get_string(&expander->definitions, primitive->name);
    Quotation quotation = {&expander->definitions, {.arena = arena}, {.arena = arena}};
    writer_print(&quotation.text,
                 "# %s(%s) is a primitive of the compiler.\n# docs/builtins.md describes it.%s\n",
                 primitive->name, primitive->parameters,
                 equivalent ? " This computes the same, if not always as fast:" : "");
    if (equivalent)
        quote_definition(&quotation, equivalent);
    return writer_text(&quotation.text);
}

// ---- All of them ----

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static void list_functions(Writer *text, const Expander *expander, const char *title,
                           bool in_prelude)
{
    enum { WIDTH = 80 };
    writer_print(text, "%s\n ", title);
    size_t column = 1;
    FOR_EACH (name, expander->function_names) {
        const Callee *callee = table_get_string(&expander->builtins, name);
        if (callee->in_prelude != in_prelude || is_operator(callee->builtin))
            continue;
        if (column + 1 + strlen(name) > WIDTH) {
            writer_append(text, "\n ");
            column = 1;
        }
        writer_print(text, " %s", name);
        column += 1 + strlen(name);
    }
    writer_append(text, "\n");
}

const char *describe_builtin(Arena *arena, const char *name)
{
    Expander *expander = open_builtins(arena);
    Quotation quotation = {&expander->builtins, {.arena = arena}, {.arena = arena}};
    Writer *text = &quotation.text;
    if (strcmp(name, "functions") == 0) {
        qsort((void *)expander->function_names.items, expander->function_names.count, sizeof name,
              compare_names);
        list_functions(text, expander,
                       "Written in the language; nnc help NAME shows the definition:", true);
        list_functions(text, expander, "\nPrimitives of the compiler:", false);
        return writer_text(text);
    }
    const Callee *callee = table_get_string(&expander->builtins, name);
    if (!callee || is_operator(callee->builtin))
        return NULL;
    if (callee->builtin)
        return describe_primitive(expander, callee->builtin);
    quote_definition(&quotation, callee);
    return writer_text(text);
}

void suggest_builtin(Diagnostics *diagnostics, const char *name, StringList other_names)
{
    StringList names = open_builtins(diagnostics->arena)->function_names;
    FOR_EACH (other, other_names)
        LIST_PUSH(diagnostics->arena, names, other);
    suggest_function(diagnostics, name, names);
}
