// nnc fmt: rewrites models in one layout.
#include "cli/commands/commands.h"
#include "frontend/syntax/format.h"
#include "support/file.h"

#include <string.h>

static bool format_file(Context *context, const char *path)
{
    Arena *arena = context->arena;
    bool is_filter = strcmp(path, "-") == 0;
    Source *source = NEW(arena, Source);
    if (!succeeded(context, file_read_source(arena, is_filter ? "/dev/stdin" : path,
                                             MAX_SOURCE_BYTES, source)))
        return false;
    const char *text = format_source(arena, source, &context->diagnostics);
    if (!text)
        return false;
    bool is_formatted = strcmp(text, source->text) == 0;
    if (context->options.only_check)
        return is_formatted || fail(context, "'%s' is not formatted", path);
    if (is_filter)
        return write_result(context, text);
    return is_formatted || succeeded(context, file_write(arena, path, text, strlen(text)));
}

bool command_fmt(Context *context)
{
    bool done = format_file(context, context->options.path);
    FOR_EACH (path, context->options.more_paths)
        done &= format_file(context, path);
    return done;
}
