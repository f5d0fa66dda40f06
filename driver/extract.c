#include "driver/extract.h"

#include "driver/outputs.h"
#include "support/file.h"

#include <string.h>

// A safetensors file is the length of its header, the header in JSON, and then the data.
enum { LENGTH_BYTES = sizeof(uint64_t) };
static const char metadata_key[] = "__metadata__";

typedef struct {
    Context *context;
    Bytes data;
    int64_t members;
    json_t *header;
    LIST(Bytes) parts; // of the new file, after room for its length and its header
    size_t size;       // of its data
} Extraction;

static bool is_training_state(const char *name)
{
    static const char *const counters[] = {"seed",          "step",       "draws",
                                           "learning_rate", "diverged",   "samples",
                                           "stopped",       "loss_scale", "skipped"};
    for (size_t i = 0; i < COUNT_OF(counters); i++)
        if (strncmp(name, "training.", strlen("training.")) == 0 &&
            strcmp(name + strlen("training."), counters[i]) == 0)
            return true;
    return strncmp(name, "optimizer.", strlen("optimizer.")) == 0;
}

static bool extract_tensor(Extraction *extraction, const char *name, json_t *tensor)
{
    Context *context = extraction->context;
    json_t *shape = json_object_get(tensor, "shape");
    json_int_t begin = 0, end = 0, members = json_integer_value(json_array_get(shape, 0));
    if (json_unpack(tensor, "{s[II]}", "data_offsets", &begin, &end) != 0 || begin < 0 ||
        end < begin || (size_t)end > extraction->data.size)
        return fail(context, "'%s' is damaged: %s lies outside it", context->options.path, name);
    if (members < 1 || (extraction->members && members != extraction->members) ||
        (end - begin) % members != 0)
        return fail(context, "'%s' is not an ensemble's: %s has no member axis",
                    context->options.path, name);
    extraction->members = members;
    if (context->options.member >= members)
        return fail(context, "there is no member %lld: '%s' has members 0 to %lld",
                    (long long)context->options.member, context->options.path, members - 1);

    size_t bytes = (size_t)((end - begin) / members);
    const char *own = extraction->data.data + begin + (size_t)context->options.member * bytes;
    LIST_PUSH(context->arena, extraction->parts, (Bytes){own, bytes});
    json_array_remove(shape, 0);
    json_object_set_new(tensor, "data_offsets",
                        json_pack("[II]", (json_int_t)extraction->size,
                                  (json_int_t)extraction->size + (json_int_t)bytes));
    extraction->size += bytes;
    return json_object_set(extraction->header, name, tensor) == 0;
}

// Names of classes and columns stay; the record of the run does not.
static void extract_metadata(Extraction *extraction, json_t *metadata)
{
    Context *context = extraction->context;
    const char *text = json_string_value(json_object_get(metadata, DIVERGED_KEY));
    json_t *diverged = text ? json_loads(text, 0, NULL) : NULL;
    for (size_t i = 0; i < json_array_size(diverged); i++)
        if (json_integer_value(json_array_get(diverged, i)) == context->options.member)
            report_warning(&context->diagnostics, (Span){0}, "member %lld diverged in training",
                           (long long)context->options.member);
    json_decref(diverged);
    json_object_del(metadata, DIVERGED_KEY);
    json_object_del(metadata, "run");
    json_object_set(extraction->header, metadata_key, metadata);
}

static bool write_member(Extraction *extraction, json_t *original)
{
    Context *context = extraction->context;
    const char *name;
    json_t *value;
    json_object_foreach(original, name, value)
    {
        if (strcmp(name, metadata_key) == 0)
            extract_metadata(extraction, value);
        else if (!is_training_state(name) && !extract_tensor(extraction, name, value))
            return false;
    }
    if (!extraction->members)
        return fail(context, "'%s' holds no weights", context->options.path);
    const char *text = json_text(context->arena, json_incref(extraction->header));
    uint64_t length = (strlen(text) + LENGTH_BYTES - 1) / LENGTH_BYTES * LENGTH_BYTES;
    extraction->parts.items[0] = (Bytes){(const char *)&length, LENGTH_BYTES};
    extraction->parts.items[1] =
        (Bytes){arena_format(context->arena, "%-*s", (int)length, text), length};
    return succeeded(context, file_write_parts(context->arena, context->options.output,
                                               extraction->parts.items, extraction->parts.count));
}

static bool extract(Context *context, Bytes file)
{
    uint64_t length = 0;
    if (file.size >= LENGTH_BYTES)
        memcpy(&length, file.data, LENGTH_BYTES);
    json_t *original = length > 0 && length <= file.size - LENGTH_BYTES
                           ? json_loadb(file.data + LENGTH_BYTES, length, 0, NULL)
                           : NULL;
    if (!original)
        return fail(context, "'%s' is not a safetensors file", context->options.path);
    Extraction extraction = {context,
                             {file.data + LENGTH_BYTES + length, file.size - LENGTH_BYTES - length},
                             .header = json_object()};
    for (int i = 0; i < 2; i++)
        LIST_PUSH(context->arena, extraction.parts, (Bytes){0});
    bool done = write_member(&extraction, original);
    json_decref(extraction.header);
    json_decref(original);
    return done;
}

bool extract_member(Context *context)
{
    const Options *options = &context->options;
    Bytes file;
    if (!check_output_as(context, options->output, weights_format) ||
        !succeeded(context, file_map(context->arena, options->path, &file)))
        return false;
    bool done = extract(context, file);
    file_unmap(file);
    return done;
}
