// Takes a stream's next chunk.
#include "runtime/stream/stream.h"

#include <inttypes.h>

// Kernels take the position as an argument, so a graph can repeat only a chunk that returns to it.
static nnc_status check_capture(const nnc_instance *instance)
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

static nnc_status perform_chunk(nnc_instance *instance, const nnc_sizing *sizing)
{
    const nnc_plan *start = &nnc_plans_of_stream(instance)->start;
    if (start->run && !instance->stream.started)
        NNC_TRY(nnc_infer(instance, start, sizing));
    return nnc_infer(
        instance, nnc_chunk_plan(instance, sizing->sizes[instance->descriptor->time_size]), sizing);
}

static nnc_status take_chunk(nnc_instance *instance, nnc_request *request)
{
    NNC_TRY(nnc_admit_chunk(instance));
    if (!instance->prepared && !instance->capturing) // a failure here leaves the stream alone
        NNC_TRY(nnc_prepare_weights(instance));
    nnc_status status = perform_chunk(instance, &instance->sizings[request->kind]);
    if (status != NNC_OK && !instance->capturing)
        instance->stream.position = 0; // the state may be half way through the chunk
    // Only the kernels know which tokens a mask leaves. If one is bad, they keep the state.
    if (status == NNC_OK && instance->model->streaming->lengths >= 0 &&
        instance->model->fault_count > 0)
        status = nnc_collect_results(instance, NULL);
    if (status == NNC_OK)
        nnc_end_chunk(instance);
    return status;
}

static nnc_status serve(nnc_instance *instance, nnc_request *request)
{
    NNC_TRY(nnc_begin_chunk(instance, request->sizes));
    request->work = take_chunk;
    return instance->device->serve(instance, request);
}

const nnc_stream_calls nnc_stream_code = {serve, check_capture};
