// The caller's tensors during one call: checks them, and copies those that kernels cannot use.
#include "runtime/core/instance.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    CUDA_ALIGNMENT = 16,   // kernels load this many bytes at once
    PLACE_ALIGNMENT = 256, // as the driver aligns an allocation
};

static bool is_written(const nnc_tensor *tensor)
{
    return tensor->role == NNC_ROLE_OUTPUT || tensor->role == NNC_ROLE_INPUT_GRADIENT;
}

static nnc_status refuse_value(const nnc_tensor *tensor, const nnc_tensor_formulas *formulas,
                               const int64_t *values, int64_t element, double value)
{
    bool by_sample = tensor->sample_axis >= 0;
    for (int axis = tensor->rank - 1; by_sample && axis > tensor->sample_axis; axis--)
        element /= values[formulas->extents[axis]];
    if (by_sample)
        element %= values[formulas->extents[tensor->sample_axis]];
    return NNC_FAIL(NNC_ERROR_DATA,
                    "%s %" PRId64 " of %s has the %s %.0f, outside %" PRId64 " to %" PRId64,
                    by_sample ? "sample" : "element", element, tensor->name, tensor->meaning, value,
                    values[formulas->low], values[formulas->end] - 1);
}

static nnc_status check_range(const nnc_tensor *tensor, const nnc_tensor_formulas *formulas,
                              const int64_t *values, const void *data)
{
    double low = (double)values[formulas->low], end = (double)values[formulas->end];
    for (int64_t i = 0, count = values[formulas->count]; i < count; i++) {
        double value = nnc_read_element(tensor->element, data, i);
        if (!(value >= low && value < end))
            return refuse_value(tensor, formulas, values, i, value);
    }
    return NNC_OK;
}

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

// What is on a GPU is left to the kernels, which report faults. But a stream could not take a bad
// token back, so it looks first.
static nnc_status make_readable(nnc_instance *instance, nnc_entry_kind kind, nnc_binding *binding)
{
    if (!instance->gpu || !binding->on_device) {
        binding->readable = binding->pointer;
        return NNC_OK;
    }
    if (kind != NNC_ENTRY_STREAM || nnc_is_capturing(instance))
        return NNC_OK;
    if (binding->bytes > binding->read_back_bytes) {
        char *larger = realloc(binding->read_back, binding->bytes);
        if (!larger)
            return NNC_FAIL(NNC_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes",
                            binding->bytes);
        binding->read_back = larger;
        binding->read_back_bytes = binding->bytes;
    }
    binding->readable = binding->read_back;
    return nnc_copy_anywhere(instance, binding->read_back, binding->pointer, binding->bytes);
}

nnc_status nnc_bind_tensors(nnc_instance *instance, nnc_entry_kind kind, void *const *tensors)
{
    const nnc_entry *entry = &instance->descriptor->entries[kind];
    const int64_t *values = instance->sizings[kind].values;
    NNC_REQUIRE(tensors || entry->tensor_count == 0, "the list of tensors");
    for (int i = 0; i < entry->tensor_count; i++) {
        int index = entry->tensors[i];
        const nnc_tensor *tensor = &instance->descriptor->tensors[index];
        const nnc_tensor_formulas *formulas = &instance->sizings[kind].tensors[index];
        nnc_binding *binding = &instance->bindings[index];
        binding->pointer = tensors[index];
        binding->bytes = values[formulas->count] * nnc_element_bytes(tensor->element);
        binding->on_device = true;
        binding->readable = NULL;
        if (binding->bytes == 0 || (!binding->pointer && tensor->role == NNC_ROLE_INPUT_GRADIENT))
            continue;
        NNC_REQUIRE(binding->pointer, tensor->name);
        NNC_TRY(nnc_locate(instance, binding->pointer, &binding->on_device));
        if (tensor->meaning)
            NNC_TRY(make_readable(instance, kind, binding));
        if (binding->readable)
            NNC_TRY(check_range(tensor, formulas, values, binding->readable));
        if (is_written(tensor))
            NNC_TRY(check_overlap(instance, entry, i));
    }
    return NNC_OK;
}

