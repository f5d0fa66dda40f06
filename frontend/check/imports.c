// `import`: puts the defs and consts of other files among a model's statements.
#include "frontend/check/expander.h"
#include "support/file.h"
#include "support/text.h"

enum { MAX_FILES = 256 };

// A file that is being read, and the one whose `import` asked for it.
typedef struct Reading {
    const Source *source;
    Span request;
    const struct Reading *importer;
} Reading;

typedef struct {
    Arena *arena;
    Diagnostics *diagnostics;
    StatementList statements;
    StringList paths; // of the files read so far
    size_t bytes_left;
} Importer;

static void add_statements(Importer *importer, const Reading *reading, StatementList statements);

static bool closes_cycle(Importer *importer, const Reading *reading, const char *path, Span span)
{
    const Reading *first = reading;
    while (first && !file_is_same(importer->arena, first->source->path, path))
        first = first->importer;
    if (!first)
        return false;
    report_error(importer->diagnostics, span, "this import closes a cycle: %s would import itself",
                 first->source->path);
    for (; reading != first; reading = reading->importer)
        report_note(importer->diagnostics, reading->request, "%s is imported here",
                    reading->source->path);
    return true;
}

// What went wrong, or NULL.
static const char *read_file(Importer *importer, const char *path, Source *source)
{
    Arena *arena = importer->arena;
    if (importer->paths.count == MAX_FILES)
        return arena_format(arena, "a model can import at most %d files", MAX_FILES);
    if (file_exists(path) && !file_is_regular(path))
        return arena_format(arena, "cannot read '%s': it is not a regular file", path);
    const char *problem = file_read_source(arena, path, MAX_SOURCE_BYTES, source);
    if (!problem && source->length > importer->bytes_left)
        return arena_format(arena, "a model and its imports can have at most %d MiB together",
                            MAX_SOURCE_BYTES >> 20);
    return problem;
}

static void import_file(Importer *importer, const Reading *reading, const Expression *name)
{
    Arena *arena = importer->arena;
    const char *path = name->name.text, *own = reading->source->path;
    if (*path != '/')
        path = arena_format(arena, "%.*s%s", (int)(path_name(own) - own), own, path);
    if (closes_cycle(importer, reading, path, name->span))
        return;
    FOR_EACH (earlier, importer->paths)
        if (file_is_same(arena, earlier, path))
            return;

    Source *source = NEW(arena, Source);
    const char *problem = read_file(importer, path, source);
    if (problem) {
        report_error(importer->diagnostics, name->span, "%s", text_made_safe(arena, problem, ""));
        return;
    }
    importer->bytes_left -= source->length;
    LIST_PUSH(arena, importer->paths, path);
    LIST_PUSH(arena, importer->diagnostics->imported_files, path);
    StatementList statements;
    if (parse_source(arena, source, importer->diagnostics, &statements))
        add_statements(importer, &(Reading){source, name->span, reading}, statements);
}

static void add_statements(Importer *importer, const Reading *reading, StatementList statements)
{
    FOR_EACH (statement, statements) {
        StatementKind kind = statement->kind;
        if (kind == STATEMENT_IMPORT)
            import_file(importer, reading, statement->value);
        else if (!reading->importer || kind == STATEMENT_DEF || kind == STATEMENT_CONST ||
                 kind == STATEMENT_REQUIRE)
            LIST_PUSH(importer->arena, importer->statements, statement);
    }
}

StatementList resolve_imports(Arena *arena, const Source *source, StatementList statements,
                              Diagnostics *diagnostics)
{
    Importer importer = {arena, diagnostics, .bytes_left = MAX_SOURCE_BYTES - source->length};
    add_statements(&importer, &(Reading){.source = source}, statements);
    return importer.statements;
}
