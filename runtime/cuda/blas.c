// Matrix products through cuBLAS, which is opened when a call first has one that is large enough.
#include "runtime/cuda/state.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// From cublas_api.h and library_types.h.
enum {
    STATUS_ALLOC_FAILED = 3,
    GEMM_DEFAULT = -1,
    REAL_32 = 0,
    REAL_64 = 1,
    REAL_16F = 2,
    REAL_16BF = 14,
    COMPUTE_32F = 68,
    COMPUTE_64F = 70,
    COMPUTE_32F_FAST_16BF = 75,
    COMPUTE_32F_FAST_TF32 = 77,
};

#define BLAS_FUNCTIONS(X)                                                                     \
    X(cublasCreate, "_v2", void **handle)                                                     \
    X(cublasDestroy, "_v2", void *handle)                                                     \
    X(cublasSetStream, "_v2", void *handle, void *stream)                                     \
    X(cublasSetWorkspace, "_v2", void *handle, void *workspace, size_t bytes)                 \
    X(cublasGemmEx, "", void *handle, int transpose_a, int transpose_b, int m, int n, int k,  \
      const void *alpha, const void *a, int a_type, int a_leading, const void *b, int b_type, \
      int b_leading, const void *beta, void *c, int c_type, int c_leading, int compute_type,  \
      int algorithm)                                                                          \
    X(cublasGemmStridedBatchedEx, "", void *handle, int transpose_a, int transpose_b, int m,  \
      int n, int k, const void *alpha, const void *a, int a_type, int a_leading,              \
      long long a_stride, const void *b, int b_type, int b_leading, long long b_stride,       \
      const void *beta, void *c, int c_type, int c_leading, long long c_stride, int count,    \
      int compute_type, int algorithm)

typedef struct nnc_blas {
    void *library;
    BLAS_FUNCTIONS(NNC_AS_MEMBER)
    const char *(*cublasGetStatusName)(int status);
    void *handle;
    // With its own workspace, cuBLAS allocates nothing in a capture, and repeats its bits whatever
    // other streams do.
    char *workspace;
    size_t workspace_bytes;
    void *capture_stream;
    bool ready;
} Blas;

static nnc_status check(const Blas *blas, const char *function, int status)
{
    if (status == 0)
        return NNC_OK;
    return NNC_FAIL(status == STATUS_ALLOC_FAILED ? NNC_ERROR_MEMORY : NNC_ERROR_DEVICE,
                    "cuBLAS failed: %s gave %s", function, blas->cublasGetStatusName(status));
}

#define BLAS_CALL(blas, function, ...) check(blas, #function, (blas)->function(__VA_ARGS__))

// ---- Opening ----

// One that the process has already, as PyTorch's; else the newest that the driver can run.
static void *open_library(int driver_version)
{
    enum { FLAGS = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE };
    const char *chosen = secure_getenv("NNC_CUBLAS");
    if (chosen && *chosen)
        return dlopen(chosen, FLAGS);
    static const char *const names[] = {"libcublas.so.13", "libcublas.so.12"};
    void *library = NULL;
    for (int loads = 0; loads < 2; loads++)
        for (int i = driver_version < 13000; i < 2 && !library; i++)
            library = dlopen(names[i], loads ? FLAGS : FLAGS | RTLD_NOLOAD);
    return library;
}

static nnc_status find_function(const Blas *blas, const char *symbol, void *member)
{
    void *function = dlsym(blas->library, symbol);
    memcpy(member, &function, sizeof function);
    return function ? NNC_OK : NNC_FAIL(NNC_ERROR_DEVICE, "the library lacks %s", symbol);
}

static nnc_status set_up(nnc_gpu *gpu, Blas *blas)
{
    if (!(blas->library = open_library(gpu->driver_version)))
        return NNC_FAIL(NNC_ERROR_DEVICE, "%s", dlerror());
#define AS_SEARCH(name, suffix, ...) NNC_TRY(find_function(blas, #name suffix, &blas->name));
    BLAS_FUNCTIONS(AS_SEARCH)
    AS_SEARCH(cublasGetStatusName, "", )
    void *handle = NULL;
    NNC_TRY(BLAS_CALL(blas, cublasCreate, &handle));
    blas->handle = handle;
    blas->workspace_bytes = gpu->architecture >= 90 ? 32 << 20 : 4 << 20; // as NVIDIA recommends
    NNC_TRY(nnc_gpu_allocate(gpu, blas->workspace_bytes, &blas->workspace));
    return CALL(gpu, cuStreamCreate, &blas->capture_stream, NNC_CU_STREAM_NON_BLOCKING);
}

static void tear_down(nnc_gpu *gpu, Blas *blas)
{
    if (blas->handle)
        blas->cublasDestroy(blas->handle);
    if (blas->capture_stream)
        gpu->driver.cuStreamDestroy(blas->capture_stream);
    if (blas->workspace)
        nnc_gpu_release(gpu, blas->workspace);
    if (blas->library)
        dlclose(blas->library);
    *blas = (Blas){0};
}

