// Keeps track of a stream between its chunks: the position, the sizes and the state.
#include "runtime/stream/stream.h"

#include <inttypes.h>
#include <stdlib.h>

// The room that a chunk needs repeats with the strides. So this many
// positions at each end of a stream show the most, for any practical stride.
enum { POSITIONS_TRIED = 2048 };

// Works out the stream's formulas for a chunk at some position.
static nnc_status measure(nnc_instance *instance, int64_t position, int64_t steps)
{
    const nnc_descriptor *descriptor = instance->descriptor;
    nnc_sizing *sizing = &instance->sizings[NNC_ENTRY_STREAM];
    if (steps < 1 || steps > INT32_MAX - position)
        return NNC_FAIL(NNC_ERROR_SIZE, "a chunk cannot have %" PRId64 " steps", steps);
    int64_t *sizes = sizing->sizes;
    if (!sizing->valid || sizes[descriptor->time_size] != steps ||
        sizes[descriptor->size_count] != position) {
        sizes[descriptor->time_size] = steps;
        sizes[descriptor->size_count] = position;
        instance->model->streaming->compute(sizes, sizing->values);
    }
    const nnc_plan *start = &nnc_plans_of_stream(instance)->start;
    sizing->valid = sizing->values[nnc_chunk_plan(instance, steps)->largest_buffer] <= INT32_MAX &&
                    (!start->run || sizing->values[start->largest_buffer] <= INT32_MAX);
    if (!sizing->valid)
        return NNC_FAIL(NNC_ERROR_SIZE,
                        "a tensor would have 2^31 elements or more; use smaller chunks");
    return NNC_OK;
}

static nnc_status measure_next(nnc_instance *instance, int64_t steps)
{
    NNC_TRY(measure(instance, instance->stream.position, steps));
    return nnc_check_room(instance, steps);
}

int64_t nnc_last_position(const nnc_instance *instance)
{
    const nnc_streaming *streaming = instance->model->streaming;
    if (streaming->period)
        return streaming->horizon + streaming->period;
    return instance->descriptor->stream_capacity + 1;
}

static nnc_status reserve_workspace(nnc_instance *instance, int64_t longest)
{
    const int64_t *values = instance->sizings[NNC_ENTRY_STREAM].values;
    const nnc_stream_plans *plans = nnc_plans_of_stream(instance);
    const nnc_plan *all[] = {&plans->chunk, &plans->start, &plans->step};
    int64_t capacity = instance->descriptor->stream_capacity, bytes = 0;
    int64_t last = nnc_last_position(instance);
    for (int64_t position = 1; position <= last; position++) {
        if (position == POSITIONS_TRIED)
            position = nnc_maximum(position, last - POSITIONS_TRIED);
        NNC_TRY(measure(instance, position, capacity ? nnc_minimum(longest, capacity) : longest));
        for (size_t i = 0; i < sizeof all / sizeof *all; i++)
            bytes = all[i]->run ? nnc_maximum(bytes, values[all[i]->workspace_bytes]) : bytes;
    }
    return nnc_reserve(instance, &instance->workspace, bytes);
}

static nnc_status clear_lags(nnc_stream *stream, int64_t samples)
{
    if (!stream->lags || samples != stream->samples) {
        free(stream->lags);
        stream->samples = samples;
        if (!(stream->lags = malloc((samples + 1) * sizeof *stream->lags)))
            return NNC_FAIL(NNC_ERROR_MEMORY, "out of memory for a stream of %" PRId64 " samples",
                            samples);
    }
    memset(stream->lags, 0, samples * sizeof *stream->lags);
    stream->steps = stream->least_lag = 0;
    stream->started = false;
    return NNC_OK;
}

static nnc_status clear_state(nnc_instance *instance, int64_t longest)
{
    nnc_stream *stream = &instance->stream;
    NNC_TRY(reserve_workspace(instance, longest));
    stream->bytes = instance->sizings[NNC_ENTRY_STREAM].values[instance->model->streaming->bytes];
    NNC_TRY(nnc_reserve(instance, &stream->state, stream->bytes));
    instance->call.stream = stream->state.data;
    NNC_TRY(nnc_clear(instance, stream->state.data, stream->bytes));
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
    NNC_TRY(clear_lags(&instance->stream,
                       descriptor->sample_size < 0 ? 1 : sizing->sizes[descriptor->sample_size]));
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

nnc_status nnc_require_stream(const nnc_instance *instance)
{
    NNC_REQUIRE(instance, "the model");
    if (instance->stream.position)
        return NNC_OK;
    return NNC_FAIL(NNC_ERROR_STATE, "no stream has been started: call %s_reset first",
                    instance->descriptor->name);
}

nnc_status nnc_begin_chunk(nnc_instance *instance, const int64_t *sizes)
{
    NNC_TRY(nnc_require_stream(instance));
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
    return measure_next(instance, sizes[descriptor->time_size]);
}

int64_t nnc_position_after_chunk(const nnc_instance *instance)
{
    const nnc_streaming *streaming = instance->model->streaming;
    int64_t position = instance->stream.position +
                       instance->sizings[NNC_ENTRY_STREAM].sizes[instance->descriptor->time_size];
    if (streaming->period && position > nnc_last_position(instance))
        position -= (position - streaming->horizon - 1) / streaming->period * streaming->period;
    return position;
}

nnc_status nnc_chunk_extents(nnc_instance *instance, int tensor, int64_t steps, int64_t *extents)
{
    NNC_TRY(nnc_require_stream(instance));
    NNC_REQUIRE(extents, "the place for the extents");
    NNC_TRY(measure_next(instance, steps));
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
