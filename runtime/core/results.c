// Reads what kernels leave for the host: the loss, faults in the data, and divergence.
#include "runtime/core/instance.h"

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

static bool scales_loss(const nnc_descriptor *descriptor)
{
    for (int i = 0; i < descriptor->variable_count; i++)
        if (strcmp(descriptor->variables[i].name, "training.loss_scale") == 0)
            return true;
    return false;
}

// A member of an ensemble that diverges stays marked, and the others go on.
static nnc_status check_divergence(nnc_instance *instance, const char *steps)
{
    const nnc_variable *diverged = instance->model->diverged;
    size_t members = nnc_element_count(diverged);
    int32_t step = 0;
    for (size_t member = 0; member < members; member++) {
        int32_t own = NNC_READ_AS(int32_t, steps, member);
        if (own == 0)
            return NNC_OK;
        step = own > step ? own : step;
    }
    NNC_TRY(nnc_fill_variable(instance, diverged, 0));
    return NNC_FAIL(
        NNC_ERROR_DIVERGED,
        "the loss%s%s is not finite at step %d; the weights are those from before that step",
        scales_loss(instance->descriptor) ? " or the gradient" : "",
        members > 1 ? " of every member" : "", step);
}

nnc_status nnc_collect_results(nnc_instance *instance, void *loss)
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
    return model->diverged ? check_divergence(instance, steps) : NNC_OK;
}
