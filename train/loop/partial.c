#include "train/loop/partial.h"

#include "runtime/core/error.h"
#include "runtime/core/extras.h"
#include "runtime/weights/metadata.h"
#include "runtime/weights/weights.h"
#include "train/data/dataset.h"
#include "train/data/metadata.h"
#include "train/media/preparation.h"

#include <string.h>

typedef struct {
    const Model *model;
    Arena *arena;
    nnc_safetensors file;
    LIST(nnc_wanted) wanted;
    size_t taken;
    StringList left, unused;
    bool has_misfits;
} PartialLoad;

static bool has_its_shape(const nnc_wanted *wanted)
{
    const nnc_variable *variable = wanted->variable;
    return wanted->stored && wanted->stored->rank == variable->rank &&
           (variable->rank == 0 || memcmp(wanted->stored->extents, variable->extents,
                                          (size_t)variable->rank * sizeof(int64_t)) == 0);
}

static size_t count_fitting(const PartialLoad *load)
{
    size_t count = 0;
    FOR_EACH (wanted, load->wanted)
        count += has_its_shape(&wanted);
    return count;
}

// Matching leaves its closest match even when it fails. It looks for a prefix by the first weight
// that is needed, which may be a new one, so each in turn is the first until something matches.
static void match_names(PartialLoad *load)
{
    const nnc_descriptor *library = load->model->library;
    for (int i = 0; i < library->variable_count; i++) {
        const nnc_variable *variable = &library->variables[i];
        if (variable->role == NNC_ROLE_PARAMETER || variable->role == NNC_ROLE_STATISTIC)
            LIST_PUSH(load->arena, load->wanted, (nnc_wanted){variable, .norms = &nnc_norm_code});
    }
    for (size_t first = 0; first < load->wanted.count && count_fitting(load) == 0; first++) {
        nnc_match_weights(&load->file, library->name, NULL, load->wanted.items, load->wanted.count);
        load->wanted.items[first].optional = true;
    }
}

static bool is_training_state(const nnc_safetensors *file, const char *name)
{
    const char *last = strrchr(name, '.');
    return strcmp(last ? last + 1 : name, "num_batches_tracked") == 0 ||
           (nnc_is_checkpoint(file) && (strncmp(name, "optimizer.", strlen("optimizer.")) == 0 ||
                                        strncmp(name, "training.", strlen("training.")) == 0));
}

static void sort_names(PartialLoad *load)
{
    Arena *arena = load->arena;
    const nnc_safetensors *file = &load->file;
    bool *matched = NEW_ARRAY(arena, bool, file->tensor_count);
    FOR_EACH (wanted, load->wanted) {
        const nnc_variable *variable = wanted.variable;
        if (wanted.stored)
            matched[wanted.stored - file->tensors] = true;
        if (wanted.magnitudes)
            matched[wanted.magnitudes - file->tensors] = true;
        load->has_misfits |= wanted.stored && !has_its_shape(&wanted);
        if (has_its_shape(&wanted))
            load->taken++;
        else if (!wanted.stored)
            LIST_PUSH(arena, load->left, variable->name);
        else
            LIST_PUSH(arena, load->left,
                      arena_format(arena, "%s (%s in the file, %s in the model)", variable->name,
                                   extents_text(arena, wanted.stored->rank, wanted.stored->extents),
                                   extents_text(arena, variable->rank, variable->extents)));
    }
    for (size_t i = 0; i < file->tensor_count; i++)
        if (!matched[i] && !is_training_state(file, file->tensors[i].name))
            LIST_PUSH(arena, load->unused, file->tensors[i].name);
}

static bool report_file_error(const Model *model, nnc_status status)
{
    model->context->library_status = status;
    return fail(model->context, "%s", nnc_message());
}

static bool take_weight(const Model *model, const nnc_wanted *wanted)
{
    const nnc_variable *variable = wanted->variable;
    Arena *scratch = arena_create();
    void *data = allocate_tensor(scratch, variable->bytes);
    nnc_status status = nnc_read_matched(wanted, 0, wanted->stored->count, data);
    bool taken = status == NNC_OK
                     ? model_ok(model, model->library->set(model->instance, variable->name, data,
                                                           variable->bytes))
                     : report_file_error(model, status);
    arena_destroy(scratch);
    return taken;
}

// What the weights remember of the inputs still holds. That of the targets belongs to the head.
static bool take_metadata(const PartialLoad *load, const char *key)
{
    const Model *model = load->model;
    const char *text = nnc_safetensors_text(&load->file, key);
    json_t *fields = text ? json_loads(text, 0, NULL) : NULL;
    bool keeps_head = !load->has_misfits && load->unused.count == 0, taken = true;
    for (int i = 0; taken && i < model->library->tensor_count; i++) {
        const nnc_tensor *tensor = &model->library->tensors[i];
        json_t *field = json_object_get(fields, tensor->name);
        if (field && (tensor->role == NNC_ROLE_INPUT || keeps_head))
            taken = metadata_set_for_tensor(model, key, tensor->name, json_incref(field));
    }
    json_decref(fields);
    return taken;
}

static void tell_what_is_left(const PartialLoad *load, const char *path)
{
    Writer text = {.arena = load->arena};
    writer_print(&text, "%s starts %zu of the model's %zu weights", path, load->taken,
                 load->wanted.count);
    if (load->left.count > 0)
        writer_print(&text, "\n  left as they were: %s", join_words(load->arena, load->left, ", "));
    if (load->unused.count > 0)
        writer_print(&text, "\n  not used from the file: %s",
                     join_words(load->arena, load->unused, ", "));
    if (load->model->context->ranks.rank == 0)
        notify(load->model->context, "%s", writer_text(&text));
}

static bool refuse_file(const PartialLoad *load, const char *path)
{
    Context *context = load->model->context;
    context->library_status = NNC_ERROR_FILE;
    fail(context, "none of the weights in '%s' fit the model %s", path, load->model->library->name);
    report_note(&context->diagnostics, (Span){0}, "the model has %s",
                some_names_text(load->arena, load->left));
    if (load->unused.count > 0)
        report_note(&context->diagnostics, (Span){0}, "the file has %s",
                    some_names_text(load->arena, load->unused));
    return false;
}

static bool take_what_fits(PartialLoad *load, const char *path)
{
    const Model *model = load->model;
    nnc_status status = nnc_safetensors_open(&load->file, path);
    if (status != NNC_OK)
        return report_file_error(model, status);
    const char *version = nnc_safetensors_text(&load->file, NNC_KEY_VERSION);
    match_names(load);
    sort_names(load);
    if (version && strcmp(version, NNC_FORMAT_VERSION) != 0)
        return fail(model->context, "'%s' has format version %s, but this nnc reads version %s",
                    path, version, NNC_FORMAT_VERSION);
    if (load->taken == 0)
        return refuse_file(load, path);
    FOR_EACH (wanted, load->wanted)
        if (has_its_shape(&wanted) && !take_weight(model, &wanted))
            return false;
    tell_what_is_left(load, path);
    return take_metadata(load, CLASSES_KEY) && take_metadata(load, COLUMNS_KEY) &&
           take_metadata(load, PREPARATION_KEY);
}

static void close_file(void *file)
{
    nnc_safetensors_close(file);
}

bool load_partial_weights(const Model *model, const char *path)
{
    PartialLoad load = {.model = model, .arena = model->context->arena};
    rescue_add(close_file, &load.file);
    bool loaded = take_what_fits(&load, path);
    rescue_forget(&load.file);
    close_file(&load.file);
    return loaded;
}
