// Stands in for cuBLAS: handles, streams and workspaces, and the checks on a product's arguments.
// It is part of the simulated driver, to which libcublas.so.12 and .13 are links.
#include "tests/gpusim/driver/driver.h"

#include <cublas_v2.h>
#include <string.h>

enum { WORKSPACE_ALIGNMENT = 256 };

struct cublasContext {
    CUcontext context;
    CUstream stream;
    uint64_t workspace, workspace_bytes; // 0 for the default pool
};

// As ENTER. The failure that a test asks for, or a lost context, gives `failure`.
#define ENTER_BLAS(needs, failure)                                                         \
    __attribute__((cleanup(driver_leave))) CUresult entry = driver_enter(__func__, needs); \
    if (entry)                                                                             \
    return failure

const char *cublasGetStatusName(cublasStatus_t status)
{
#define NAME(tag) [CUBLAS_STATUS_##tag] = "CUBLAS_STATUS_" #tag
    static const char *const names[] = {
        NAME(SUCCESS),       NAME(NOT_INITIALIZED), NAME(ALLOC_FAILED),     NAME(INVALID_VALUE),
        NAME(ARCH_MISMATCH), NAME(MAPPING_ERROR),   NAME(EXECUTION_FAILED), NAME(INTERNAL_ERROR),
        NAME(NOT_SUPPORTED), NAME(LICENSE_ERROR)};
    return status < COUNT_OF(names) && names[status] ? names[status] : "<unknown>";
}

// The real one would fall back on the first GPU's context, which nnc must never rely on.
cublasStatus_t cublasCreate(cublasHandle_t *handle)
{
    ENTER_BLAS(NEEDS_SOUND_CONTEXT, CUBLAS_STATUS_NOT_INITIALIZED);
    if (!handle)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (capture_forbid_unsafe(context_current(), "creating a cuBLAS handle"))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    *handle = handle_create(HANDLE_BLAS, sizeof **handle);
    (*handle)->context = context_current();
    return CUBLAS_STATUS_SUCCESS;
}

static bool is_usable(cublasHandle_t handle)
{
    return handle_is(handle, HANDLE_BLAS) &&
           (handle->context == context_current() ||
            REFUSE(false, "the cuBLAS handle belongs to another context"));
}

// It waits for the whole device.
cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    ENTER_BLAS(NEEDS_CONTEXT, CUBLAS_STATUS_NOT_INITIALIZED);
    if (!is_usable(handle))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    FOR_EACH (stream, handle->context->streams)
        capture_forbid_on(stream, "destroying a cuBLAS handle");
    context_wait(handle->context);
    handle_destroy(handle, HANDLE_BLAS);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream)
{
    ENTER_BLAS(NEEDS_CONTEXT, CUBLAS_STATUS_INTERNAL_ERROR);
    if (!is_usable(handle))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    *handle = (struct cublasContext){handle->context, .stream = stream};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes)
{
    ENTER_BLAS(NEEDS_CONTEXT, CUBLAS_STATUS_INTERNAL_ERROR);
    if (!is_usable(handle))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if ((uintptr_t)workspace % WORKSPACE_ALIGNMENT)
        return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "a workspace must be aligned to 256 bytes");
    handle->workspace = (uintptr_t)workspace;
    handle->workspace_bytes = bytes;
    return CUBLAS_STATUS_SUCCESS;
}

// ---- Products ----

typedef struct {
    cublasOperation_t operations[2];
    const void *alpha, *beta;
    cudaDataType types[3];
    cublasComputeType_t compute;
    cublasGemmAlgo_t algorithm;
} Request;

static const char *invalid_value(const Request *request, const Product *product)
{
    if (product->m < 0 || product->n < 0 || product->k < 0 || product->count < 0)
        return "a size is negative";
    for (int i = 0; i < 2; i++)
        if (request->operations[i] > CUBLAS_OP_C)
            return "an operation is unknown";
    for (int i = 0; i < 3; i++)
        if (product->matrices[i].leading < 1 ||
            product->matrices[i].leading < stored_rows(product, i))
            return "a leading dimension is less than its matrix's rows";
    if (!request->alpha || !request->beta)
        return "alpha or beta is null";
    if (request->algorithm != CUBLAS_GEMM_DEFAULT)
        return "only the default algorithm is simulated";
    return NULL;
}

// Operands of 16 bits with sums in f32, which are stored in f32 or as the operands are.
static bool choose_narrow_arithmetic(const Request *request, Product *product)
{
    const cudaDataType *types = request->types;
    if (request->compute != CUBLAS_COMPUTE_32F ||
        (types[0] != CUDA_R_16BF && types[0] != CUDA_R_16F) || types[1] != types[0] ||
        (types[2] != types[0] && types[2] != CUDA_R_32F))
        return false;
    product->arithmetic = types[0] == CUDA_R_16BF ? "bf16" : "f16";
    product->digits = 24;
    product->element_bytes = 4;
    for (int i = 0; i < 3; i++)
        product->matrices[i].narrow = types[i] != CUDA_R_32F;
    return true;
}

