// The calls that a descriptor lists, and that a model's typed calls pass on to.
#pragma once

#include "runtime/core/model.h"

// ---- For every model ----

nnc_status nnc_check_sizes(const nnc_model *model, nnc_entry_kind kind, const int64_t *sizes);
void nnc_tensor_extents(const nnc_model *model, int tensor, const int64_t *sizes, int64_t *extents);
bool nnc_tensor_range(const nnc_model *model, int tensor, const int64_t *sizes, int64_t *low,
                      int64_t *end);
nnc_status nnc_named_extents(const nnc_model *model, const char *name, const int64_t *sizes,
                             int64_t *extents, int *rank);
nnc_status nnc_create_instance(const nnc_model *model, nnc_instance **created,
                               const nnc_options *options);
void nnc_destroy_instance(nnc_instance *instance);
nnc_device nnc_device_of(const nnc_instance *instance);
const char *nnc_device_text_of(const nnc_instance *instance);
bool nnc_has_trained_weights(const nnc_instance *instance);
bool nnc_has_fitted_statistics(const nnc_instance *instance);
nnc_status nnc_wait_for_calls(nnc_instance *instance);
nnc_status nnc_get_variable(nnc_instance *instance, const char *name, void *data, size_t bytes);
nnc_status nnc_set_variable(nnc_instance *instance, const char *name, const void *data,
                            size_t bytes);
nnc_status nnc_save_weights(nnc_instance *instance, const char *path);
nnc_status nnc_load_weights(nnc_instance *instance, const char *path);
const char *nnc_get_text(const nnc_instance *instance, const char *key);
nnc_status nnc_set_text(nnc_instance *instance, const char *key, const char *value);
nnc_status nnc_allocate_for_caller(nnc_instance *instance, size_t bytes, void **memory);
void nnc_release_for_caller(nnc_instance *instance, void *memory);
nnc_status nnc_copy_for_caller(nnc_instance *instance, void *to, const void *from, size_t bytes);

#define NNC_COMMON_CALLS                                                                         \
    .error = nnc_message, .destroy = nnc_destroy_instance, .device = nnc_device_of,              \
    .device_text = nnc_device_text_of, .is_trained = nnc_has_trained_weights,                    \
    .is_fitted = nnc_has_fitted_statistics, .wait = nnc_wait_for_calls, .get = nnc_get_variable, \
    .set = nnc_set_variable, .save = nnc_save_weights, .load = nnc_load_weights,                 \
    .get_metadata = nnc_get_text, .set_metadata = nnc_set_text,                                  \
    .allocate = nnc_allocate_for_caller, .release = nnc_release_for_caller,                      \
    .copy = nnc_copy_for_caller

// Each call below has a second form, NAME_refused, for the descriptor of a model that lacks it.

// ---- For a model whose caller knows all the sizes ----

nnc_status nnc_call_entry(nnc_instance *instance, nnc_entry_kind kind, const int64_t *sizes,
                          void *const *tensors, void *loss);

#define NNC_SIZED_CALLS(X) X(call, nnc_call_entry)

// ---- For one that trains ----

nnc_status nnc_update_weights(nnc_instance *instance);
nnc_status nnc_set_rate(nnc_instance *instance, double rate);
void *nnc_gradient_arena(nnc_instance *instance, size_t *count);
nnc_status nnc_save_training(nnc_instance *instance, const char *path);
nnc_status nnc_load_training(nnc_instance *instance, const char *path);
nnc_status nnc_take_steps(nnc_instance *instance, int64_t count, const int64_t *sizes,
                          void *const *tensors, void *loss);

// clang-format off
#define NNC_TRAINING_CALLS(X)             \
    X(update, nnc_update_weights)         \
    X(set_learning_rate, nnc_set_rate)    \
    X(save_checkpoint, nnc_save_training) \
    X(load_checkpoint, nnc_load_training) \
    X(gradients, nnc_gradient_arena)      \
    X(train_steps, nnc_take_steps)
// clang-format on

// ---- For one that trains, and has CUDA code ----

nnc_status nnc_pick_rows(nnc_instance *instance, void *to, const void *from, size_t row_bytes,
                         const int64_t *rows, int64_t count);

#define NNC_PICKING_CALLS(X) X(pick, nnc_pick_rows)

// ---- For one that streams ----

nnc_status nnc_reset_stream(nnc_instance *instance, const int64_t *sizes);
nnc_status nnc_chunk_extents(nnc_instance *instance, int tensor, int64_t steps, int64_t *extents);
nnc_status nnc_named_chunk_extents(nnc_instance *instance, const char *name, int64_t steps,
                                   int64_t *extents, int *rank);
nnc_status nnc_reset_sample(nnc_instance *instance, int64_t sample);
int64_t nnc_sample_position(const nnc_instance *instance, int64_t sample);
size_t nnc_stream_state_size(const nnc_instance *instance);
nnc_status nnc_save_stream(nnc_instance *instance, void *data, size_t bytes);
nnc_status nnc_restore_stream(nnc_instance *instance, const void *data, size_t bytes);

// clang-format off
#define NNC_STREAM_CALLS(X)               \
    X(reset, nnc_reset_stream)            \
    X(stream_shape, nnc_chunk_extents)    \
    X(reset_sample, nnc_reset_sample)     \
    X(position, nnc_sample_position)      \
    X(state_bytes, nnc_stream_state_size) \
    X(get_state, nnc_save_stream)         \
    X(set_state, nnc_restore_stream)
// clang-format on

// Initialisers of a descriptor's fields: NNC_STREAM_CALLS(NNC_OFFERED).
#define NNC_OFFERED(field, function) .field = (function),
#define NNC_REFUSED(field, function) .field = function##_refused,

#define NNC_DECLARE_REFUSED(field, function) typeof(function) function##_refused;
NNC_SIZED_CALLS(NNC_DECLARE_REFUSED)
NNC_TRAINING_CALLS(NNC_DECLARE_REFUSED)
NNC_PICKING_CALLS(NNC_DECLARE_REFUSED)
NNC_STREAM_CALLS(NNC_DECLARE_REFUSED)