nnc_status nnc_gpu_find_blas(nnc_gpu *gpu, bool *found)
{
    *found = false;
    if (!gpu->blas) {
        // The generated kernel would do, but would not give the bits of later calls.
        if (gpu->capturing)
            return NNC_FAIL(NNC_ERROR_STATE,
                            "cannot open cuBLAS while the stream is being captured: "
                            "make the same call once before the capture");
        if (!(gpu->blas = calloc(1, sizeof(Blas))))
            return NNC_OUT_OF_MEMORY();
        gpu->blas->ready = set_up(gpu, gpu->blas) == NNC_OK;
        if (!gpu->blas->ready) {
            nnc_gpu_do_without(gpu, "cuBLAS");
            tear_down(gpu, gpu->blas);
        }
    }
    *found = gpu->blas->ready;
    return NNC_OK;
}

void nnc_blas_close(nnc_gpu *gpu)
{
    if (gpu->blas)
        tear_down(gpu, gpu->blas);
    free(gpu->blas);
}

// ---- Multiplying ----

// Older GPUs lack most of the narrow formats, and more digits do no harm.
static int compute_type(const nnc_gpu *gpu, int64_t arithmetic)
{
    static const int types[] = {[NNC_GEMM_F32] = COMPUTE_32F,
                                [NNC_GEMM_F64] = COMPUTE_64F,
                                [NNC_GEMM_TF32] = COMPUTE_32F_FAST_TF32,
                                [NNC_GEMM_BF16] = COMPUTE_32F_FAST_16BF};
    return gpu->architecture < 80 && arithmetic != NNC_GEMM_F64 ? COMPUTE_32F : types[arithmetic];
}

static void *data_of(nnc_matrix matrix)
{
    return (void *)(intptr_t)matrix.address; // NOLINT(performance-no-int-to-ptr)
}

static int type_of(const nnc_gemm *gemm, nnc_matrix matrix)
{
    static const int types[] = {
        [NNC_STORED_FULL] = REAL_32, [NNC_STORED_BF16] = REAL_16BF, [NNC_STORED_F16] = REAL_16F};
    return gemm->arithmetic == NNC_GEMM_F64 ? REAL_64 : types[matrix.stored];
}

static nnc_status call_gemm(const nnc_gpu *gpu, const nnc_gemm *gemm)
{
    static const float singles[] = {1, 0};
    static const double doubles[] = {1, 0};
    const Blas *blas = gpu->blas;
    bool wide = gemm->arithmetic == NNC_GEMM_F64;
    const void *one = wide ? (const void *)&doubles[0] : &singles[0];
    const void *zero = wide ? (const void *)&doubles[1] : &singles[1];
    int compute = compute_type(gpu, gemm->arithmetic);
    nnc_matrix a = gemm->a, b = gemm->b, c = gemm->c;
    if (gemm->count == 1)
        return BLAS_CALL(blas, cublasGemmEx, blas->handle, a.transposed, b.transposed, gemm->m,
                         gemm->n, gemm->k, one, data_of(a), type_of(gemm, a), a.leading, data_of(b),
                         type_of(gemm, b), b.leading, zero, data_of(c), type_of(gemm, c), c.leading,
                         compute, GEMM_DEFAULT);
    return BLAS_CALL(blas, cublasGemmStridedBatchedEx, blas->handle, a.transposed, b.transposed,
                     gemm->m, gemm->n, gemm->k, one, data_of(a), type_of(gemm, a), a.leading,
                     a.stride, data_of(b), type_of(gemm, b), b.leading, b.stride, zero, data_of(c),
                     type_of(gemm, c), c.leading, c.stride, gemm->count, compute, GEMM_DEFAULT);
}

// Setting the stream takes the workspace away.
static nnc_status use_stream(const Blas *blas, void *stream)
{
    NNC_TRY(BLAS_CALL(blas, cublasSetStream, blas->handle, stream));
    return BLAS_CALL(blas, cublasSetWorkspace, blas->handle, blas->workspace,
                     blas->workspace_bytes);
}

nnc_status nnc_blas_multiply(nnc_gpu *gpu, const nnc_gemm *gemm)
{
    NNC_TRY(use_stream(gpu->blas, gpu->stream));
    nnc_status status = call_gemm(gpu, gemm);
    if (status != NNC_OK)
        nnc_add_to_message(" for a product of %" PRId64 " by %" PRId64 " by %" PRId64, gemm->m,
                           gemm->n, gemm->k);
    return status;
}

// The relaxed mode forbids the fewest calls, to cuBLAS and to other threads.
nnc_status nnc_blas_capture(nnc_gpu *gpu, const nnc_gemm *gemm, void **graph)
{
    void *stream = gpu->blas->capture_stream;
    *graph = NULL;
    NNC_TRY(use_stream(gpu->blas, stream));
    NNC_TRY(CALL(gpu, cuStreamBeginCapture, stream, NNC_CU_CAPTURE_MODE_RELAXED));
    nnc_status status = call_gemm(gpu, gemm);
    int ended = gpu->driver.cuStreamEndCapture(stream, graph);
    return status == NNC_OK ? nnc_driver_check(&gpu->driver, "cuStreamEndCapture", ended) : status;
}
