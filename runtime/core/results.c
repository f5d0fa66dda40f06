// Reads what kernels leave for the host: the loss, faults in the data, and divergence.
#include "runtime/core/instance.h"

#include <stdlib.h>

// Fills are queued, and need no memory on the host.
static nnc_status fill_by_words(nnc_instance *instance, const nnc_variable *variable, double value)
{
    char *address = nnc_address_of(instance, variable);
    uint32_t words[2];
    nnc_write_element(variable->element, words, 0, value);
    if (nnc_element_bytes(variable->element) == sizeof *words)
        return instance->device->fill_words(instance, address, words[0],
                                            nnc_element_count(variable));
    NNC_TRY(instance->device->fill_words(instance, address, words[0], 1));
    return instance->device->fill_words(instance, address + sizeof *words, words[1], 1);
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
    nnc_status status = nnc_copy_anywhere(instance, address, data, variable->bytes);
    free(data);
    return status;
}

static nnc_status report_fault(nnc_instance *instance, const nnc_fault *fault, size_t member,
                               int32_t sample)
{
    const nnc_model *model = instance->model;
    for (int i = 0; i < model->fault_count; i++)
        NNC_TRY(nnc_fill_variable(instance, model->faults[i].variable, INT32_MAX));
    if (nnc_element_count(fault->variable) > 1)
        return NNC_FAIL(NNC_ERROR_DATA, "sample %d of member %zu %s", sample, member, fault->text);
    return NNC_FAIL(NNC_ERROR_DATA, "sample %d %s", sample, fault->text);
}

static nnc_status check_faults(nnc_instance *instance, const char *results)
{
    for (int i = 0; i < instance->model->fault_count; i++) {
        const nnc_fault *fault = &instance->model->faults[i];
        for (size_t member = 0; member < nnc_element_count(fault->variable); member++) {
            int32_t sample = NNC_READ_AS(int32_t, results + fault->variable->offset, member);
            if (sample != INT32_MAX)
                return report_fault(instance, fault, member, sample);
        }
    }
    return NNC_OK;
}

nnc_status nnc_read_results(nnc_instance *instance, void *loss)
{
    const nnc_model *model = instance->model;
    const char *results = instance->call.arenas[NNC_ARENA_RESULT];
    const char *steps = model->diverged ? nnc_address_of(instance, model->diverged) : NULL;
    if (instance->gpu) {
        if (loss || model->fault_count > 0)
            NNC_TRY(nnc_transfer(instance, NNC_TO_HOST, instance->results, results,
                                 instance->program->arena_bytes[NNC_ARENA_RESULT]));
        if (steps)
            NNC_TRY(nnc_transfer(instance, NNC_TO_HOST, instance->diverged, steps,
                                 model->diverged->bytes));
        NNC_TRY(nnc_synchronize(instance));
        results = instance->results;
        steps = instance->diverged;
    }
    if (loss)
        memcpy(loss, results + model->loss->offset, model->loss->bytes);
    NNC_TRY(check_faults(instance, results));
    return model->diverged ? instance->extras.training->check_divergence(instance, steps) : NNC_OK;
}
