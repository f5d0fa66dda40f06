// Graphs and stream capture.
#include "runtime/cuda/driver.h"
#include "tests/gpusim/proofs/harness.h"

#include <string.h>

// The runtime declares these for itself, and the simulator would take some wrong ones.
#define SAME(own, real) _Static_assert((long)(own) == (long)(real), #own)
SAME(NNC_CU_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
SAME(NNC_CU_EVENT_DISABLE_TIMING, CU_EVENT_DISABLE_TIMING);
SAME(NNC_CU_CAPTURE_MODE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED);
SAME(NNC_CU_TENSOR_MAP_UINT16, CU_TENSOR_MAP_DATA_TYPE_UINT16);
SAME(NNC_CU_TENSOR_MAP_NOT_INTERLEAVED, CU_TENSOR_MAP_INTERLEAVE_NONE);
SAME(NNC_CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_SWIZZLE_128B);
SAME(NNC_CU_TENSOR_MAP_L2_PROMOTION_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
SAME(NNC_CU_TENSOR_MAP_FILL_ZEROS, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
SAME(sizeof(nnc_encoded_map), sizeof(CUtensorMap));
SAME(sizeof(nnc_kernel_node), sizeof(CUDA_KERNEL_NODE_PARAMS_v2));

static Images images;

typedef struct {
    CUmodule module;
    CUstream stream, other;
    CUevent event;
    CUdeviceptr data;
} Scene;

static Scene start_scene(void)
{
    Scene scene = {.module = start_with(images.ptx)};
    scene.data = allocate_zeros(4);
    OK(cuStreamCreate(&scene.stream, CU_STREAM_DEFAULT));
    OK(cuStreamCreate(&scene.other, CU_STREAM_NON_BLOCKING));
    OK(cuEventCreate(&scene.event, CU_EVENT_DISABLE_TIMING));
    return scene;
}

static CUresult launch(Scene scene, CUstream stream, const char *kernel, int number)
{
    return cuLaunchKernel(find_kernel(scene.module, kernel), 1, 1, 1, 1, 1, 1, 0, stream,
                          (void *[]){&scene.data, &number}, NULL);
}

static int value_of(Scene scene)
{
    int value;
    download(&value, scene.data, sizeof value);
    return value;
}

static CUgraph capture_two(Scene scene, int amount, int factor)
{
    CUgraph graph;
    OK(cuStreamBeginCapture(scene.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(launch(scene, scene.stream, "add", amount));
    OK(launch(scene, scene.stream, "multiply", factor));
    OK(cuStreamEndCapture(scene.stream, &graph));
    return graph;
}

static CUgraphExec instantiate(CUgraph graph)
{
    CUgraphExec executable;
    OK(cuGraphInstantiate(&executable, graph, 0));
    return executable;
}

START_TEST(captured_work_runs_only_when_the_graph_does)
{
    ask_for_report();
    Scene scene = start_scene();
    CUgraph graph = capture_two(scene, 1, 3);
    CUgraphExec executable = instantiate(graph);
    OK(cuGraphDestroy(graph));
    ck_assert_int_eq(value_of(scene), 0);
    OK(cuGraphLaunch(executable, scene.stream));
    OK(cuGraphLaunch(executable, NULL));
    OK(cuGraphExecDestroy(executable));
    ck_assert_int_eq(value_of(scene), 12);
    EXPECT(cuGraphLaunch(executable, NULL), CUDA_ERROR_INVALID_VALUE);
    const char *report = read_report();
    ck_assert_ptr_nonnull(strstr(report, "\"graph_launches\": 2,"));
    ck_assert_ptr_null(strstr(report, "\"from_graph\": false"));
    ck_assert_ptr_nonnull(strstr(report, "\"streams\": 2, \"events\": 1, \"graphs\": 0,"));
}
END_TEST

START_TEST(updates_affect_only_later_launches)
{
    Scene scene = start_scene();
    CUgraph graph = capture_two(scene, 1, 3);
    CUgraphExec executable = instantiate(graph);
    OK(cuGraphLaunch(executable, scene.stream));

    CUgraphNode nodes[3];
    size_t count = COUNT_OF(nodes);
    CUDA_KERNEL_NODE_PARAMS parameters;
    OK(cuGraphGetNodes(graph, nodes, &count));
    ck_assert_uint_eq(count, 2);
    OK(cuGraphKernelNodeGetParams(nodes[1], &parameters));
    ck_assert_int_eq(*(int *)parameters.kernelParams[1], 3);
    parameters.kernelParams = (void *[]){&scene.data, &(int){10}};
    OK(cuGraphExecKernelNodeSetParams(executable, nodes[1], &parameters));
    OK(cuGraphLaunch(executable, scene.stream));

    CUgraphExecUpdateResultInfo info;
    OK(cuGraphExecUpdate(executable, capture_two(scene, 2, -1), &info));
    OK(cuGraphLaunch(executable, scene.stream));
    ck_assert_int_eq(value_of(scene), -42);

    OK(cuGraphDestroy(graph));
    EXPECT(cuGraphExecKernelNodeSetParams(executable, nodes[1], &parameters),
           CUDA_ERROR_INVALID_VALUE);
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddKernelNode(&nodes[0], graph, NULL, 0, &parameters));
    EXPECT(cuGraphExecUpdate(executable, graph, &info), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    OK(cuGraphLaunch(instantiate(graph), NULL));
    ck_assert_int_eq(value_of(scene), -420);
}
END_TEST

START_TEST(a_missing_dependency_changes_the_order)
{
    Scene scene = start_scene();
    CUgraph graph;
    CUgraphNode nodes[2];
    OK(cuGraphCreate(&graph, 0));
    CUDA_KERNEL_NODE_PARAMS parameters = {find_kernel(scene.module, "add"),
                                          1,
                                          1,
                                          1,
                                          1,
                                          1,
                                          1,
                                          .kernelParams = (void *[]){&scene.data, &(int){3}}};
    OK(cuGraphAddKernelNode(&nodes[0], graph, NULL, 0, &parameters));
    parameters.func = find_kernel(scene.module, "multiply");
    OK(cuGraphAddKernelNode(&nodes[1], graph, nodes, _i, &parameters));
    OK(cuGraphLaunch(instantiate(graph), NULL));
    ck_assert_int_eq(value_of(scene), _i ? 9 : 3);
}
END_TEST

START_TEST(a_forbidden_call_spoils_the_capture)
{
    Scene scene = start_scene();
    CUresult unsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    EXPECT(cuStreamBeginCapture(NULL, CU_STREAM_CAPTURE_MODE_GLOBAL), unsupported);
    OK(cuEventRecord(scene.event, scene.other));
    OK(cuStreamBeginCapture(scene.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    if (_i == 0)
        EXPECT(cuStreamSynchronize(scene.stream), unsupported);
    if (_i == 1)
        EXPECT(cuMemAlloc(&scene.data, 4), unsupported);
    if (_i == 2)
        EXPECT(launch(scene, NULL, "add", 1), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (_i == 3)
        EXPECT(cuStreamWaitEvent(scene.stream, scene.event, 0),
               CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    if (_i == 4)
        EXPECT(cuStreamSynchronize(scene.other), unsupported);
    if (_i == 5)
        EXPECT(cuEventSynchronize(scene.event), unsupported);
    CUstreamCaptureStatus status;
    OK(cuStreamIsCapturing(scene.stream, &status));
    ck_assert_int_eq(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    CUgraph graph;
    EXPECT(cuStreamEndCapture(scene.stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    OK(cuStreamSynchronize(scene.stream));
}
END_TEST

START_TEST(a_relaxed_thread_may_allocate)
{
    Scene scene = start_scene();
    OK(cuStreamBeginCapture(scene.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    ck_assert_int_eq(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    allocate(4);
    CUgraph graph;
    OK(cuStreamEndCapture(scene.stream, &graph));
}
END_TEST

START_TEST(a_forked_stream_must_be_joined)
{
    Scene scene = start_scene();
    OK(cuStreamBeginCapture(scene.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemsetD32Async(scene.data, 4, 1, scene.stream));
    OK(cuEventRecord(scene.event, scene.stream));
    OK(cuStreamWaitEvent(scene.other, scene.event, 0));
    OK(launch(scene, scene.other, "multiply", 5));
    OK(cuEventRecord(scene.event, scene.other));
    CUgraph graph;
    if (_i == 0) {
        EXPECT(cuStreamEndCapture(scene.stream, &graph), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
        return;
    }
    OK(cuStreamWaitEvent(scene.stream, scene.event, 0));
    OK(cuStreamEndCapture(scene.stream, &graph));
    OK(cuGraphLaunch(instantiate(graph), scene.stream));
    ck_assert_int_eq(value_of(scene), 20);
}
END_TEST

START_TEST(a_graph_must_not_outlive_its_memory)
{
    Scene scene = start_scene();
    CUgraphExec executable = instantiate(capture_two(scene, 1, 3));
    OK(cuMemFree(scene.data));
    OK(cuGraphLaunch(executable, scene.stream));
    EXPECT(cuStreamSynchronize(scene.stream), CUDA_ERROR_ILLEGAL_ADDRESS);
}
END_TEST

void add_tests(TCase *tests)
{
    images = compile("small.cu", "compute_80");
    tcase_add_test(tests, captured_work_runs_only_when_the_graph_does);
    tcase_add_test(tests, updates_affect_only_later_launches);
    tcase_add_loop_test(tests, a_missing_dependency_changes_the_order, 0, 2);
    tcase_add_loop_test(tests, a_forbidden_call_spoils_the_capture, 0, 6);
    tcase_add_test(tests, a_relaxed_thread_may_allocate);
    tcase_add_loop_test(tests, a_forked_stream_must_be_joined, 0, 2);
    tcase_add_test(tests, a_graph_must_not_outlive_its_memory);
}