static nnc_status stage(nnc_instance *instance, int index)
{
    nnc_binding *binding = &instance->bindings[index];
    NNC_TRY(nnc_reserve(instance, &binding->staging, binding->bytes));
    instance->tensors[index] = binding->staging.data;
    if (!is_written(&instance->descriptor->tensors[index]))
        return nnc_transfer(instance, binding->on_device ? NNC_WITHIN_DEVICE : NNC_TO_DEVICE,
                            binding->staging.data, binding->pointer, binding->bytes);
    return NNC_OK;
}

static nnc_status send_ahead(nnc_instance *instance, const nnc_entry *entry)
{
    int turn;
    NNC_TRY(nnc_gpu_begin_ahead(instance->gpu, &turn));
    for (int i = 0; i < entry->tensor_count; i++) {
        nnc_binding *binding = &instance->bindings[entry->tensors[i]];
        if (binding->on_device)
            continue;
        NNC_TRY(nnc_reserve(instance, &binding->ahead,
                            2 * (binding->bytes + -binding->bytes % PLACE_ALIGNMENT)));
        char *place = binding->ahead.data + turn * (binding->ahead.bytes / 2);
        instance->tensors[entry->tensors[i]] = place;
        NNC_TRY(nnc_transfer(instance, NNC_AHEAD, place, binding->pointer, binding->bytes));
    }
    return nnc_gpu_end_ahead(instance->gpu);
}

nnc_status nnc_stage_tensors(nnc_instance *instance, nnc_entry_kind kind, bool ahead)
{
    const nnc_entry *entry = &instance->descriptor->entries[kind];
    if (ahead)
        NNC_TRY(send_ahead(instance, entry));
    for (int i = 0; i < entry->tensor_count; i++) {
        int index = entry->tensors[i];
        const nnc_tensor *tensor = &instance->descriptor->tensors[index];
        const nnc_binding *binding = &instance->bindings[index];
        if (ahead && !binding->on_device)
            continue;
        size_t alignment = instance->gpu ? CUDA_ALIGNMENT : nnc_element_bytes(tensor->element);
        instance->tensors[index] = binding->pointer;
        bool usable = binding->pointer && binding->on_device &&
                      ((uintptr_t)binding->pointer & (alignment - 1)) == 0;
        if (!usable && binding->bytes > 0)
            NNC_TRY(stage(instance, index));
        if (instance->poisons && is_written(tensor))
            NNC_TRY(nnc_fill(instance, instance->tensors[index], NNC_POISON_BYTE, binding->bytes));
    }
    return NNC_OK;
}

nnc_status nnc_return_tensors(nnc_instance *instance, nnc_entry_kind kind)
{
    const nnc_entry *entry = &instance->descriptor->entries[kind];
    for (int i = 0; i < entry->tensor_count; i++) {
        int index = entry->tensors[i];
        const nnc_binding *binding = &instance->bindings[index];
        if (instance->tensors[index] != binding->pointer && binding->pointer &&
            is_written(&instance->descriptor->tensors[index]))
            NNC_TRY(nnc_transfer(instance, binding->on_device ? NNC_WITHIN_DEVICE : NNC_TO_HOST,
                                 binding->pointer, binding->staging.data, binding->bytes));
    }
    return NNC_OK;
}

// Entries list what they write last.
nnc_host_use nnc_host_use_of(const nnc_instance *instance, nnc_entry_kind kind)
{
    const nnc_entry *entry = &instance->descriptor->entries[kind];
    for (int i = entry->tensor_count - 1; i >= 0; i--)
        if (!instance->bindings[entry->tensors[i]].on_device)
            return is_written(&instance->descriptor->tensors[entry->tensors[i]]) ? NNC_HOST_WRITTEN
                                                                                 : NNC_HOST_READ;
    return NNC_HOST_UNUSED;
}
