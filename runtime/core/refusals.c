// What a descriptor has in place of the calls that its model lacks.
#include "runtime/core/instance.h"

// NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter): the descriptor's types
#pragma GCC diagnostic ignored "-Wunused-parameter"

static nnc_status refuse(const nnc_instance *instance, nnc_entry_kind kind)
{
    NNC_REQUIRE(instance, "the model");
    return nnc_refuse_entry(instance->descriptor, kind);
}

nnc_status nnc_update_weights_refused(nnc_instance *instance)
{
    return refuse(instance, NNC_ENTRY_TRAIN_STEP);
}

nnc_status nnc_set_rate_refused(nnc_instance *instance, double rate)
{
    return refuse(instance, NNC_ENTRY_TRAIN_STEP);
}

void *nnc_gradient_arena_refused(nnc_instance *instance, size_t *count)
{
    if (count)
        *count = 0;
    return NULL;
}

nnc_status nnc_save_training_refused(nnc_instance *instance, const char *path)
{
    return refuse(instance, NNC_ENTRY_TRAIN_STEP);
}

nnc_status nnc_load_training_refused(nnc_instance *instance, const char *path)
{
    return refuse(instance, NNC_ENTRY_TRAIN_STEP);
}

nnc_status nnc_take_steps_refused(nnc_instance *instance, int64_t count, const int64_t *sizes,
                                  void *const *tensors, void *loss)
{
    return refuse(instance, NNC_ENTRY_TRAIN_STEP);
}

nnc_status nnc_pick_rows_refused(nnc_instance *instance, void *to, const void *from,
                                 size_t row_bytes, const int64_t *rows, int64_t count)
{
    return NNC_FAIL(NNC_ERROR_STATE, "only a model that trains on a GPU picks rows");
}

nnc_status nnc_reset_stream_refused(nnc_instance *instance, const int64_t *sizes)
{
    return refuse(instance, NNC_ENTRY_STREAM);
}

nnc_status nnc_chunk_extents_refused(nnc_instance *instance, int tensor, int64_t steps,
                                     int64_t *extents)
{
    return refuse(instance, NNC_ENTRY_STREAM);
}

nnc_status nnc_reset_sample_refused(nnc_instance *instance, int64_t sample)
{
    return refuse(instance, NNC_ENTRY_STREAM);
}

int64_t nnc_sample_position_refused(const nnc_instance *instance, int64_t sample)
{
    return -1;
}

size_t nnc_stream_state_size_refused(const nnc_instance *instance)
{
    return 0;
}

nnc_status nnc_save_stream_refused(nnc_instance *instance, void *data, size_t bytes)
{
    return refuse(instance, NNC_ENTRY_STREAM);
}

nnc_status nnc_restore_stream_refused(nnc_instance *instance, const void *data, size_t bytes)
{
    return refuse(instance, NNC_ENTRY_STREAM);
}
// NOLINTEND(misc-unused-parameters, readability-non-const-parameter)
