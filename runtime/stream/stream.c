// Keeps track of a stream between its chunks: the position, the sizes and the state.
#include "runtime/core/instance.h"

#include <inttypes.h>

// The room that a chunk needs repeats with the strides, and grows with what attention has seen. So
// this many positions at each end of a stream show the most, for any practical stride.
enum { POSITIONS_TRIED = 2048 };

// Precedes a saved state.
typedef struct {
    uint64_t signature;
    int64_t position;
} StateHeader;

// Works out the stream's formulas for a chunk at some position.
static nnc_status measure(nnc_instance *instance, int64_t position, int64_t steps)
{
    const nnc_descriptor *descriptor = instance->descriptor;
    nnc_sizing *sizing = &instance->sizings[NNC_ENTRY_STREAM];
    if (steps < 1 || steps > INT32_MAX - position)
        return NNC_FAIL(NNC_ERROR_SIZE, "a chunk cannot have %" PRId64 " steps", steps);
    if (descriptor->stream_capacity && position - 1 + steps > descriptor->stream_capacity)
        return NNC_FAIL(NNC_ERROR_SIZE,
                        "the stream would reach %" PRId64 " steps, but holds %" PRId64
                        "; reset it, or for attention give a `window` or raise --stream-capacity",
                        position - 1 + steps, descriptor->stream_capacity);
    int64_t *sizes = sizing->sizes;
    if (!sizing->valid || sizes[descriptor->time_size] != steps ||
        sizes[descriptor->size_count] != position) {
        sizes[descriptor->time_size] = steps;
        sizes[descriptor->size_count] = position;
        instance->model->streaming->compute(sizes, sizing->values);
    }
    sizing->valid = sizing->values[nnc_stream_plan(instance)->largest_buffer] <= INT32_MAX;
    if (!sizing->valid)
        return NNC_FAIL(NNC_ERROR_SIZE,
                        "a tensor would have 2^31 elements or more; use smaller chunks");
    return NNC_OK;
}

static int64_t last_position(const nnc_instance *instance)
{
    const nnc_streaming *streaming = instance->model->streaming;
    if (streaming->period)
        return streaming->horizon + streaming->period;
    return instance->descriptor->stream_capacity + 1;
}

static nnc_status reserve_workspace(nnc_instance *instance, int64_t longest)
{
    const int64_t *values = instance->sizings[NNC_ENTRY_STREAM].values;
    int64_t capacity = instance->descriptor->stream_capacity, bytes = 0;
    int64_t last = capacity ? capacity : last_position(instance);
    for (int64_t position = 1; position <= last; position++) {
        if (position == POSITIONS_TRIED)
            position = nnc_maximum(position, last - POSITIONS_TRIED);
        NNC_TRY(measure(instance, position,
                        capacity ? nnc_minimum(longest, capacity + 1 - position) : longest));
        bytes = nnc_maximum(bytes, values[nnc_stream_plan(instance)->workspace_bytes]);
    }
    return nnc_reserve(instance, &instance->workspace, bytes);
}

static nnc_status clear_state(nnc_instance *instance, int64_t longest)
{
    nnc_stream *stream = &instance->stream;
    NNC_TRY(reserve_workspace(instance, longest));
    stream->bytes = instance->sizings[NNC_ENTRY_STREAM].values[instance->model->streaming->bytes];
    NNC_TRY(nnc_reserve(instance, &stream->state, stream->bytes));
    instance->call.stream = stream->state.data;
    NNC_TRY(nnc_fill(instance, stream->state.data, 0, stream->bytes));
    return nnc_prepare_weights(instance);
}

static nnc_status reset(nnc_instance *instance, const int64_t *sizes)
{
    NNC_TRY(nnc_forbid_capture(instance, "start new sequences"));
    const nnc_descriptor *descriptor = instance->descriptor;
    const nnc_entry *entry = &descriptor->entries[NNC_ENTRY_STREAM];
    nnc_sizing *sizing = &instance->sizings[NNC_ENTRY_STREAM];
    instance->stream.position = 0;
    sizing->valid = false;
    for (int i = 0; i < descriptor->size_count; i++)
        sizing->sizes[i] = 1;
    for (int i = 0; i < entry->size_count; i++)
        sizing->sizes[entry->sizes[i]] = sizes[entry->sizes[i]];
    NNC_TRY(clear_state(instance, sizes[descriptor->time_size]));
    instance->stream.position = 1;
    return NNC_OK;
}

nnc_status nnc_reset_stream(nnc_instance *instance, const int64_t *sizes)
{
    NNC_REQUIRE(instance, "the model");
    NNC_TRY(nnc_check_sizes(instance->model, NNC_ENTRY_STREAM, sizes));
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance, reset(instance, sizes));
}

