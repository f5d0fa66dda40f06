#include "driver/message_json.h"

#include "support/text.h"

static json_t *message_json(Arena *arena, Message message)
{
    static const char *const severities[] = {
        [SEVERITY_ERROR] = "error", [SEVERITY_WARNING] = "warning", [SEVERITY_NOTE] = "note",
        [SEVERITY_HELP] = "help",   [SEVERITY_NOTICE] = "notice",
    };
    json_t *object = json_pack("{ss ss}", "severity", severities[message.severity], "message",
                               text_made_safe(arena, message.text, "\n\t"));
    Span span = message.span;
    if (!span.source)
        return object;
    Position begin = span_position(span),
             end = span_position((Span){span.source, span.end, span.end});
    json_object_update_new(object, json_pack("{ss si si si si}", "file",
                                             text_made_safe(arena, span.source->path, ""), "line",
                                             begin.line, "column", begin.column, "end_line",
                                             end.line, "end_column", end.column));
    return object;
}

json_t *messages_json(const Diagnostics *diagnostics)
{
    json_t *list = json_array(), *notes = NULL;
    FOR_EACH (message, diagnostics->messages) {
        json_t *object = message_json(diagnostics->arena, message);
        if (notes && (message.severity == SEVERITY_NOTE || message.severity == SEVERITY_HELP)) {
            json_array_append_new(notes, object);
            continue;
        }
        json_object_set_new(object, "notes", notes = json_array());
        json_array_append_new(list, object);
    }
    return list;
}
