// A call on a GPU, each of whose tensors may be the host's or the device's.
#include "runtime/cuda/device.h"

#include <stdlib.h>

enum { PLACE_ALIGNMENT = 256 }; // as the driver aligns an allocation

// What is on a GPU is left to the kernels, which report faults. But a stream could not take a bad
// token back, so it looks first.
static nnc_status read_back(nnc_instance *instance, nnc_binding *binding)
{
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

nnc_status nnc_locate_tensors(nnc_instance *instance, nnc_request *request)
{
    const nnc_entry *entry = &instance->descriptor->entries[request->kind];
    for (int i = 0; i < entry->tensor_count; i++) {
        nnc_binding *binding = &instance->bindings[entry->tensors[i]];
        if (binding->bytes == 0 || !binding->pointer)
            continue;
        NNC_TRY(nnc_gpu_locate(instance->gpu, binding->pointer, &binding->on_device));
        if (binding->on_device)
            binding->readable = NULL;
        if (binding->on_device && request->kind == NNC_ENTRY_STREAM && !instance->capturing &&
            instance->descriptor->tensors[entry->tensors[i]].meaning)
            NNC_TRY(read_back(instance, binding));
    }
    bool loss_on_device = true;
    if (request->loss)
        NNC_TRY(nnc_gpu_locate(instance->gpu, request->loss, &loss_on_device));
    request->loss_on_host = !loss_on_device;
    return instance->capturing ? nnc_check_capture(instance, request) : NNC_OK;
}

typedef enum { HOST_UNUSED, HOST_READ, HOST_WRITTEN } HostUse;

// Entries list what they write last.
static HostUse host_use_of(const nnc_instance *instance, const nnc_entry *entry)
{
    for (int i = entry->tensor_count - 1; i >= 0; i--)
        if (!instance->bindings[entry->tensors[i]].on_device)
            return nnc_is_written(&instance->descriptor->tensors[entry->tensors[i]]) ? HOST_WRITTEN
                                                                                     : HOST_READ;
    return HOST_UNUSED;
}

// Copies the host's tensors while the previous training step runs. The copies then stand for them.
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
        NNC_TRY(nnc_transfer(instance, NNC_AHEAD, place, binding->pointer, binding->bytes));
        binding->pointer = place;
        binding->on_device = true;
    }
    return nnc_gpu_end_ahead(instance->gpu);
}

// Waits only if the host's memory is involved, and reads back only what the caller needs now.
static nnc_status finish(nnc_instance *instance, const nnc_request *request, const nnc_entry *entry)
{
    const nnc_model *model = instance->model;
    if (request->loss_on_host)
        return nnc_collect_results(instance, request->loss);
    if (request->loss)
        NNC_TRY(nnc_transfer(instance, NNC_WITHIN_DEVICE, request->loss,
                             nnc_address_of(instance, model->loss), model->loss->bytes));
    if (host_use_of(instance, entry) == HOST_UNUSED)
        return NNC_OK;
    return nnc_gives_outputs(request->kind) && model->fault_count > 0
               ? nnc_collect_results(instance, NULL)
               : nnc_synchronize(instance);
}

static nnc_status serve(nnc_instance *instance, nnc_request *request)
{
    const nnc_entry *entry = &instance->descriptor->entries[request->kind];
    NNC_TRY(nnc_admit_tensors(instance, request));
    if (request->kind == NNC_ENTRY_TRAIN_STEP && !request->loss_on_host &&
        host_use_of(instance, entry) == HOST_READ)
        NNC_TRY(send_ahead(instance, entry));
    NNC_TRY(nnc_work_on_tensors(instance, request));
    return finish(instance, request, entry);
}

nnc_status nnc_serve_on_gpu(nnc_instance *instance, nnc_request *request)
{
    NNC_TRY(nnc_enter_gpu(instance));
    return nnc_leave_gpu(instance, serve(instance, request));
}