// Of the combinations that cuBLAS supports, those above and those that are all f32 or all f64.
static bool choose_arithmetic(const Request *request, Product *product)
{
    static const struct {
        cublasComputeType_t compute;
        cudaDataType type;
        const char *name;
        int digits;
    } known[] = {{CUBLAS_COMPUTE_32F, CUDA_R_32F, "f32", 24},
                 {CUBLAS_COMPUTE_32F_PEDANTIC, CUDA_R_32F, "f32", 24},
                 {CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F, "tf32", 11},
                 {CUBLAS_COMPUTE_32F_FAST_16BF, CUDA_R_32F, "bf16", 8},
                 {CUBLAS_COMPUTE_32F_FAST_16F, CUDA_R_32F, "f16", 11},
                 {CUBLAS_COMPUTE_64F, CUDA_R_64F, "f64", 53},
                 {CUBLAS_COMPUTE_64F_PEDANTIC, CUDA_R_64F, "f64", 53}};
    const cudaDataType *types = request->types;
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i].compute == request->compute && types[0] == known[i].type &&
            types[1] == known[i].type && types[2] == known[i].type) {
            product->arithmetic = known[i].name;
            product->digits = known[i].digits;
            product->element_bytes = known[i].type == CUDA_R_64F ? 8 : 4;
            return true;
        }
    return choose_narrow_arithmetic(request, product);
}

static cublasStatus_t multiply(cublasHandle_t handle, const Request *request, Product product)
{
    if (!is_usable(handle))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    for (int i = 0; i < 2; i++)
        product.matrices[i].transposed = request->operations[i] != CUBLAS_OP_N;
    const char *problem = invalid_value(request, &product);
    if (problem)
        return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "cuBLAS cannot multiply: %s", problem);
    if (!choose_arithmetic(request, &product))
        return REFUSE(CUBLAS_STATUS_NOT_SUPPORTED, "the matrices do not suit the compute type");
    if (!product.m || !product.n || !product.count)
        return CUBLAS_STATUS_SUCCESS;

    // The scalars are the host's, and a capture keeps the values that they have now.
    bool wide = product.element_bytes == 8;
    product.alpha = wide ? *(const double *)request->alpha : *(const float *)request->alpha;
    product.beta = wide ? *(const double *)request->beta : *(const float *)request->beta;
    product.workspace = handle->workspace;
    product.workspace_bytes = handle->workspace_bytes;
    CUstream stream = handle->stream;
    if (stream_resolve(&stream))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    if (stream->capture && !handle->workspace)
        return REFUSE(
            CUBLAS_STATUS_NOT_SUPPORTED,
            "without a workspace cuBLAS would capture memory nodes, which are not simulated");
    Work work = {WORK_PRODUCT, .payload_size = sizeof product};
    work.payload = memcpy(must_allocate(sizeof product), &product, sizeof product);
    return stream_submit(stream, work) ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}

static ProductMatrix matrix(const void *data, int leading, long long stride)
{
    return (ProductMatrix){(uintptr_t)data, leading, .stride = stride};
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *A, cudaDataType Atype, int lda, const void *B,
                            cudaDataType Btype, int ldb, const void *beta, void *C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t algo)
{
    ENTER_BLAS(NEEDS_SOUND_CONTEXT, CUBLAS_STATUS_EXECUTION_FAILED);
    return multiply(
        handle, &(Request){{transa, transb}, alpha, beta, {Atype, Btype, Ctype}, computeType, algo},
        (Product){m, n, k, 1,
                  .matrices = {matrix(A, lda, 0), matrix(B, ldb, 0), matrix(C, ldc, 0)}});
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transa,
                                          cublasOperation_t transb, int m, int n, int k,
                                          const void *alpha, const void *A, cudaDataType Atype,
                                          int lda, long long strideA, const void *B,
                                          cudaDataType Btype, int ldb, long long strideB,
                                          const void *beta, void *C, cudaDataType Ctype, int ldc,
                                          long long strideC, int batchCount,
                                          cublasComputeType_t computeType, cublasGemmAlgo_t algo)
{
    ENTER_BLAS(NEEDS_SOUND_CONTEXT, CUBLAS_STATUS_EXECUTION_FAILED);
    return multiply(
        handle, &(Request){{transa, transb}, alpha, beta, {Atype, Btype, Ctype}, computeType, algo},
        (Product){m, n, k, batchCount,
                  .matrices = {matrix(A, lda, strideA), matrix(B, ldb, strideB),
                               matrix(C, ldc, strideC)}});
}
