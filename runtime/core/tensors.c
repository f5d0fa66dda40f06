// The caller's tensors during one call: checks them, and copies those that kernels cannot use.
#include "runtime/core/instance.h"

enum { CUDA_ALIGNMENT = 16 }; // kernels load this many bytes at once

static bool overlap(const nnc_binding *first, const nnc_binding *second)
{
    uintptr_t left = (uintptr_t)first->pointer, right = (uintptr_t)second->pointer;
    return left < right + second->bytes && right < left + first->bytes && left && right &&
           second->bytes > 0;
}

// Entries list what they write last, so each such tensor is compared with those before it.
static nnc_status check_overlap(const nnc_instance *instance, const nnc_entry *entry, int position)
{
    const nnc_tensor *tensors = instance->descriptor->tensors;
    int written = entry->tensors[position];
    for (int i = 0; i < position; i++)
        if (overlap(&instance->bindings[written], &instance->bindings[entry->tensors[i]]))
            return NNC_FAIL(NNC_ERROR_ARGUMENT, "%s and %s overlap in memory",
                            tensors[written].name, tensors[entry->tensors[i]].name);
    return NNC_OK;
}

nnc_status nnc_admit_tensors(nnc_instance *instance, nnc_request *request)
{
    const nnc_entry *entry = &instance->descriptor->entries[request->kind];
    const nnc_sizing *sizing = &instance->sizings[request->kind];
    NNC_REQUIRE(request->tensors || entry->tensor_count == 0, "the list of tensors");
    for (int i = 0; i < entry->tensor_count; i++) {
        int index = entry->tensors[i];
        const nnc_tensor *tensor = &instance->descriptor->tensors[index];
        nnc_binding *binding = &instance->bindings[index];
        binding->readable = binding->pointer = request->tensors[index];
        binding->bytes =
            sizing->values[sizing->tensors[index].count] * nnc_element_bytes(tensor->element);
        binding->on_device = true;
        if (binding->bytes == 0 || (!binding->pointer && tensor->role == NNC_ROLE_INPUT_GRADIENT))
            continue;
        NNC_REQUIRE(binding->pointer, tensor->name);
        if (nnc_is_written(tensor))
            NNC_TRY(check_overlap(instance, entry, i));
    }
    if (instance->gpu)
        NNC_TRY(instance->device->locate(instance, request));
    if (instance->extras.check_ranges)
        NNC_TRY(instance->extras.check_ranges(instance, request));
    if (instance->unfitted_count > 0 && request->kind != NNC_ENTRY_FIT)
        return instance->extras.fitting->refuse_unfitted(instance);
    return NNC_OK;
}

static nnc_status stage(nnc_instance *instance, int index)
{
    const nnc_tensor *tensor = &instance->descriptor->tensors[index];
    nnc_binding *binding = &instance->bindings[index];
    size_t alignment = instance->gpu ? CUDA_ALIGNMENT : nnc_element_bytes(tensor->element);
    bool usable = binding->bytes == 0 || (binding->pointer && binding->on_device &&
                                          ((uintptr_t)binding->pointer & (alignment - 1)) == 0);
    if (!usable)
        NNC_TRY(nnc_reserve(instance, &binding->staging, binding->bytes));
    char *place = instance->tensors[index] = usable ? binding->pointer : binding->staging.data;
    if (nnc_is_written(tensor))
        return instance->poisons ? nnc_fill(instance, place, NNC_POISON_BYTE, binding->bytes)
                                 : NNC_OK;
    return usable ? NNC_OK
                  : nnc_transfer(instance, binding->on_device ? NNC_WITHIN_DEVICE : NNC_TO_DEVICE,
                                 place, binding->pointer, binding->bytes);
}

static nnc_status bring_back(nnc_instance *instance, int index)
{
    const nnc_binding *binding = &instance->bindings[index];
    if (instance->tensors[index] == binding->pointer || !binding->pointer ||
        !nnc_is_written(&instance->descriptor->tensors[index]))
        return NNC_OK;
    return nnc_transfer(instance, binding->on_device ? NNC_WITHIN_DEVICE : NNC_TO_HOST,
                        binding->pointer, binding->staging.data, binding->bytes);
}

nnc_status nnc_work_on_tensors(nnc_instance *instance, nnc_request *request)
{
    const nnc_entry *entry = &instance->descriptor->entries[request->kind];
    for (int i = 0; i < entry->tensor_count; i++)
        NNC_TRY(stage(instance, entry->tensors[i]));
    NNC_TRY(request->work(instance, request));
    for (int i = 0; i < entry->tensor_count; i++)
        NNC_TRY(bring_back(instance, entry->tensors[i]));
    return NNC_OK;
}
