// What the files that keep a stream offer each other.
#pragma once

#include "runtime/core/instance.h"

static inline const nnc_stream_plans *nnc_plans_of_stream(const nnc_instance *instance)
{
    return instance->gpu ? &instance->model->streaming->cuda : &instance->model->streaming->cpu;
}

static inline const nnc_plan *nnc_chunk_plan(const nnc_instance *instance, int64_t steps)
{
    const nnc_stream_plans *plans = nnc_plans_of_stream(instance);
    return steps == 1 && instance->stream.samples == 1 && plans->step.run ? &plans->step
                                                                          : &plans->chunk;
}

// Fails unless there has been a reset.
nnc_status nnc_require_stream(const nnc_instance *instance);
// The highest value of `position`.
int64_t nnc_last_position(const nnc_instance *instance);
// Whether the stream can take a chunk, as far as that is known without the lengths of a mask.
nnc_status nnc_check_room(const nnc_instance *instance, int64_t steps);
// Once the tensors are bound: whether every sample can take the steps that a mask gives it.
nnc_status nnc_admit_chunk(nnc_instance *instance);
void nnc_end_chunk(nnc_instance *instance);
void nnc_find_least_lag(nnc_stream *stream);
// Checks the sizes, and fills in the stream's sizing.
nnc_status nnc_begin_chunk(nnc_instance *instance, const int64_t *sizes);
// Where the stream will be after that chunk.
int64_t nnc_position_after_chunk(const nnc_instance *instance);
