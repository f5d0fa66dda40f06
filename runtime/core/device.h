// What the runtime asks of a device. "The device" is the CPU too.
#pragma once

#include "runtime/core/model.h"

typedef enum {
    NNC_TO_DEVICE,
    NNC_TO_HOST,
    NNC_WITHIN_DEVICE,
    NNC_AHEAD,    // to a GPU, while earlier work runs; see nnc_gpu_begin_ahead
    NNC_ANYWHERE, // wherever the pointers are; finished on return unless both are on the device
} nnc_direction;

// Memory on the device that only grows.
typedef struct {
    char *data;
    size_t bytes;
    uint64_t born; // nnc_captures.count when it was allocated
} nnc_buffer;

struct nnc_device_calls {
    // Sets the instance's program and its `call`. After a failure there is nothing to close.
    nnc_status (*open)(nnc_instance *instance, const nnc_options *options);
    void (*close)(nnc_instance *instance);

    nnc_status (*allocate)(nnc_instance *instance, size_t bytes, char **memory);
    void (*release)(nnc_instance *instance, char *memory);
    // These two are queued.
    nnc_status (*fill)(nnc_instance *instance, char *memory, unsigned char byte, size_t bytes);
    nnc_status (*transfer)(nnc_instance *instance, nnc_direction direction, void *to,
                           const void *from, size_t bytes);

    // Admits the request's tensors, has its work done, and reports the results.
    nnc_server *serve;
    // Runs the plans from `first` to `last`.
    nnc_status (*perform)(nnc_instance *instance, const nnc_plan *first, const nnc_plan *last);

    // The rest are NULL for the CPU.
    nnc_status (*enter)(nnc_instance *instance);
    nnc_status (*leave)(nnc_instance *instance, nnc_status status);
    nnc_status (*synchronize)(nnc_instance *instance);
    // Lets go of a buffer that is too small, as far as the caller's graphs allow.
    nnc_status (*outgrow)(nnc_instance *instance, nnc_buffer *buffer);
    // Finds out where each tensor of the request is.
    nnc_server *locate;
    nnc_status (*fill_words)(nnc_instance *instance, char *memory, uint32_t word, size_t count);
};
