// Run-time sizes from the command line.
#include "driver/sizes.h"

#include "frontend/onnx/onnx.h"

#include <stdlib.h>
#include <string.h>

enum { OTHER_SIZE = 64 };

static bool set_size(Context *context, StringList names, const char *setting, int64_t *sizes)
{
    StringList sides = split_at(context->arena, setting, '=');
    char *end = NULL;
    int64_t value = sides.count == 2 ? strtoll(sides.items[1], &end, 10) : 0;
    if (value < 1 || value > INT32_MAX || *end)
        return misuse(context, "--size takes NAME=N with N from 1, not '%s'", setting);
    FOR_EACH (name, names) {
        if (strcmp(name, sides.items[0]) == 0 ||
            strcmp(name, onnx_size_name(context->arena, sides.items[0])) == 0) {
            sizes[name_index] = value;
            return true;
        }
    }
    misuse(context, "the model has no run-time size called '%s'", sides.items[0]);
    return suggest(context, sides.items[0], names);
}

// A model with several sequences has several times, such as "x_time".
static bool is_time(const char *name)
{
    return strstr(name, "time") != NULL;
}

int64_t *choose_sizes(Context *context, StringList names)
{
    const Options *options = &context->options;
    int64_t *sizes = NEW_ARRAY(context->arena, int64_t, names.count);
    if (options->stream && (options->train || options_given(options, "--time"))) {
        misuse(context, "--stream goes with neither --train nor --time: it gives a chunk's length");
        return NULL;
    }
    int64_t time = options->stream ? options->stream : options->time;
    bool has_time = false;
    FOR_EACH (name, names) {
        has_time |= is_time(name);
        sizes[name_index] = strcmp(name, "batch") == 0 || strcmp(name, "batch_size") == 0
                                ? options->batch
                            : is_time(name) ? time
                                            : OTHER_SIZE;
    }
    if (options_given(options, "--time") && !has_time)
        report_warning(&context->diagnostics, (Span){0},
                       "--time has no effect: the model has no run-time length");
    FOR_EACH (setting, options->sizes)
        if (!set_size(context, names, setting, sizes))
            return NULL;
    return sizes;
}

const char *sizes_text(Arena *arena, StringList names, const int64_t *sizes)
{
    StringList parts = {0};
    FOR_EACH (name, names)
        LIST_PUSH(arena, parts, arena_format(arena, "%s %lld", name, (long long)sizes[name_index]));
    return parts.count ? join_words(arena, parts, ", ") : "fixed sizes";
}

json_t *sizes_json(StringList names, const int64_t *sizes)
{
    json_t *object = json_object();
    FOR_EACH (name, names)
        json_object_set_new(object, name, json_integer(sizes[name_index]));
    return object;
}
