// What generated code sees of the runtime during one call.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// The instance's variables live in these, by role.
typedef enum {
    NNC_ARENA_PARAMETER,
    NNC_ARENA_STATISTIC,
    NNC_ARENA_GRADIENT, // laid out as the parameters are
    NNC_ARENA_STATE,
    NNC_ARENA_RESULT,
    NNC_ARENA_DERIVED,
    NNC_ARENA_CONSTANT,
    NNC_ARENA_COUNT
} nnc_arena;

typedef struct nnc_call nnc_call;

enum { NNC_STORED_FULL, NNC_STORED_BF16, NNC_STORED_F16 };

// Column-major, on the device. `leading` and `stride` count elements.
typedef struct {
    int64_t address, transposed, leading, stride, stored;
} nnc_matrix;

enum { NNC_GEMM_F32, NNC_GEMM_F64, NNC_GEMM_TF32, NNC_GEMM_BF16 };

// `count` times, c (m × n) = a (m × k) × b (k × n). It is all words, as a kernel's arguments are.
typedef struct {
    int64_t arithmetic, m, n, k, count;
    nnc_matrix a, b, c;
} nnc_gemm;

// A matrix for Hopper's tensor memory accelerator. A kernel asks for boxes of 128 bytes by
// `box_lines`, and gets them with the 128-byte swizzle. It is all words.
typedef struct {
    int64_t address;
    int64_t length, lines, leading; // in elements
    int64_t box_lines;
    int64_t element_bytes; // 1, 2, or 4 for floats, which arrive rounded to tf32
} nnc_tensor_map;

// A launch has at most one of these.
enum {
    // All its blocks run at once, so they may wait for each other. They must fit on the GPU.
    NNC_LAUNCH_COOPERATIVE = 1,
    // It may start while the kernel before it is still running, if its PTX begins with
    // NNC_PTX_THAT_WAITS. This is CUDA's programmatic dependent launch.
    NNC_LAUNCH_EARLY,
};

#define NNC_PTX_THAT_WAITS "// Early kernels wait.\n"

// A kernel on a one-dimensional grid. Its parameters are its arguments, then its maps.
typedef struct {
    int64_t kernel; // its place in Code.kernel_names
    int64_t blocks, threads, shared_bytes;
    int64_t argument_count, map_count;
    int64_t attribute; // or 0
} nnc_launch;

// Code for sm_90a runs on Hopper and on no later GPU, so its number is above every architecture's.
enum { NNC_SM_90A = 900 };

// Does items [begin, end). `scratch` is the worker's own, 64-byte aligned.
typedef void nnc_task(const void *arguments, int64_t begin, int64_t end, char *scratch);

// On CUDA every pointer to data is a device pointer.
struct nnc_call {
    const int64_t *sizes; // in the order of the module's symbols
    void *const *tensors; // the caller's inputs, targets and outputs, in order of declaration
    char *arenas[NNC_ARENA_COUNT];
    char *workspace;
    char *stream;  // what a stream remembers between chunks
    int64_t steps; // how many training steps a plan that repeats is to take; at least 1

    // CPU. Returns when all `count` items are done. `work` estimates their total floating-point
    // operations, so that small jobs stay on the calling thread.
    int threads;
    void (*parallel)(nnc_call *call, nnc_task *task, const void *arguments, int64_t count,
                     int64_t work);
    char *scratch; // the calling thread's

    // CUDA.
    int architecture; // that the loaded kernels were compiled for: 80 for sm_80
    int processors;   // the GPU's, each of which can hold at least one block
    // Queues a kernel, whose arguments are addresses and sizes, and are followed by its maps. After
    // a failure it does nothing, and the call reports the error.
    void (*launch)(nnc_call *call, const nnc_launch *launch, const int64_t *arguments);
    // Whether cuBLAS can be opened, and so `multiply` can queue a product.
    bool (*has_blas)(nnc_call *call);
    void (*multiply)(nnc_call *call, const nnc_gemm *gemm);
};

static inline int64_t nnc_floor_divide(int64_t dividend, int64_t positive)
{
    return dividend / positive - (dividend % positive < 0);
}

static inline int64_t nnc_minimum(int64_t left, int64_t right)
{
    return left < right ? left : right;
}

static inline int64_t nnc_maximum(int64_t left, int64_t right)
{
    return left > right ? left : right;
}
