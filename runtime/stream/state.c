// Saves and restores what a stream remembers.
#include "runtime/stream/stream.h"

// A saved state is this, the samples' lags, and the stream's variables.
typedef struct {
    uint64_t signature;
    int64_t position, steps, started;
} StateHeader;

// Tells apart the states of other models, and of other sizes.
static uint64_t signature_of(const nnc_instance *instance)
{
    uint64_t signature = instance->model->streaming->signature;
    for (int i = 0; i < instance->descriptor->size_count; i++)
        if (i != instance->descriptor->time_size)
            signature = (signature ^ instance->sizings[NNC_ENTRY_STREAM].sizes[i]) * NNC_HASH_PRIME;
    return signature;
}

static size_t lags_bytes(const nnc_stream *stream)
{
    return stream->samples * sizeof *stream->lags;
}

size_t nnc_stream_state_size(const nnc_instance *instance)
{
    if (!instance || !instance->stream.position)
        return 0;
    return sizeof(StateHeader) + lags_bytes(&instance->stream) + instance->stream.bytes;
}

static nnc_status check_state_size(const nnc_instance *instance, const void *data, size_t bytes)
{
    NNC_TRY(nnc_require_stream(instance));
    NNC_REQUIRE(data, "the state");
    if (bytes != nnc_stream_state_size(instance))
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "this stream's state takes %zu bytes, not %zu",
                        nnc_stream_state_size(instance), bytes);
    return NNC_OK;
}

nnc_status nnc_save_stream(nnc_instance *instance, void *data, size_t bytes)
{
    NNC_TRY(check_state_size(instance, data, bytes));
    const nnc_stream *stream = &instance->stream;
    StateHeader header = {signature_of(instance), stream->position, stream->steps, stream->started};
    char *variables =
        mempcpy(mempcpy(data, &header, sizeof header), stream->lags, lags_bytes(stream));
    return nnc_copy_for_caller(instance, variables, stream->state.data, stream->bytes);
}

static nnc_status restore(nnc_instance *instance, StateHeader header, const char *lags)
{
    nnc_stream *stream = &instance->stream;
    NNC_TRY(nnc_forbid_capture(instance, "set the state"));
    stream->position = 0; // if the copy fails, the state is neither the old nor the new
    NNC_TRY(
        nnc_copy_anywhere(instance, stream->state.data, lags + lags_bytes(stream), stream->bytes));
    memcpy(stream->lags, lags, lags_bytes(stream));
    nnc_find_least_lag(stream);
    stream->position = header.position;
    stream->steps = header.steps;
    stream->started = header.started;
    return NNC_OK;
}

nnc_status nnc_restore_stream(nnc_instance *instance, const void *data, size_t bytes)
{
    NNC_TRY(check_state_size(instance, data, bytes));
    StateHeader header;
    memcpy(&header, data, sizeof header);
    if (header.signature != signature_of(instance) || header.position < 1 ||
        header.position > nnc_last_position(instance))
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "this is not a state of %s at these sizes",
                        instance->descriptor->name);
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance, restore(instance, header, (const char *)data + sizeof header));
}
