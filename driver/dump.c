#include "driver/dump.h"

#include <string.h>

History *dump_history(Context *context)
{
    const Options *options = &context->options;
    if (options->command == COMMAND_EXPLORE)
        return arena_copy(context->arena, &(History){.arena = context->arena}, sizeof(History));
    if (!options->dump)
        return NULL;
    const char *pass = strcmp(options->dump, "all") == 0 ? NULL : options->dump;
    const char *form = options->dump_form ? options->dump_form : pass ? "whole" : "changes";
    History *history = NEW(context->arena, History);
    *history = (History){context->arena, pass, options->dump_function,
                         .form = strcmp(form, "whole") == 0  ? DUMP_WHOLE
                                 : strcmp(form, "diff") == 0 ? DUMP_DIFF
                                                             : DUMP_CHANGES};
    return history;
}

// Only the passes for a target make `prepare`, so it cannot be known to be missing before them.
static bool check_function(Context *context, const History *history)
{
    StringList names = {0};
    LIST_PUSH(context->arena, names, function_name(FUNCTION_PREPARE));
    FOR_EACH (version, history->versions)
        FOR_EACH (section, version->sections)
            if (section.kind == SECTION_FUNCTION)
                add_layer(context->arena, &names, section.function);
    FOR_EACH (name, names)
        if (strcmp(name, history->function) == 0)
            return true;
    misuse(context, "the dump has no function called '%s'", history->function);
    return suggest(context, history->function, names);
}

bool flush_dump(Context *context, History *history)
{
    if (!context->options.dump || !history->versions.count)
        return true;
    if (history->function && !check_function(context, history))
        return false;
    Writer writer = {.arena = context->arena};
    history_print(&writer, history);
    if (writer.length)
        context->listener->output(context->listener, writer_text(&writer));
    return true;
}
