// One GPU with a model's kernels loaded. All work goes to one stream of the primary context.
#pragma once

#include "runtime/core/device.h"

typedef struct nnc_gpu nnc_gpu;

nnc_status nnc_gpu_open(const nnc_cuda_code *code, int ordinal, void *stream, nnc_gpu **opened);
void nnc_gpu_close(nnc_gpu *gpu);
// "cuda:0, NVIDIA A100 (sm_80)"
const char *nnc_gpu_text(const nnc_gpu *gpu);
// That the loaded kernels were compiled for, which may be older than the GPU's own.
int nnc_gpu_code_architecture(const nnc_gpu *gpu);
int nnc_gpu_processors(const nnc_gpu *gpu);

// The other calls go between these, which make the context current and then restore the caller's.
// Leaving with a failure waits for the stream, so that nothing queued touches the caller's memory.
nnc_status nnc_gpu_enter(nnc_gpu *gpu);
nnc_status nnc_gpu_leave(nnc_gpu *gpu, nnc_status status);

// Whether the caller is capturing the stream. Nothing may then wait, allocate or touch the host.
bool nnc_gpu_is_capturing(const nnc_gpu *gpu);
nnc_status nnc_gpu_forbid_capture(const nnc_gpu *gpu, const char *action);

nnc_status nnc_gpu_locate(nnc_gpu *gpu, const void *pointer, bool *on_device);
nnc_status nnc_gpu_allocate(nnc_gpu *gpu, size_t bytes, char **memory);
// Waits for the work that may still use the memory.
void nnc_gpu_release(nnc_gpu *gpu, char *memory);

// These are queued. The host's memory has been read once the call leaves, and is written by the
// next nnc_gpu_synchronize.
nnc_status nnc_gpu_fill(nnc_gpu *gpu, char *memory, unsigned char byte, size_t bytes);
nnc_status nnc_gpu_fill_words(nnc_gpu *gpu, char *memory, uint32_t word, size_t count);
nnc_status nnc_gpu_transfer(nnc_gpu *gpu, nnc_direction direction, void *to, const void *from,
                            size_t bytes);
nnc_status nnc_gpu_launch(nnc_gpu *gpu, const nnc_launch *launch, void **arguments);
nnc_status nnc_gpu_synchronize(nnc_gpu *gpu);

// In a model that trains, transfers NNC_AHEAD go between these. Each has two places to go to, and
// `turn` says which. Only work queued before the next beginning may use it.
nnc_status nnc_gpu_begin_ahead(nnc_gpu *gpu, int *turn);
nnc_status nnc_gpu_end_ahead(nnc_gpu *gpu);

// Opens cuBLAS, the first time. Its absence is no failure, and is told in the GPU's text.
nnc_status nnc_gpu_find_blas(nnc_gpu *gpu, bool *found);

// A plan's launches are collected, and queued together at its end. `key` stands for its sizes.
void nnc_gpu_begin_plan(nnc_gpu *gpu);
nnc_status nnc_gpu_add_launch(nnc_gpu *gpu, const nnc_launch *launch, const int64_t *arguments);
// Only once cuBLAS has been found.
nnc_status nnc_gpu_add_product(nnc_gpu *gpu, const nnc_gemm *gemm);
nnc_status nnc_gpu_end_plan(nnc_gpu *gpu, uint64_t key);
