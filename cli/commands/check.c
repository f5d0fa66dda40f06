// nnc check: the layer table, or with --json, the errors and warnings.
#include "driver/check.h"

#include "cli/commands/commands.h"
#include "driver/message_json.h"

typedef struct {
    Listener listener;
    Diagnostics kept;
} Collector;

static void keep_messages(Listener *listener, const Diagnostics *diagnostics)
{
    Diagnostics *kept = &((Collector *)listener)->kept;
    FOR_EACH (message, diagnostics->messages)
        LIST_PUSH(kept->arena, kept->messages, message);
}

static void ignore_progress(Listener *listener, const char *step, int64_t done, int64_t total)
{
    (void)listener, (void)step, (void)done, (void)total;
}

static bool check_for_editor(Context *context)
{
    Listener *terminal = context->listener;
    Collector collector = {{keep_messages, .progress = ignore_progress}, {.arena = context->arena}};
    context->listener = &collector.listener;
    bool is_valid = describe_source(context);
    deliver_messages(context);
    context->listener = terminal;
    puts(json_text(context->arena, json_pack("{sb so}", "valid", is_valid, "diagnostics",
                                             messages_json(&collector.kept))));
    return is_valid;
}

bool command_check(Context *context)
{
    if (context->options.json)
        return check_for_editor(context);
    const char *table = describe_source(context);
    return table && write_result(context, table);
}
