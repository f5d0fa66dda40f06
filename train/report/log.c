#include "train/report/log.h"

#include "support/file.h"
#include "train/report/page.h"

#include <string.h>

static const size_t largest_log = 1 << 30;

// Adds each record to `epochs` or `endings`.
static bool read_log(Context *context, const char *path, json_t *epochs, json_t *endings)
{
    Bytes log;
    if (!succeeded(context, file_read(context->arena, path, largest_log, &log)))
        return false;
    StringList lines = split_at(context->arena, log.data, '\n');
    FOR_EACH (line, lines) {
        json_t *record = json_loads(line, 0, NULL);
        bool is_epoch = json_is_number(json_object_get(record, "epoch"));
        if (is_epoch || json_object_get(record, "stopped")) {
            json_array_append_new(is_epoch ? epochs : endings, record);
            continue;
        }
        json_decref(record);
        // A run may be in the middle of writing its last line.
        bool unfinished = line_index > 0 && line_index + 1 == lines.count;
        if (line[strspn(line, " \t\r")] && !unfinished)
            return fail(context, "%s:%zu: this is not a line that nnc train --log writes", path,
                        line_index + 1);
    }
    return json_array_size(epochs) > 0 || fail(context, "'%s' records no finished epoch", path);
}

const char *page_from_log(Context *context, const char *path)
{
    json_t *epochs = json_array(), *endings = json_array();
    Writer writer = {.arena = context->arena};
    bool read = read_log(context, path, epochs, endings);
    if (read) {
        const json_t *ending = json_array_get(endings, 0);
        const char *model = json_string_value(json_object_get(ending, "model"));
        page_write(&writer, model ? model : path_name(path), epochs, ending);
    }
    json_decref(epochs);
    json_decref(endings);
    return read ? writer_text(&writer) : NULL;
}
