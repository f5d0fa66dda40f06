// The types that every model's header shares. Each header holds a copy of this text.
#ifndef NNC_TYPES_H
#define NNC_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { NNC_MAX_RANK = 12 };

// What calls return. After a failure, the model's `error` call gives the cause in words.
typedef enum {
    NNC_OK = 0,
    NNC_ERROR_ARGUMENT = 1, // a null pointer, an unknown name, overlapping tensors
    NNC_ERROR_SIZE = 2,     // sizes that the model cannot take
    NNC_ERROR_DATA = 3,     // a label, token or length out of range
    NNC_ERROR_MEMORY = 4,
    NNC_ERROR_DEVICE = 5,   // the device cannot run this library, or its driver failed
    NNC_ERROR_FILE = 6,     // unreadable, unwritable, or not this model's weights
    NNC_ERROR_STATE = 7,    // out of order, such as running before `fit`
    NNC_ERROR_DIVERGED = 8, // a loss was not finite; the weights are those from before it
    NNC_ERROR_FAILED = 9    // only from libnnc: a faulty model or file, or a tool that failed
} nnc_status;

typedef enum {
    NNC_DEVICE_AUTO = 0, // CUDA if it works, else the CPU
    NNC_DEVICE_CPU = 1,
    NNC_DEVICE_CUDA = 2
} nnc_device;

// Start from NNC_DEFAULT_OPTIONS.
typedef struct {
    size_t size; // of this struct, so that it can grow
    nnc_device device;
    int gpu;       // which one, from 0
    int threads;   // on the CPU; 0 takes every core that the process may use
    void *stream;  // a CUstream or cudaStream_t of the primary context; NULL is the default stream
    uint64_t seed; // of initial weights and dropout; 0 takes the one compiled in
} nnc_options;

// clang-format off
#define NNC_DEFAULT_OPTIONS {sizeof(nnc_options), NNC_DEVICE_AUTO, 0, 0, NULL, 0}
// clang-format on

#endif
