// Keeps right what the caller captures into a CUDA graph of its own.
//
// Such a graph holds addresses and a fixed list of launches, and runs without the instance knowing.
// So memory that it may use stays where it is, and neither its launches nor later calls rely on the
// instance's record of whether the derived variables match the weights.
#include "runtime/cuda/device.h"

#include <stdlib.h>

struct nnc_kept {
    char *memory;
    struct nnc_kept *next;
};

nnc_status nnc_enter_gpu(nnc_instance *instance)
{
    NNC_TRY(nnc_gpu_enter(instance->gpu));
    instance->capturing = nnc_gpu_is_capturing(instance->gpu);
    instance->captures.count += instance->capturing;
    return NNC_OK;
}

nnc_status nnc_leave_gpu(nnc_instance *instance, nnc_status status)
{
    // A step that diverges may follow good ones in the same call, and bad data is learnt from.
    bool ran = status == NNC_OK || status == NNC_ERROR_DIVERGED || status == NNC_ERROR_DATA;
    if (ran && instance->captures.reads_derived && !instance->prepared) {
        nnc_status preparing = nnc_prepare_weights(instance);
        status = preparing == NNC_OK ? status : preparing;
    }
    return nnc_gpu_leave(instance->gpu, status);
}

nnc_status nnc_check_capture(nnc_instance *instance, const nnc_request *request)
{
    nnc_entry_kind kind = request->kind;
    if (kind == NNC_ENTRY_FIT)
        return nnc_forbid_capture(instance, "fit `standardize`");
    const nnc_entry *entry = &instance->descriptor->entries[kind];
    const char *on_host = request->loss_on_host ? "the loss" : NULL;
    for (int i = entry->tensor_count - 1; i >= 0; i--)
        if (!instance->bindings[entry->tensors[i]].on_device)
            on_host = instance->descriptor->tensors[entry->tensors[i]].name;
    if (on_host)
        return NNC_FAIL(
            NNC_ERROR_STATE,
            "%s is on the host, but must be on the GPU while the stream is being captured",
            on_host);
    return kind == NNC_ENTRY_STREAM ? instance->extras.stream->check_capture(instance) : NNC_OK;
}

static nnc_status keep_for_captures(nnc_instance *instance, char *memory)
{
    if (!memory)
        return NNC_OK;
    struct nnc_kept *kept = malloc(sizeof *kept);
    if (!kept)
        return NNC_OUT_OF_MEMORY();
    *kept = (struct nnc_kept){memory, instance->captures.kept};
    instance->captures.kept = kept;
    return NNC_OK;
}

void nnc_release_on_gpu(nnc_instance *instance, char *memory)
{
    if (instance->capturing)
        keep_for_captures(instance, memory);
    else
        nnc_gpu_release(instance->gpu, memory);
}

nnc_status nnc_outgrow_on_gpu(nnc_instance *instance, nnc_buffer *buffer)
{
    if (instance->capturing)
        return NNC_FAIL(
            NNC_ERROR_STATE,
            "the model needs more memory, which it cannot take while the stream is being captured: "
            "make the same call once before the capture");
    if (buffer->born == instance->captures.count)
        nnc_release(instance, buffer->data);
    else
        NNC_TRY(keep_for_captures(instance, buffer->data));
    buffer->born = instance->captures.count;
    return NNC_OK;
}

void nnc_forget_captures(nnc_instance *instance)
{
    for (struct nnc_kept *kept = instance->captures.kept, *next; kept; kept = next) {
        next = kept->next;
        nnc_gpu_release(instance->gpu, kept->memory);
        free(kept);
    }
    instance->captures = (nnc_captures){0};
}
