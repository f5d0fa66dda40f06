// Loads weights and checkpoints. Everything that can fail comes before anything changes.
#include "runtime/weights/store.h"
#include "runtime/weights/weights.h"

#include <stdlib.h>

typedef struct {
    nnc_instance *instance;
    bool checkpoint, needs_stand_ins;
    nnc_safetensors file;
    nnc_metadata metadata;
    nnc_wanted *wanted; // by variable; those that no file holds have none
    bool *unfitted;     // likewise
    nnc_store *store;   // for weights that are not shared
    char *state;        // a checkpoint's arena
} Loading;

// ---- Matching ----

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
    return initial->embedded && initial->subject >= 0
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

// Weights from elsewhere lack the statistics of `standardize`, which can be fitted afterwards.
static nnc_status match(Loading *loading)
{
    const nnc_instance *instance = loading->instance;
    const nnc_descriptor *descriptor = instance->descriptor;
    if (!(loading->wanted = calloc(descriptor->variable_count + 1, sizeof(nnc_wanted))) ||
        !(loading->unfitted = calloc(descriptor->variable_count + 1, sizeof(bool))))
        return NNC_OUT_OF_MEMORY();
    loading->needs_stand_ins = needs_stand_ins(instance, &loading->file);
    for (int i = 0; i < descriptor->variable_count; i++) {
        bool is_saved = nnc_is_saved(&descriptor->variables[i], loading->checkpoint);
        loading->wanted[i] = (nnc_wanted){
            .variable = is_saved ? &descriptor->variables[i] : NULL,
            .optional = !is_saved || nnc_is_fitted_kind(instance->model->initials[i].kind) ||
                        may_be_absent(instance, loading, i),
        };
    }
    return nnc_match_weights(&loading->file, descriptor->name, instance->model->ignored,
                             loading->wanted, descriptor->variable_count);
}

// ---- Reading ----

static nnc_status read_value(Loading *loading, nnc_piece piece)
{
    nnc_instance *instance = loading->instance;
    const nnc_wanted *wanted = &loading->wanted[piece.variable];
    nnc_element element = wanted->variable->element;
    size_t width = nnc_element_bytes(element);
    if (wanted->stored)
        return nnc_convert_weights(wanted->stored, piece.offset / width, piece.bytes / width,
                                   element, piece.data);
    if (!may_be_absent(instance, loading, piece.variable))
        return nnc_current_values(instance).handle(instance, piece);
    const nnc_variable *stand_in = stand_in_for(instance, piece.variable);
    if (!stand_in) {
        memset(piece.data, 0, piece.bytes);
        return NNC_OK;
    }
    if (stand_in == wanted->variable)
        return nnc_read_embedded(instance, piece);
    piece.variable = (int)(stand_in - instance->descriptor->variables);
    return read_value(loading, piece);
}

static nnc_status read_piece(void *context, nnc_piece piece)
{
    Loading *loading = context;
    NNC_TRY(read_value(loading, piece));
    loading->unfitted[piece.variable] |=
        nnc_is_unfitted(loading->instance->model, piece.variable, piece.data, piece.bytes);
    return NNC_OK;
}

static nnc_status read_metadata(Loading *loading)
{
    const nnc_safetensors *file = &loading->file;
    for (size_t i = 0; i < file->text_count; i++)
        if (!nnc_metadata_is_reserved(file->texts[i].key))
            NNC_TRY(nnc_metadata_put(&loading->metadata, file->texts[i].key, file->texts[i].value));
    return NNC_OK;
}

static nnc_status read_own_copy(Loading *loading)
{
    nnc_instance *instance = loading->instance;
    nnc_source source = {read_piece, loading};
    NNC_TRY(nnc_create_store(instance, true, &loading->store));
    if (loading->checkpoint)
        NNC_TRY(nnc_allocate_zeros(instance, instance->program->arena_bytes[NNC_ARENA_STATE],
                                   &loading->state));
    for (int i = 0; i < instance->model->variable_count; i++) {
        nnc_role role = instance->descriptor->variables[i].role;
        if (role == NNC_ROLE_STATE && loading->checkpoint)
            NNC_TRY(nnc_write_to_arena(instance, loading->state, i, source));
        else if (nnc_holds_weights(nnc_arena_of(role)))
            NNC_TRY(nnc_store_weight(instance, loading->store, i,
                                     role == NNC_ROLE_CONSTANT ? nnc_initial_values(instance)
                                                               : source));
    }
    loading->store->settled = loading->store->arenas[NNC_ARENA_CONSTANT] != NULL;
    return NNC_OK;
}

// ---- Taking what was read ----

// The caller's graphs may hold the arenas' addresses.
static nnc_status copy_in_place(Loading *loading)
{
    nnc_instance *instance = loading->instance;
    NNC_TRY(nnc_settle_weights(instance));
    const char *copies[NNC_ARENA_COUNT] = {
        [NNC_ARENA_PARAMETER] = loading->store->arenas[NNC_ARENA_PARAMETER],
        [NNC_ARENA_STATISTIC] = loading->store->arenas[NNC_ARENA_STATISTIC],
        [NNC_ARENA_STATE] = loading->state,
    };
    for (int arena = 0; arena < NNC_ARENA_COUNT; arena++)
        if (copies[arena])
            NNC_TRY(nnc_transfer(instance, NNC_WITHIN_DEVICE, instance->call.arenas[arena],
                                 copies[arena], instance->program->arena_bytes[arena]));
    return NNC_OK;
}

static nnc_status replace_variables(Loading *loading)
{
    nnc_instance *instance = loading->instance;
    NNC_TRY(nnc_forbid_capture(instance, "take weights from the host"));
    if (!loading->checkpoint && !instance->store->whole)
        return nnc_share_loaded(instance, (nnc_source){read_piece, loading});
    NNC_TRY(read_own_copy(loading));
    if (instance->captures.count > 0)
        return copy_in_place(loading);
    loading->store = nnc_swap_store(instance, loading->store);
    if (loading->checkpoint) {
        char *earlier = instance->call.arenas[NNC_ARENA_STATE];
        instance->call.arenas[NNC_ARENA_STATE] = loading->state;
        loading->state = earlier;
    }
    return NNC_OK;
}

static void adopt(nnc_instance *instance, Loading *loading)
{
    nnc_end_fitting(instance);
    for (int i = 0; i < instance->descriptor->variable_count; i++)
        nnc_note_fitted(instance, i, !loading->unfitted[i]);
    instance->prepared = instance->store->shared;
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
    NNC_TRY(match(loading));
    NNC_TRY(read_metadata(loading));
    NNC_TRY(nnc_enter(instance));
    nnc_status status = replace_variables(loading);
    if (status == NNC_OK)
        adopt(instance, loading);
    nnc_release_store(instance, loading->store);
    nnc_release(instance, loading->state);
    return nnc_leave(instance, status);
}

static nnc_status load(nnc_instance *instance, const char *path, bool checkpoint)
{
    NNC_REQUIRE(instance, "the model");
    NNC_REQUIRE(path, "the path");
    Loading loading = {.instance = instance, .checkpoint = checkpoint};
    nnc_status status = load_file(instance, &loading, path);
    free(loading.wanted);
    free(loading.unfitted);
    nnc_metadata_clear(&loading.metadata);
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
