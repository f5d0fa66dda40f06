// What the files that drive a GPU share.
#pragma once

#include "runtime/core/error.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/gpu.h"

typedef struct {
    void *function;
    void *module;     // in the first kernel of each
    int shared_bytes; // that it may use
    bool may_start_early;
} nnc_loaded_kernel;

struct nnc_gpu {
    nnc_driver driver;
    const nnc_cuda_code *code;
    int ordinal, device, architecture, code_architecture, driver_version, processors;
    void *context, *stream;
    bool capturing; // the caller is capturing the stream during this call
    struct nnc_transfers *transfers;
    struct nnc_graphs *graphs;
    struct nnc_blas *blas; // NULL until it is needed
    char name[128], text[512];
    nnc_loaded_kernel kernels[];
};

#define CALL(gpu, ...) NNC_DRIVER_CALL(&(gpu)->driver, __VA_ARGS__)

static inline nnc_device_pointer nnc_gpu_address(const void *pointer)
{
    return (uintptr_t)pointer;
}

// ---- gpu.c ----

// Adds to the device's text that the latest failure means doing without something.
void nnc_gpu_do_without(nnc_gpu *gpu, const char *what);

// ---- launch.c ----

enum { NNC_MAP_WORDS = sizeof(nnc_tensor_map) / sizeof(int64_t) };

// Fills in a pointer for each of the launch's arguments and maps, and encodes those into `maps`.
nnc_status nnc_gpu_point_to_parameters(nnc_gpu *gpu, const nnc_launch *launch, int64_t *words,
                                       nnc_encoded_map *maps, void **pointers);
// Lets the kernel have its shared memory, and describes its launch as the driver wants it.
nnc_status nnc_gpu_describe_launch(nnc_gpu *gpu, const nnc_launch *launch, void **arguments,
                                   nnc_kernel_node *node);

// The others each open with the context current, and close whether or not that worked.

// ---- transfers.c ----

nnc_status nnc_transfers_open(nnc_gpu *gpu);
void nnc_transfers_close(nnc_gpu *gpu);
// Whether a queued copy uses the caller's own pinned memory.
bool nnc_transfers_borrow(const nnc_gpu *gpu);
// After a failure: waits for what is queued, and gives the host none of it.
void nnc_transfers_abandon(nnc_gpu *gpu);

// ---- graphs.c ----

nnc_status nnc_graphs_open(nnc_gpu *gpu);
void nnc_graphs_close(nnc_gpu *gpu);

// ---- blas.c ----

void nnc_blas_close(nnc_gpu *gpu);
nnc_status nnc_blas_multiply(nnc_gpu *gpu, const nnc_gemm *gemm);
// Gives a graph of what cuBLAS would launch. Unless it is NULL, destroy it whether or not this
// works.
nnc_status nnc_blas_capture(nnc_gpu *gpu, const nnc_gemm *gemm, void **graph);
