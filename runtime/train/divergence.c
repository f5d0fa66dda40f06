// Reports a step that was not finite, and what was at fault.
#include "runtime/train/train.h"

static const nnc_variable *find_culprits(const nnc_descriptor *descriptor)
{
    for (int i = 0; i < descriptor->variable_count; i++)
        if (strcmp(descriptor->variables[i].name, "training.culprit") == 0)
            return &descriptor->variables[i];
    return NULL;
}

static bool has_running_statistics(const nnc_descriptor *descriptor)
{
    for (int i = 0; i < descriptor->variable_count; i++)
        if (strstr(descriptor->variables[i].name, ".running_var"))
            return true;
    return false;
}

// They count backwards from 1. NULL for 0.
static const char *parameter_name(const nnc_descriptor *descriptor, int32_t number)
{
    for (int i = descriptor->variable_count - 1; i >= 0 && number > 0; i--)
        if (descriptor->variables[i].role == NNC_ROLE_PARAMETER && --number == 0)
            return descriptor->variables[i].name;
    return NULL;
}

static nnc_status report_divergence(nnc_instance *instance, size_t member, int32_t step)
{
    const nnc_descriptor *descriptor = instance->descriptor;
    const nnc_variable *diverged = instance->model->diverged, *culprits = find_culprits(descriptor);
    int32_t culprit = 0;
    if (culprits) {
        const char *address = nnc_address_of(instance, culprits);
        NNC_TRY(nnc_copy_anywhere(instance, &culprit, address + member * sizeof culprit,
                                  sizeof culprit));
        NNC_TRY(nnc_fill_variable(instance, culprits, 0));
    }
    NNC_TRY(nnc_fill_variable(instance, diverged, 0));
    const char *name = parameter_name(descriptor, culprit);
    bool has_members = nnc_element_count(diverged) > 1;
    if (name)
        nnc_set_message("%sthe gradient or the update of '%s'",
                        has_members ? "every member has diverged, and in the last one " : "", name);
    else
        nnc_set_message("the loss%s%s",
                        has_running_statistics(descriptor) ? " or a running statistic" : "",
                        has_members ? " of every member" : "");
    nnc_add_to_message(" is not finite at step %d; the weights are those from before that step",
                       step);
    return NNC_ERROR_DIVERGED;
}

// A member of an ensemble that diverges stays marked, and the others go on.
nnc_status nnc_check_divergence(nnc_instance *instance, const char *steps)
{
    size_t last = 0;
    for (size_t member = 0; member < nnc_element_count(instance->model->diverged); member++) {
        if (NNC_READ_AS(int32_t, steps, member) == 0)
            return NNC_OK;
        if (NNC_READ_AS(int32_t, steps, member) > NNC_READ_AS(int32_t, steps, last))
            last = member;
    }
    return report_divergence(instance, last, NNC_READ_AS(int32_t, steps, last));
}
