// Keeps right what the caller captures into a CUDA graph of its own.
//
// Such a graph holds addresses and a fixed list of launches, and runs without the instance knowing.
// So memory that it may use stays where it is, and neither its launches nor later calls rely on the
// instance's record of whether the derived variables match the weights.
#include "runtime/core/instance.h"

#include <inttypes.h>
#include <stdlib.h>

struct nnc_kept {
    char *memory;
    struct nnc_kept *next;
};

nnc_status nnc_enter_gpu(nnc_instance *instance)
{
    NNC_TRY(nnc_gpu_enter(instance->gpu));
    instance->captures.count += nnc_gpu_is_capturing(instance->gpu);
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

void nnc_note_change(nnc_instance *instance)
{
    instance->prepared = false;
    instance->captures.changes_weights |= nnc_is_capturing(instance);
}

// Kernels take the position as an argument, so a graph can repeat only a chunk that returns to it.
static nnc_status check_chunk(const nnc_instance *instance)
{
    const nnc_streaming *streaming = instance->model->streaming;
    if (instance->descriptor->stream_capacity || streaming->lengths >= 0)
        return NNC_FAIL(NNC_ERROR_STATE, "the chunks of %s cannot be captured, since %s",
                        instance->descriptor->name,
                        streaming->lengths >= 0 ? "their lengths are checked on the host"
                                                : "what it remembers grows");
    if (nnc_position_after_chunk(instance) == instance->stream.position)
        return NNC_OK;
    return NNC_FAIL(NNC_ERROR_STATE,
                    "a chunk of %s can be captured only after the first %" PRId64
                    " steps, and if its own are a multiple of %" PRId64,
                    instance->descriptor->name, streaming->horizon, streaming->period);
}

nnc_status nnc_check_capture(nnc_instance *instance, nnc_entry_kind kind, bool loss_on_device)
{
    if (kind == NNC_ENTRY_FIT)
        return nnc_forbid_capture(instance, "fit `standardize`");
    const nnc_entry *entry = &instance->descriptor->entries[kind];
    const char *on_host = loss_on_device ? NULL : "the loss";
    for (int i = entry->tensor_count - 1; i >= 0; i--)
        if (!instance->bindings[entry->tensors[i]].on_device)
            on_host = instance->descriptor->tensors[entry->tensors[i]].name;
    if (on_host)
        return NNC_FAIL(
            NNC_ERROR_STATE,
            "%s is on the host, but must be on the GPU while the stream is being captured",
            on_host);
    return kind == NNC_ENTRY_STREAM ? check_chunk(instance) : NNC_OK;
}

nnc_status nnc_keep_for_captures(nnc_instance *instance, char *memory)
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

void nnc_forget_captures(nnc_instance *instance)
{
    for (struct nnc_kept *kept = instance->captures.kept, *next; kept; kept = next) {
        next = kept->next;
        nnc_release(instance, kept->memory);
        free(kept);
    }
    instance->captures = (nnc_captures){0};
}
