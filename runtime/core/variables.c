// Reads and writes the instance's variables.
#include "runtime/core/instance.h"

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

static bool holds_nan(const nnc_variable *variable, const void *data)
{
    for (size_t i = 0; i < nnc_element_count(variable); i++)
        if (isnan(nnc_read_element(variable->element, data, i)))
            return true;
    return false;
}

void nnc_note_contents(nnc_instance *instance, int variable, const void *data)
{
    const nnc_variable *described = &instance->descriptor->variables[variable];
    if (described->role == NNC_ROLE_PARAMETER || described->role == NNC_ROLE_STATISTIC)
        instance->prepared = false;
    if (nnc_is_fitted_kind(instance->model->initials[variable].kind)) {
        nnc_fit *fit = &instance->fits[variable];
        bool unfitted = holds_nan(described, data);
        instance->unfitted_count += unfitted - fit->unfitted;
        fit->unfitted = unfitted;
    }
}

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

nnc_status nnc_get_variable(nnc_instance *instance, const char *name, void *data, size_t bytes)
{
    int index;
    NNC_TRY(find_variable(instance, name, data, bytes, &index));
    const char *address = nnc_address_of(instance, &instance->descriptor->variables[index]);
    return nnc_copy_for_caller(instance, data, address, bytes);
}

// The new values may have come from the device, so they are looked at where they landed.
static nnc_status note_fitted_variable(nnc_instance *instance, int index)
{
    const nnc_variable *variable = &instance->descriptor->variables[index];
    char *data = malloc(variable->bytes);
    if (!data)
        return NNC_OUT_OF_MEMORY();
    nnc_end_fitting(instance);
    nnc_status status =
        nnc_download(instance, data, nnc_address_of(instance, variable), variable->bytes);
    if (status == NNC_OK)
        nnc_note_contents(instance, index, data);
    free(data);
    return status;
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
    nnc_note_change(instance);
    NNC_TRY(nnc_copy_anywhere(instance, nnc_address_of(instance, variable), data, variable->bytes));
    instance->trained = instance->trained || variable->role == NNC_ROLE_PARAMETER;
    return fitted ? note_fitted_variable(instance, index) : NNC_OK;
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