static nnc_status require_stream(const nnc_instance *instance)
{
    NNC_REQUIRE(instance, "the model");
    if (instance->stream.position)
        return NNC_OK;
    const nnc_entry *entry;
    NNC_TRY(nnc_find_entry(instance->model, NNC_ENTRY_STREAM, &entry));
    return NNC_FAIL(NNC_ERROR_STATE, "no stream has been started: call %s_reset first",
                    instance->descriptor->name);
}

nnc_status nnc_begin_chunk(nnc_instance *instance, const int64_t *sizes)
{
    NNC_TRY(require_stream(instance));
    NNC_REQUIRE(sizes, "the list of sizes");
    const nnc_descriptor *descriptor = instance->descriptor;
    const nnc_entry *entry = &descriptor->entries[NNC_ENTRY_STREAM];
    const int64_t *fixed = instance->sizings[NNC_ENTRY_STREAM].sizes;
    for (int i = 0; i < entry->size_count; i++) {
        int size = entry->sizes[i];
        if (size != descriptor->time_size && sizes[size] != fixed[size])
            return NNC_FAIL(NNC_ERROR_SIZE,
                            "%s is %" PRId64 ", but was %" PRId64 " when the stream was reset",
                            descriptor->size_names[size], sizes[size], fixed[size]);
    }
    return measure(instance, instance->stream.position, sizes[descriptor->time_size]);
}

int64_t nnc_position_after_chunk(const nnc_instance *instance)
{
    const nnc_streaming *streaming = instance->model->streaming;
    int64_t position = instance->stream.position +
                       instance->sizings[NNC_ENTRY_STREAM].sizes[instance->descriptor->time_size];
    if (streaming->period && position > last_position(instance))
        position -= (position - streaming->horizon - 1) / streaming->period * streaming->period;
    return position;
}

nnc_status nnc_chunk_extents(nnc_instance *instance, int tensor, int64_t steps, int64_t *extents)
{
    NNC_TRY(require_stream(instance));
    NNC_REQUIRE(extents, "the place for the extents");
    NNC_TRY(measure(instance, instance->stream.position, steps));
    const nnc_sizing *sizing = &instance->sizings[NNC_ENTRY_STREAM];
    for (int axis = 0; axis < instance->descriptor->tensors[tensor].rank; axis++)
        extents[axis] = sizing->values[sizing->tensors[tensor].extents[axis]];
    return NNC_OK;
}

nnc_status nnc_named_chunk_extents(nnc_instance *instance, const char *name, int64_t steps,
                                   int64_t *extents, int *rank)
{
    NNC_REQUIRE(instance, "the model");
    NNC_REQUIRE(name, "the name");
    const nnc_descriptor *descriptor = instance->descriptor;
    for (int i = 0; i < descriptor->tensor_count; i++) {
        if (strcmp(descriptor->tensors[i].name, name) != 0)
            continue;
        if (rank)
            *rank = descriptor->tensors[i].rank;
        return nnc_chunk_extents(instance, i, steps, extents);
    }
    return NNC_FAIL(NNC_ERROR_ARGUMENT, "%s has no tensor '%s'", descriptor->name, name);
}

// ---- Saving and restoring ----

// Tells apart the states of other models, and of other sizes.
static uint64_t signature_of(const nnc_instance *instance)
{
    uint64_t signature = instance->model->streaming->signature;
    for (int i = 0; i < instance->descriptor->size_count; i++)
        if (i != instance->descriptor->time_size)
            signature = (signature ^ instance->sizings[NNC_ENTRY_STREAM].sizes[i]) * NNC_HASH_PRIME;
    return signature;
}

size_t nnc_stream_state_size(const nnc_instance *instance)
{
    return instance && instance->stream.position ? sizeof(StateHeader) + instance->stream.bytes : 0;
}

static nnc_status check_state_size(const nnc_instance *instance, const void *data, size_t bytes)
{
    NNC_TRY(require_stream(instance));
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
    memcpy(data, &(StateHeader){signature_of(instance), stream->position}, sizeof(StateHeader));
    return nnc_copy_for_caller(instance, (char *)data + sizeof(StateHeader), stream->state.data,
                               stream->bytes);
}

static nnc_status restore(nnc_instance *instance, const char *state, int64_t position)
{
    nnc_stream *stream = &instance->stream;
    NNC_TRY(nnc_forbid_capture(instance, "set the state"));
    stream->position = 0; // if the copy fails, the state is neither the old nor the new
    NNC_TRY(nnc_copy_anywhere(instance, stream->state.data, state, stream->bytes));
    stream->position = position;
    return NNC_OK;
}

nnc_status nnc_restore_stream(nnc_instance *instance, const void *data, size_t bytes)
{
    NNC_TRY(check_state_size(instance, data, bytes));
    StateHeader header;
    memcpy(&header, data, sizeof header);
    if (header.signature != signature_of(instance) || header.position < 1 ||
        header.position > last_position(instance))
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "this is not a state of %s at these sizes",
                        instance->descriptor->name);
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance,
                     restore(instance, (const char *)data + sizeof header, header.position));
}
