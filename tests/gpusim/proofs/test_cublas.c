// The stand-in for cuBLAS.
#include "tests/gpusim/proofs/harness.h"

#include <cublas_v2.h>
#include <math.h>

static Images images;

// Column-major, with a gap after each column of a: (1 2 3; 4 5 6) × (1 0; 0 1; 1 1) = (4 5; 10 11).
static const float a[] = {1, 4, NAN, 2, 5, NAN, 3, 6, NAN}, b[] = {1, 0, 1, 0, 1, 1};
static const float expected[] = {4, 10, 5, 11};

typedef struct {
    cublasHandle_t handle;
    CUstream stream;
    cublasOperation_t operation;
    int m, leading[3];
    float beta;
    CUdeviceptr data[3];
    cudaDataType type;
    cublasComputeType_t compute;
} Scene;

static void *pointer(CUdeviceptr address)
{
    return (void *)address; // NOLINT(performance-no-int-to-ptr)
}

static Scene start_scene(void)
{
    start_with(images.ptx);
    Scene scene = {.m = 2,
                   .leading = {3, 3, 2},
                   .data = {allocate(sizeof a), allocate(sizeof b), allocate(sizeof expected)},
                   .type = CUDA_R_32F,
                   .compute = CUBLAS_COMPUTE_32F};
    OK(cuMemcpyHtoD(scene.data[0], a, sizeof a));
    OK(cuMemcpyHtoD(scene.data[1], b, sizeof b));
    OK(cuCtxSynchronize());
    OK(cuStreamCreate(&scene.stream, CU_STREAM_NON_BLOCKING));
    ck_assert(!cublasCreate(&scene.handle));
    return scene;
}

static cublasStatus_t multiply(Scene scene)
{
    return cublasGemmEx(scene.handle, scene.operation, CUBLAS_OP_N, scene.m, 2, 3, &(float){1},
                        pointer(scene.data[0]), scene.type, scene.leading[0],
                        pointer(scene.data[1]), CUDA_R_32F, scene.leading[1], &scene.beta,
                        pointer(scene.data[2]), CUDA_R_32F, scene.leading[2], scene.compute,
                        CUBLAS_GEMM_DEFAULT);
}

static void assert_result(Scene scene, const float *wanted)
{
    float c[4];
    OK(cuMemcpyDtoH(c, scene.data[2], sizeof c));
    ck_assert_mem_eq(c, wanted, sizeof c);
}

START_TEST(matrices_are_column_major)
{
    Scene scene = start_scene();
    ck_assert(!multiply(scene));
    assert_result(scene, expected);

    // The transpose of b, times b, added to that.
    scene.data[0] = scene.data[1];
    scene.operation = CUBLAS_OP_T;
    scene.beta = 1;
    ck_assert(!multiply(scene));
    assert_result(scene, (float[]){6, 11, 6, 13});
}
END_TEST

START_TEST(bad_arguments_get_their_documented_status)
{
    Scene scene = start_scene();
    if (_i < 3)
        scene.leading[_i] = _i == 1 ? 2 : 1;
    if (_i == 3)
        scene.m = -1;
    if (_i == 4)
        scene.operation = CUBLAS_OP_CONJG;
    if (_i == 5)
        scene.operation = CUBLAS_OP_T, scene.leading[0] = 2;
    if (_i == 6)
        scene.type = CUDA_R_64F;
    if (_i == 7)
        scene.compute = CUBLAS_COMPUTE_64F;
    if (_i == 8)
        ck_assert(!cublasDestroy(scene.handle));
    ck_assert_int_eq(multiply(scene), _i < 6   ? CUBLAS_STATUS_INVALID_VALUE
                                      : _i < 8 ? CUBLAS_STATUS_NOT_SUPPORTED
                                               : CUBLAS_STATUS_NOT_INITIALIZED);
}
END_TEST

START_TEST(bad_memory_is_a_fault_when_the_product_runs)
{
    Scene scene = start_scene();
    if (_i == 0)
        scene.leading[2] = 3;
    else
        scene.beta = 1;
    ck_assert(!multiply(scene));
    EXPECT(cuCtxSynchronize(), _i ? CUDA_ERROR_LAUNCH_FAILED : CUDA_ERROR_ILLEGAL_ADDRESS);
}
END_TEST

START_TEST(a_product_waits_in_its_stream_or_its_graph)
{
    Scene scene = start_scene();
    OK(cuMemsetD8(scene.data[2], 0, sizeof expected));
    char *workspace = pointer(allocate(512));
    ck_assert_int_eq(cublasSetWorkspace(scene.handle, workspace + 16, 256),
                     CUBLAS_STATUS_INVALID_VALUE);
    ck_assert(!cublasSetWorkspace(scene.handle, workspace, 512));
    ck_assert(!cublasSetStream(scene.handle, scene.stream));
    CUgraph graph;
    CUgraphExec executable;
    if (_i) {
        OK(cuStreamBeginCapture(scene.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        ck_assert_int_eq(multiply(scene), CUBLAS_STATUS_NOT_SUPPORTED); // the workspace is gone
        ck_assert(!cublasSetWorkspace(scene.handle, workspace, 512));
    }
    ck_assert(!multiply(scene));
    if (_i) {
        OK(cuStreamEndCapture(scene.stream, &graph));
        OK(cuStreamSynchronize(scene.stream));
        OK(cuGraphInstantiate(&executable, graph, 0));
    }
    assert_result(scene, (float[4]){0});
    if (_i)
        OK(cuGraphLaunch(executable, scene.stream));
    OK(cuStreamSynchronize(scene.stream));
    assert_result(scene, expected);
}
END_TEST

// Doubles the first element of the product, with or without a wait for it.
START_TEST(an_early_kernel_must_wait_for_a_product)
{
    Scene scene = start_scene();
    Arena *arena = arena_create();
    CUmodule module;
    OK(cuModuleLoadData(
        &module,
        arena_format(
            arena,
            ".version 8.0\n.target sm_90\n.address_size 64\n.entry twice(.param .u64 c)\n{\n"
            ".reg .b64 at;\n.reg .f32 x;\nld.param.u64 at, [c];\n%s\nld.global.f32 x, [at];\n"
            "add.f32 x, x, x;\nst.global.f32 [at], x;\n}\n",
            _i ? "griddepcontrol.wait;" : "")));
    arena_destroy(arena);
    ck_assert(!cublasSetStream(scene.handle, scene.stream));
    ck_assert(!multiply(scene));
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
    early.value.programmaticStreamSerializationAllowed = 1;
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, scene.stream, &early, 1};
    OK(cuLaunchKernelEx(&config, find_kernel(module, "twice"), (void *[]){&scene.data[2]}, NULL));
    EXPECT(cuStreamSynchronize(scene.stream), _i ? CUDA_SUCCESS : CUDA_ERROR_LAUNCH_FAILED);
    if (!_i) {
        expect_message("which an earlier kernel wrote");
        return;
    }
    float first;
    download(&first, scene.data[2], sizeof first);
    ck_assert_float_eq(first, 2 * expected[0]);
}
END_TEST

void add_tests(TCase *tests)
{
    images = compile("small.cu", "compute_80");
    tcase_add_test(tests, matrices_are_column_major);
    tcase_add_loop_test(tests, bad_arguments_get_their_documented_status, 0, 9);
    tcase_add_loop_test(tests, bad_memory_is_a_fault_when_the_product_runs, 0, 2);
    tcase_add_loop_test(tests, a_product_waits_in_its_stream_or_its_graph, 0, 2);
    tcase_add_loop_test(tests, an_early_kernel_must_wait_for_a_product, 0, 2);
}
