// Reads and writes the instance's variables.
#include "runtime/weights/store.h"

#include <math.h>
#include <stdlib.h>

nnc_arena nnc_arena_of(nnc_role role)
{
    static const nnc_arena arenas[] = {
        [NNC_ROLE_PARAMETER] = NNC_ARENA_PARAMETER, [NNC_ROLE_STATISTIC] = NNC_ARENA_STATISTIC,
        [NNC_ROLE_GRADIENT] = NNC_ARENA_GRADIENT,   [NNC_ROLE_STATE] = NNC_ARENA_STATE,
        [NNC_ROLE_RESULT] = NNC_ARENA_RESULT,       [NNC_ROLE_CONSTANT] = NNC_ARENA_CONSTANT,
    };
    return arenas[role];
}

char *nnc_address_of(const nnc_instance *instance, const nnc_variable *variable)
{
    return instance->call.arenas[nnc_arena_of(variable->role)] + variable->offset;
}

// Fills are queued, and need no memory on the host.
static nnc_status fill_by_words(nnc_instance *instance, const nnc_variable *variable, double value)
{
    char *address = nnc_address_of(instance, variable);
    uint32_t words[2];
    nnc_write_element(variable->element, words, 0, value);
    if (nnc_element_bytes(variable->element) == sizeof *words)
        return nnc_gpu_fill_words(instance->gpu, address, words[0], nnc_element_count(variable));
    NNC_TRY(nnc_gpu_fill_words(instance->gpu, address, words[0], 1));
    return nnc_gpu_fill_words(instance->gpu, address + sizeof *words, words[1], 1);
}

nnc_status nnc_fill_variable(nnc_instance *instance, const nnc_variable *variable, double value)
{
    size_t element_bytes = nnc_element_bytes(variable->element);
    if (instance->gpu && (element_bytes == 4 || (element_bytes == 8 && variable->bytes == 8)))
        return fill_by_words(instance, variable, value);
    char *address = nnc_address_of(instance, variable);
    char *data = instance->gpu ? malloc(variable->bytes) : address;
    if (!data)
        return NNC_OUT_OF_MEMORY();
    for (size_t i = 0; i < nnc_element_count(variable); i++)
        nnc_write_element(variable->element, data, i, value);
    if (!instance->gpu)
        return NNC_OK;
    nnc_status status = nnc_upload(instance, address, data, variable->bytes);
    free(data);
    return status;
}

bool nnc_is_saved(const nnc_variable *variable, bool checkpoint)
{
    return variable->role == NNC_ROLE_PARAMETER || variable->role == NNC_ROLE_STATISTIC ||
           (variable->role == NNC_ROLE_STATE && checkpoint);
}

// ---- The statistics of `standardize` ----

bool nnc_is_unfitted(const nnc_model *model, int variable, const void *data, size_t bytes)
{
    nnc_element element = model->descriptor->variables[variable].element;
    if (!nnc_is_fitted_kind(model->initials[variable].kind))
        return false;
    for (size_t i = 0; i < bytes / nnc_element_bytes(element); i++)
        if (isnan(nnc_read_element(element, data, i)))
            return true;
    return false;
}

void nnc_note_fitted(nnc_instance *instance, int variable, bool fitted)
{
    nnc_fit *fit = &instance->fits[variable];
    instance->unfitted_count += !fitted - fit->unfitted;
    fit->unfitted = !fitted;
}

static nnc_status note_piece(void *context, nnc_piece piece)
{
    nnc_instance *instance = context;
    bool so_far = piece.offset == 0 || !instance->fits[piece.variable].unfitted;
    nnc_note_fitted(instance, piece.variable,
                    so_far &&
                        !nnc_is_unfitted(instance->model, piece.variable, piece.data, piece.bytes));
    return NNC_OK;
}

nnc_status nnc_note_statistics(nnc_instance *instance, int variable)
{
    return nnc_pour(instance->model, variable, nnc_current_values(instance),
                    (nnc_sink){note_piece, instance});
}

// ---- get and set ----

static nnc_status find_variable(const nnc_instance *instance, const char *name, const void *data,
                                size_t bytes, int *index)
{
    NNC_REQUIRE(instance, "the model");
    NNC_REQUIRE(name, "the name");
    NNC_REQUIRE(data, "the data");
    const nnc_descriptor *descriptor = instance->descriptor;
    for (*index = 0; *index < descriptor->variable_count; ++*index) {
        const nnc_variable *variable = &descriptor->variables[*index];
        if (strcmp(variable->name, name) != 0)
            continue;
        if (bytes == variable->bytes)
            return NNC_OK;
        nnc_set_message("%s takes %zu bytes, not %zu: it has %zu-byte elements and the shape ",
                        name, variable->bytes, bytes, nnc_element_bytes(variable->element));
        nnc_add_shape_to_message(variable->rank, variable->extents);
        return NNC_ERROR_ARGUMENT;
    }
    return NNC_FAIL(NNC_ERROR_ARGUMENT, "%s has no variable '%s'; its header lists them",
                    descriptor->name, name);
}

