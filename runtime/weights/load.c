// Loads weights and checkpoints. Everything that can fail comes before anything changes.
#include "runtime/weights/files.h"

#include <stdlib.h>

typedef struct {
    nnc_instance *instance;
    bool checkpoint;
    nnc_safetensors file;
    nnc_metadata metadata;
    nnc_wanted *wanted; // by variable; those that no file holds have none
    typeof(nnc_read_wanted) *read;
    char *arenas[NNC_ARENA_COUNT]; // to replace the instance's own
} Loading;

nnc_status nnc_read_wanted(nnc_instance *instance, const nnc_wanted *wanted, nnc_piece piece)
{
    if (!wanted[piece.variable].stored)
        return nnc_read_current(instance, piece);
    size_t width = nnc_element_bytes(wanted[piece.variable].variable->element);
    return nnc_read_matched(&wanted[piece.variable], piece.offset / width, piece.bytes / width,
                            piece.data);
}

static nnc_status read_piece(void *context, nnc_piece piece)
{
    const Loading *loading = context;
    return loading->read(loading->instance, loading->wanted, piece);
}

// Weights from elsewhere lack the statistics of `standardize`, which can be fitted afterwards.
static nnc_status match(Loading *loading)
{
    const nnc_instance *instance = loading->instance;
    const nnc_descriptor *descriptor = instance->descriptor;
    if (!(loading->wanted = calloc(descriptor->variable_count + 1, sizeof(nnc_wanted))))
        return NNC_OUT_OF_MEMORY();
    for (int i = 0; i < descriptor->variable_count; i++) {
        bool is_saved = nnc_is_saved(&descriptor->variables[i], loading->checkpoint);
        loading->wanted[i].variable = is_saved ? &descriptor->variables[i] : NULL;
        loading->wanted[i].norms = instance->extras.norms;
        loading->wanted[i].optional =
            !is_saved || nnc_is_fitted_kind(instance->model->initials[i].kind);
    }
    const nnc_stand_in_calls *stand_ins = instance->extras.stand_ins;
    loading->read = stand_ins && stand_ins->allow(instance, &loading->file, loading->wanted)
                        ? stand_ins->read
                        : nnc_read_wanted;
    return nnc_match_weights(&loading->file, descriptor->name, instance->model->ignored,
                             loading->wanted, descriptor->variable_count);
}

static nnc_status read_metadata(Loading *loading)
{
    const nnc_safetensors *file = &loading->file;
    for (size_t i = 0; i < file->text_count; i++)
        if (!nnc_metadata_is_reserved(file->texts[i].key))
            NNC_TRY(nnc_metadata_put(&loading->metadata, file->texts[i].key, file->texts[i].value));
    return NNC_OK;
}

static nnc_status read_arenas(Loading *loading)
{
    nnc_instance *instance = loading->instance;
    for (int i = 0; i < instance->descriptor->variable_count; i++) {
        const nnc_variable *variable = &instance->descriptor->variables[i];
        nnc_arena arena = nnc_arena_of(variable->role);
        if (!loading->wanted[i].variable || nnc_is_in_store(instance, arena))
            continue;
        if (!loading->arenas[arena])
            NNC_TRY(nnc_allocate_zeros(instance, instance->program->arena_bytes[arena],
                                       &loading->arenas[arena]));
        NNC_TRY(nnc_write_variable(instance, i, (nnc_source){read_piece, loading},
                                   loading->arenas[arena] + variable->offset));
    }
    return NNC_OK;
}

static nnc_status take_arenas(Loading *loading)
{
    nnc_instance *instance = loading->instance;
    for (int arena = 0; arena < NNC_ARENA_COUNT; arena++) {
        char *earlier = instance->call.arenas[arena], *fresh = loading->arenas[arena];
        if (fresh && instance->captures.count > 0) { // the caller's graphs may hold the address
            NNC_TRY(
                nnc_copy_anywhere(instance, earlier, fresh, instance->program->arena_bytes[arena]));
        } else if (fresh) {
            instance->call.arenas[arena] = fresh;
            loading->arenas[arena] = earlier;
        }
    }
    return NNC_OK;
}

static nnc_status replace_variables(Loading *loading)
{
    nnc_instance *instance = loading->instance;
    const nnc_extras *extras = &instance->extras;
    NNC_TRY(nnc_forbid_capture(instance, "take weights from the host"));
    NNC_TRY(read_arenas(loading));
    if (extras->store)
        NNC_TRY(
            extras->store->load(instance, (nnc_source){read_piece, loading}, loading->checkpoint));
    else
        instance->prepared = false;
    NNC_TRY(take_arenas(loading));
    instance->trained = true;
    nnc_metadata earlier = instance->metadata;
    instance->metadata = loading->metadata;
    loading->metadata = earlier;
    return extras->fitting ? extras->fitting->review(instance) : NNC_OK;
}

static nnc_status load(Loading *loading, const char *path, nnc_file_check *check)
{
    nnc_instance *instance = loading->instance;
    NNC_TRY(nnc_safetensors_open(&loading->file, path));
    if (check)
        NNC_TRY(check(instance->descriptor, &loading->file));
    NNC_TRY(match(loading));
    NNC_TRY(read_metadata(loading));
    NNC_TRY(nnc_enter(instance));
    nnc_status status = replace_variables(loading);
    for (int arena = 0; arena < NNC_ARENA_COUNT; arena++)
        nnc_release(instance, loading->arenas[arena]);
    return nnc_leave(instance, status);
}

nnc_status nnc_load_file(nnc_instance *instance, const char *path, nnc_file_check *check)
{
    NNC_REQUIRE(instance, "the model");
    NNC_REQUIRE(path, "the path");
    Loading loading = {.instance = instance, .checkpoint = check};
    nnc_status status = load(&loading, path, check);
    free(loading.wanted);
    nnc_metadata_clear(&loading.metadata);
    nnc_safetensors_close(&loading.file);
    return status;
}

nnc_status nnc_load_weights(nnc_instance *instance, const char *path)
{
    return nnc_load_file(instance, path, NULL);
}
