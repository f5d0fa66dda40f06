// Loads weights and checkpoints. Everything that can fail comes before anything changes.
#include "runtime/weights/snapshot.h"
#include "runtime/weights/weights.h"

#include <stdlib.h>

typedef struct {
    bool checkpoint, needs_stand_ins;
    nnc_safetensors file;
    nnc_snapshot snapshot;
    nnc_metadata metadata;
    nnc_wanted *wanted;
    size_t wanted_count;
} Loading;

static nnc_status check_checkpoint(const nnc_descriptor *descriptor, const nnc_safetensors *file)
{
    const char *optimizer = nnc_safetensors_text(file, NNC_KEY_OPTIMIZER);
    if (!nnc_is_checkpoint(file) || !optimizer)
        return NNC_FAIL(NNC_ERROR_FILE,
                        "'%s' is not a checkpoint: it holds no optimizer state, so load it as "
                        "weights",
                        file->path);
    if (!descriptor->optimizer || strcmp(optimizer, descriptor->optimizer) != 0)
        return NNC_FAIL(NNC_ERROR_FILE,
                        "'%s' was trained with %s, but %s has %s; load it as weights instead",
                        file->path, optimizer, descriptor->name,
                        descriptor->optimizer ? descriptor->optimizer : "no optimizer");
    return NNC_OK;
}

static const nnc_variable *stand_in_for(const nnc_instance *instance, int variable)
{
    const nnc_initial *initial = &instance->model->initials[variable];
    return initial->data && initial->subject >= 0
               ? &instance->descriptor->variables[initial->subject]
               : NULL;
}

// The first release held fewer of an ONNX model's tensors, so its files lack all the others.
static bool needs_stand_ins(const nnc_instance *instance, const nnc_safetensors *file)
{
    bool has_any = false;
    for (int i = 0; i < instance->descriptor->variable_count; i++) {
        if (!stand_in_for(instance, i))
            continue;
        if (nnc_safetensors_find(file, instance->descriptor->variables[i].name))
            return false;
        has_any = true;
    }
    return has_any && nnc_safetensors_text(file, NNC_KEY_VERSION);
}

// Such a file also lacks the moments of what it did not train.
static bool may_be_absent(const nnc_instance *instance, const Loading *loading, int variable)
{
    const char *name = instance->descriptor->variables[variable].name;
    return loading->needs_stand_ins && (stand_in_for(instance, variable) ||
                                        strncmp(name, "optimizer.", strlen("optimizer.")) == 0);
}

static void fill_absent(const nnc_instance *instance, Loading *loading)
{
    for (size_t i = 0; i < loading->wanted_count; i++) {
        const nnc_variable *variable = loading->wanted[i].variable;
        int index = (int)(variable - instance->descriptor->variables);
        if (loading->wanted[i].stored || !may_be_absent(instance, loading, index))
            continue;
        const nnc_variable *stand_in = stand_in_for(instance, index);
        char *data = nnc_snapshot_data(&loading->snapshot, variable);
        if (!stand_in)
            memset(data, 0, variable->bytes);
        else if (stand_in == variable)
            memcpy(data, instance->model->initials[index].data, variable->bytes);
        else
            memcpy(data, nnc_snapshot_data(&loading->snapshot, stand_in), variable->bytes);
    }
}

// Weights from elsewhere lack the statistics of `standardize`, which can be fitted afterwards.
static nnc_status list_wanted(const nnc_instance *instance, Loading *loading)
{
    const nnc_descriptor *descriptor = instance->descriptor;
    if (!(loading->wanted = calloc(descriptor->variable_count + 1, sizeof(nnc_wanted))))
        return NNC_OUT_OF_MEMORY();
    for (int i = 0; i < descriptor->variable_count; i++)
        if (nnc_snapshot_data(&loading->snapshot, &descriptor->variables[i]))
            loading->wanted[loading->wanted_count++] = (nnc_wanted){
                .variable = &descriptor->variables[i],
                .optional = nnc_is_fitted_kind(instance->model->initials[i].kind) ||
                            may_be_absent(instance, loading, i),
            };
    return NNC_OK;
}

static nnc_status read_contents(Loading *loading)
{
    const nnc_safetensors *file = &loading->file;
    for (size_t i = 0; i < loading->wanted_count; i++) {
        const nnc_wanted *wanted = &loading->wanted[i];
        if (wanted->stored)
            NNC_TRY(nnc_convert_weights(file, wanted->stored, wanted->variable->element,
                                        nnc_snapshot_data(&loading->snapshot, wanted->variable)));
    }
    for (size_t i = 0; i < file->text_count; i++)
        if (!nnc_metadata_is_reserved(file->texts[i].key))
            NNC_TRY(nnc_metadata_put(&loading->metadata, file->texts[i].key, file->texts[i].value));
    return NNC_OK;
}

static void adopt(nnc_instance *instance, Loading *loading)
{
    nnc_end_fitting(instance);
    for (size_t i = 0; i < loading->wanted_count; i++) {
        const nnc_variable *variable = loading->wanted[i].variable;
        nnc_note_contents(instance, (int)(variable - instance->descriptor->variables),
                          nnc_snapshot_data(&loading->snapshot, variable));
    }
    instance->trained = true;
    nnc_metadata_clear(&instance->metadata);
    instance->metadata = loading->metadata;
    loading->metadata = (nnc_metadata){0};
}

static nnc_status load_file(nnc_instance *instance, Loading *loading, const char *path)
{
    NNC_TRY(nnc_safetensors_open(&loading->file, path));
    if (loading->checkpoint)
        NNC_TRY(check_checkpoint(instance->descriptor, &loading->file));
    NNC_TRY(nnc_take_snapshot(instance, loading->checkpoint, &loading->snapshot));
    loading->needs_stand_ins = needs_stand_ins(instance, &loading->file);
    NNC_TRY(list_wanted(instance, loading));
    NNC_TRY(nnc_match_weights(&loading->file, instance->descriptor->name, instance->model->ignored,
                              loading->wanted, loading->wanted_count));
    NNC_TRY(read_contents(loading));
    fill_absent(instance, loading);
    NNC_TRY(nnc_enter(instance));
    nnc_status status = nnc_restore_snapshot(instance, &loading->snapshot);
    if (status == NNC_OK)
        adopt(instance, loading);
    return nnc_leave(instance, status);
}

static nnc_status load(nnc_instance *instance, const char *path, bool checkpoint)
{
    NNC_REQUIRE(instance, "the model");
    NNC_REQUIRE(path, "the path");
    Loading loading = {.checkpoint = checkpoint};
    nnc_status status = load_file(instance, &loading, path);
    free(loading.wanted);
    nnc_metadata_clear(&loading.metadata);
    nnc_free_snapshot(&loading.snapshot);
    nnc_safetensors_close(&loading.file);
    return status;
}

nnc_status nnc_load_weights(nnc_instance *instance, const char *path)
{
    return load(instance, path, false);
}

nnc_status nnc_load_training(nnc_instance *instance, const char *path)
{
    return load(instance, path, true);
}
