// nnc report: from a training log to a page.
#include "cli/commands/commands.h"
#include "driver/outputs.h"
#include "support/file.h"
#include "train/report/page.h"

#include <string.h>

static const size_t largest_log = 1 << 30;

// Adds each record to `epochs` or `endings`.
static bool read_log(Context *context, json_t *epochs, json_t *endings)
{
    const char *path = context->options.path;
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

bool command_report(Context *context)
{
    Options *options = &context->options;
    if (!options->output)
        options->output = path_with_extension(context->arena, options->path, ".html");
    json_t *epochs = json_array(), *endings = json_array();
    bool done = check_output_as(context, options->output, (Format){"a web page", ".html"}) &&
                read_log(context, epochs, endings);
    if (done) {
        const json_t *ending = json_array_get(endings, 0);
        const char *model = json_string_value(json_object_get(ending, "model"));
        Writer writer = {.arena = context->arena};
        page_write(&writer, model ? model : path_name(options->path), epochs, ending);
        done = write_result(context, writer_text(&writer));
    }
    json_decref(epochs);
    json_decref(endings);
    return done;
}
