// Cooperative launches: a barrier of the whole grid works, and each fault in it is caught.
#include "tests/gpusim/proofs/harness.h"
#include "tests/gpusim/proofs/kernels/cooperative.h"

enum { BLOCKS = 5, THREADS = 64, COUNT = BLOCKS * THREADS };

static Images images;

typedef struct {
    CUfunction function;
    CUdeviceptr values, arrivals;
    int flaw;
    void *arguments[3];
} Ring;

static void set_up(Ring *ring, int flaw)
{
    CUfunction function = find_kernel(start_with(images.cubin), "pass_on");
    *ring = (Ring){function,
                   allocate_zeros(sizeof(int[2 * COUNT])),
                   allocate_zeros(sizeof(int)),
                   flaw,
                   {&ring->values, &ring->arrivals, &ring->flaw}};
}

static CUresult launch(Ring *ring, unsigned blocks, unsigned shared_bytes)
{
    CUlaunchAttribute together = {.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    CUlaunchConfig config = {blocks, 1, 1, THREADS, 1, 1, shared_bytes, NULL, &together, 1};
    CUresult result = cuLaunchKernelEx(&config, ring->function, ring->arguments, NULL);
    return result ? result : cuCtxSynchronize();
}

static void launch_in_graph(Ring *ring)
{
    CUDA_KERNEL_NODE_PARAMS parameters = {
        ring->function, BLOCKS, 1, 1, THREADS, 1, 1, .kernelParams = ring->arguments};
    CUgraph graph;
    CUgraphNode node;
    CUgraphExec executable;
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddKernelNode(&node, graph, NULL, 0, &parameters));
    OK(cuGraphKernelNodeSetAttribute(node, CU_KERNEL_NODE_ATTRIBUTE_COOPERATIVE,
                                     &(CUkernelNodeAttrValue){.cooperative = 1}));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphExecKernelNodeSetParams(executable, node, &parameters));
    OK(cuGraphLaunch(executable, NULL));
    OK(cuCtxSynchronize());
}

START_TEST(blocks_pass_values_on)
{
    Ring ring;
    set_up(&ring, SOUND);
    if (_i)
        launch_in_graph(&ring);
    else
        OK(launch(&ring, BLOCKS, 0));
    int values[COUNT];
    download(values, ring.values + STEPS % 2 * sizeof values, sizeof values);
    for (int i = 0; i < COUNT; i++)
        ck_assert_int_eq(values[i], (i + STEPS * THREADS) % COUNT + STEPS);
}
END_TEST

static const char *const complaints[] = {
    [ARRIVES_ALONE] = "global-memory race",
    [LEAVES_ALONE] = "global-memory race",
    [RELAXED] = "which block (1, 0, 0) wrote",
    [NEVER_WAITS] = "which block (1, 0, 0) wrote",
    [EXPECTS_TOO_MANY] = "deadlock: every block that is left waits for another",
    [LATER_IN_PLACE] = "which block (0, 0, 0) read",
};

START_TEST(planted_fault_is_caught)
{
    Ring ring;
    set_up(&ring, _i);
    EXPECT(launch(&ring, BLOCKS, 0), CUDA_ERROR_LAUNCH_FAILED);
    expect_message(complaints[_i]);
}
END_TEST

START_TEST(blocks_must_fit_at_once)
{
    Ring ring;
    set_up(&ring, SOUND);
    EXPECT(launch(&ring, 4 * 132 + 1, 48 << 10), CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
    expect_message("only 528 of its 529 blocks fit at once");
}
END_TEST

void add_tests(TCase *tests)
{
    images = compile("cooperative.cu", "sm_90");
    tcase_add_loop_test(tests, blocks_pass_values_on, 0, 2);
    tcase_add_loop_test(tests, planted_fault_is_caught, SOUND + 1, COUNT_OF(complaints));
    tcase_add_test(tests, blocks_must_fit_at_once);
}