// The caller's memory, on either device.
typedef struct {
    nnc_instance *instance;
    char *data;
} Receiver;

static nnc_status hand_over(void *context, nnc_piece piece)
{
    const Receiver *receiver = context;
    return nnc_copy_anywhere(receiver->instance, receiver->data + piece.offset, piece.data,
                             piece.bytes);
}

static nnc_status copy_variable(nnc_instance *instance, int index, void *data)
{
    const nnc_variable *variable = &instance->descriptor->variables[index];
    nnc_store *store = instance->store;
    bool is_weight = nnc_is_saved(variable, false);
    if (is_weight && store->whole &&
        store->places[index] != NNC_PLACE_ARENA) // so that a capture can repeat it
        NNC_TRY(nnc_store_weight(instance, store, index, nnc_current_values(instance)));
    if (is_weight && store->places[index] != NNC_PLACE_ARENA)
        return nnc_pour(instance->model, index, nnc_current_values(instance),
                        (nnc_sink){hand_over, &(Receiver){instance, data}});
    return nnc_copy_anywhere(instance, data, nnc_address_of(instance, variable), variable->bytes);
}

nnc_status nnc_get_variable(nnc_instance *instance, const char *name, void *data, size_t bytes)
{
    int index;
    NNC_TRY(find_variable(instance, name, data, bytes, &index));
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance, copy_variable(instance, index, data));
}

static nnc_status replace_weight(nnc_instance *instance, int index, const void *data)
{
    const nnc_variable *variable = &instance->descriptor->variables[index];
    if (instance->store->places[index] != NNC_PLACE_ARENA)
        NNC_TRY(nnc_forbid_capture(instance, "set a weight for the first time"));
    nnc_place place;
    NNC_TRY(nnc_own_weights(instance, false));
    NNC_TRY(nnc_choose_place(instance, instance->store, index, &place));
    nnc_note_change(instance);
    if (place == NNC_PLACE_PACKED)
        nnc_move_packed(instance->model, instance->call.arenas[NNC_ARENA_DERIVED],
                        (nnc_piece){index, 0, variable->bytes, (char *)data}, true);
    else
        NNC_TRY(
            nnc_copy_anywhere(instance, nnc_address_of(instance, variable), data, variable->bytes));
    instance->store->places[index] = place;
    return NNC_OK;
}

static nnc_status replace_variable(nnc_instance *instance, int index, const void *data)
{
    const nnc_variable *variable = &instance->descriptor->variables[index];
    bool fitted = nnc_is_fitted_kind(instance->model->initials[index].kind), on_device = true;
    if (nnc_is_capturing(instance))
        NNC_TRY(nnc_locate(instance, data, &on_device));
    if (fitted || !on_device)
        NNC_TRY(nnc_forbid_capture(instance, fitted ? "set the statistics of `standardize`"
                                                    : "copy from the host"));
    if (!nnc_is_saved(variable, false))
        return nnc_copy_anywhere(instance, nnc_address_of(instance, variable), data,
                                 variable->bytes);
    NNC_TRY(replace_weight(instance, index, data));
    instance->trained = instance->trained || variable->role == NNC_ROLE_PARAMETER;
    if (!fitted)
        return NNC_OK;
    nnc_end_fitting(instance);
    return nnc_note_statistics(instance, index); // the values may have come from the device
}

nnc_status nnc_set_variable(nnc_instance *instance, const char *name, const void *data,
                            size_t bytes)
{
    int index;
    NNC_TRY(find_variable(instance, name, data, bytes, &index));
    const nnc_variable *variable = &instance->descriptor->variables[index];
    if (variable->role == NNC_ROLE_RESULT)
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "%s is a result, which cannot be set", name);
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance, replace_variable(instance, index, data));
}

// ---- Training ----

nnc_status nnc_set_rate(nnc_instance *instance, double rate)
{
    NNC_REQUIRE(instance, "the model");
    if (!instance->model->learning_rate)
        return NNC_FAIL(NNC_ERROR_STATE, "%s has no learning rate", instance->descriptor->name);
    if (!isfinite(rate) || rate < 0)
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "a learning rate cannot be %g", rate);
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance, nnc_fill_variable(instance, instance->model->learning_rate, rate));
}

void *nnc_gradient_arena(nnc_instance *instance, size_t *count)
{
    size_t bytes = instance ? instance->program->arena_bytes[NNC_ARENA_GRADIENT] : 0;
    if (count)
        *count = bytes ? bytes / nnc_element_bytes(instance->descriptor->precision) : 0;
    return bytes ? instance->call.arenas[NNC_ARENA_GRADIENT] : NULL;
}

bool nnc_has_trained_weights(const nnc_instance *instance)
{
    return instance && instance->trained;
}

bool nnc_has_fitted_statistics(const nnc_instance *instance)
{
    return instance && instance->unfitted_count == 0;
}
