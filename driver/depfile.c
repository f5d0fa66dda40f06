// Writes the rule for --depfile.
#include "driver/depfile.h"

#include "codegen/library/library.h"
#include "driver/outputs.h"
#include "support/data/data.h"
#include "support/file.h"

#include <ctype.h>
#include <string.h>

bool depfile_check(Context *context)
{
    Arena *arena = context->arena;
    const Options *options = &context->options;
    if (!options->depfile)
        return true;
    if (!options->output)
        return misuse(context, "--depfile needs -o, which names the rule's target");
    const char *taken[] = {options->output, library_header_path(arena, options->output),
                           options->weights};
    for (size_t i = 0; i < COUNT_OF(taken); i++)
        if (taken[i] && file_is_same(arena, options->depfile, taken[i]))
            return misuse(context, "--depfile would overwrite '%s'", taken[i]);
    return check_output(context, options->depfile);
}

static void add_once(Arena *arena, StringList *paths, const char *path)
{
    FOR_EACH (earlier, *paths)
        if (strcmp(earlier, path) == 0)
            return;
    LIST_PUSH(arena, *paths, path);
}

// The model comes first.
static StringList list_prerequisites(const Context *context)
{
    Arena *arena = context->arena;
    const Options *options = &context->options;
    StringList paths = {0};
    add_once(arena, &paths, options->path);
    if (options->weights)
        add_once(arena, &paths, options->weights);
    FOR_EACH (binding, options->bindings)
        add_once(arena, &paths, data_path(arena, strchr(binding, '=') + 1));
    FOR_EACH (path, context->diagnostics.imported_files)
        add_once(arena, &paths, path);
    return paths;
}

static const char *escaped(Arena *arena, const char *path)
{
    Writer writer = {.arena = arena};
    for (; *path; path++)
        writer_print(&writer, "%s%c", *path == '$' ? "$" : strchr(" #:", *path) ? "\\" : "", *path);
    return writer_text(&writer);
}

// No escape for these suits both Make and Ninja. To Make, what follows a ';' is a command.
static bool can_be_named(const char *path)
{
    for (const char *letter = path; *letter; letter++)
        if (iscntrl((unsigned char)*letter) || strchr(";|\\", *letter))
            return false;
    return !strchr(path, '(') || path[strlen(path) - 1] != ')'; // a member of an archive
}

// At the start of a line, Make would see an assignment, a pattern, or a target such as .IGNORE.
static bool can_be_target(const char *path)
{
    return !strpbrk(path, "=%&") && *path_name(path) != '.';
}

bool depfile_write(Context *context)
{
    Arena *arena = context->arena;
    const Options *options = &context->options;
    if (!options->depfile)
        return true;
    StringList paths = list_prerequisites(context);
    Writer rule = {.arena = arena};
    writer_print(&rule, "%s:", escaped(arena, options->output));
    FOR_EACH (path, paths) {
        if (!can_be_named(path))
            return fail(context, "a depfile cannot name '%s', which Make would misread", path);
        if (file_is_same(arena, options->depfile, path))
            return misuse(context, "--depfile would overwrite '%s'", path);
        writer_print(&rule, " \\\n  %s", escaped(arena, path));
    }
    writer_append(&rule, "\n");
    // An empty rule lets Make go on once the model no longer uses the file, and it is deleted.
    FOR_EACH (path, paths)
        if (path_index > 0 && can_be_target(path))
            writer_line(&rule, "%s:", escaped(arena, path));
    return succeeded(context, file_write(arena, options->depfile, writer_text(&rule), rule.length));
}
