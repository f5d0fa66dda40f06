// Keeps track of how far each sample of a stream has come. A sample lags the stream's clock once it
// has been reset alone, or a mask has left it fewer steps than its chunk had.
#include "runtime/stream/stream.h"

#include <inttypes.h>

void nnc_find_least_lag(nnc_stream *stream)
{
    stream->least_lag = INT64_MAX;
    for (int64_t sample = 0; sample < stream->samples; sample++)
        stream->least_lag = nnc_minimum(stream->least_lag, stream->lags[sample]);
}

static int64_t chunk_steps(const nnc_instance *instance)
{
    return instance->sizings[NNC_ENTRY_STREAM].sizes[instance->descriptor->time_size];
}

static int64_t steps_of_sample(const nnc_instance *instance, int64_t sample)
{
    int lengths = instance->model->streaming->lengths;
    return (int64_t)nnc_read_element(instance->descriptor->tensors[lengths].element,
                                     instance->bindings[lengths].readable, sample);
}

static nnc_status check_capacity(const nnc_instance *instance, int64_t steps)
{
    int64_t capacity = instance->descriptor->stream_capacity;
    if (!capacity || steps <= capacity)
        return NNC_OK;
    return NNC_FAIL(NNC_ERROR_SIZE,
                    "the stream would reach %" PRId64 " steps, but holds %" PRId64
                    "; reset it, or for attention give a `window` or raise --stream-capacity",
                    steps, capacity);
}

// The outputs of a chunk have one length for all the samples, which follows the clock.
static bool is_in_phase(const nnc_streaming *streaming, int64_t lag)
{
    return lag == 0 || (streaming->stride && lag % streaming->stride == 0);
}

nnc_status nnc_check_room(const nnc_instance *instance, int64_t steps)
{
    const nnc_streaming *streaming = instance->model->streaming;
    const nnc_stream *stream = &instance->stream;
    if (!streaming->period) // the clock itself has a limit
        return check_capacity(instance, stream->steps + steps);
    return streaming->lengths < 0
               ? check_capacity(instance, stream->steps - stream->least_lag + steps)
               : NNC_OK;
}

nnc_status nnc_admit_chunk(nnc_instance *instance)
{
    const nnc_streaming *streaming = instance->model->streaming;
    const nnc_stream *stream = &instance->stream;
    for (int64_t sample = 0; streaming->lengths >= 0 && sample < stream->samples; sample++) {
        int64_t steps = steps_of_sample(instance, sample), lag = stream->lags[sample];
        if (steps > 0 && !is_in_phase(streaming, lag))
            return NNC_FAIL(NNC_ERROR_DATA,
                            "sample %" PRId64 " cannot go on: it has missed %" PRId64
                            " steps, which puts its strides or unpadded windows out of step with "
                            "the others'",
                            sample, lag);
        NNC_TRY(check_capacity(instance, stream->steps - lag + steps));
    }
    return NNC_OK;
}

void nnc_end_chunk(nnc_instance *instance)
{
    nnc_stream *stream = &instance->stream;
    stream->position = nnc_position_after_chunk(instance);
    stream->steps += chunk_steps(instance);
    stream->started |= !instance->capturing;
    if (instance->model->streaming->lengths < 0)
        return;
    for (int64_t sample = 0; sample < stream->samples; sample++)
        stream->lags[sample] += chunk_steps(instance) - steps_of_sample(instance, sample);
    nnc_find_least_lag(stream);
}

static nnc_status clear_sample(nnc_instance *instance, int64_t sample)
{
    NNC_TRY(nnc_forbid_capture(instance, "start a new sequence"));
    const nnc_streaming *streaming = instance->model->streaming;
    const int64_t *values = instance->sizings[NNC_ENTRY_STREAM].values;
    nnc_stream *stream = &instance->stream;
    int64_t rows = nnc_maximum(instance->descriptor->members, 1) * stream->samples;
    int64_t position = stream->position;
    stream->position = 0; // if clearing fails, the state is neither the old nor the new
    for (int i = 0; i < streaming->memory_count; i++) {
        char *memory = stream->state.data + values[streaming->memories[i].offset];
        int64_t bytes = values[streaming->memories[i].bytes] / rows;
        for (int64_t row = sample; row < rows; row += stream->samples)
            NNC_TRY(nnc_clear(instance, memory + row * bytes, bytes));
    }
    stream->position = position;
    stream->lags[sample] = stream->steps;
    stream->started = false;
    nnc_find_least_lag(stream);
    return NNC_OK;
}

nnc_status nnc_reset_sample(nnc_instance *instance, int64_t sample)
{
    NNC_TRY(nnc_require_stream(instance));
    const nnc_streaming *streaming = instance->model->streaming;
    const nnc_stream *stream = &instance->stream;
    if (sample < 0 || sample >= stream->samples)
        return NNC_FAIL(NNC_ERROR_ARGUMENT,
                        "the stream has %" PRId64 " samples, and so no sample %" PRId64,
                        stream->samples, sample);
    if (!streaming->stride)
        return NNC_FAIL(
            NNC_ERROR_STATE,
            "the samples of %s can only be reset together: an unpadded window would give "
            "them outputs of different lengths, or they share their positions",
            instance->descriptor->name);
    if (!is_in_phase(streaming, stream->steps))
        return NNC_FAIL(NNC_ERROR_STATE,
                        "because of its strides, a sample of %s can be reset alone only after a "
                        "multiple of %" PRId64 " steps, but the stream has taken %" PRId64,
                        instance->descriptor->name, streaming->stride, stream->steps);
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance, clear_sample(instance, sample));
}

int64_t nnc_sample_position(const nnc_instance *instance, int64_t sample)
{
    if (!instance || !instance->stream.position || sample < 0 || sample >= instance->stream.samples)
        return -1;
    return instance->stream.steps - instance->stream.lags[sample];
}
