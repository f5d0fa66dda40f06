// The checks on wgmma, TMA, mbarriers and early launches each catch a planted fault, and pass the
// same kernel without it.
#include "tests/gpusim/proofs/harness.h"
#include "tests/gpusim/proofs/kernels/hopper.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define FAILED CUDA_ERROR_LAUNCH_FAILED

static Images images;

// ---- Products ----

// Small whole numbers, which bf16 holds exactly.
static CUdeviceptr upload_matrix(float *values, size_t count, uint64_t seed)
{
    uint16_t halves[ROWS * DEPTH];
    for (size_t i = 0; i < count; i++) {
        values[i] = (float)(random_bits(&seed) % 200) - 100;
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        halves[i] = bits >> 16;
    }
    return upload(halves, 2 * count);
}

typedef struct {
    CUtensorMapDataType type;
    cuuint32_t rank;
    CUdeviceptr address;
    cuuint64_t sizes[2], stride;
    cuuint32_t box[2], steps[2];
    CUtensorMapSwizzle swizzle;
} Tiling;

static CUresult encode(CUtensorMap *map, Tiling tiling)
{
    void *address = (void *)tiling.address; // NOLINT(performance-no-int-to-ptr)
    return cuTensorMapEncodeTiled(map, tiling.type, tiling.rank, address, tiling.sizes,
                                  &tiling.stride, tiling.box, tiling.steps, 0, tiling.swizzle, 0,
                                  0);
}

static Tiling operand_tiling(CUdeviceptr address, unsigned rows)
{
    return (Tiling){CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
                    2,
                    address,
                    {DEPTH, rows},
                    2 * DEPTH,
                    {STEP, rows},
                    {1, 1},
                    CU_TENSOR_MAP_SWIZZLE_64B};
}

static CUresult run_pipeline(CUmodule module, CUdeviceptr a, CUdeviceptr b, CUdeviceptr c,
                             int fault)
{
    CUtensorMap maps[3];
    OK(encode(&maps[0], operand_tiling(a, ROWS)));
    OK(encode(&maps[1], operand_tiling(b, COLUMNS)));
    OK(encode(&maps[2], (Tiling){CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
                                 2,
                                 c,
                                 {COLUMNS, ROWS},
                                 4 * COLUMNS,
                                 {COLUMNS, ROWS},
                                 {1, 1},
                                 CU_TENSOR_MAP_SWIZZLE_NONE}));
    return RUN(module, "pipeline", 1, 256, &maps[0], &maps[1], &maps[2], &fault);
}

static CUresult multiply(const void *image, bool by_pipeline, int fault)
{
    float a[ROWS * DEPTH], b[COLUMNS * DEPTH], c[ROWS * COLUMNS];
    CUmodule module = start_with(image);
    CUdeviceptr left = upload_matrix(a, COUNT_OF(a), 5), right = upload_matrix(b, COUNT_OF(b), 6);
    CUdeviceptr out = allocate(sizeof c);
    CUresult result = by_pipeline ? run_pipeline(module, left, right, out, fault)
                                  : RUN(module, "product", 1, 128, &left, &right, &out, &fault);
    if (result)
        return result;
    download(c, out, sizeof c);
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        float sum = 0;
        for (int k = 0; k < DEPTH; k++)
            sum += a[i / COLUMNS * DEPTH + k] * b[i % COLUMNS * DEPTH + k];
        ck_assert_float_eq(c[i], sum);
    }
    return CUDA_SUCCESS;
}

START_TEST(products_are_right_and_counted)
{
    ask_for_report();
    OK(multiply(images.cubin, _i, NO_FAULT));
    expect_in_report("\"tensor_multiply_adds\": 163840,");
    expect_in_report(_i ? "\"wgmma\": 40, \"tma\": 11}" : "\"wgmma\": 40, \"tma\": 0}");
    if (!_i)
        return;
    expect_in_report("\"tma_loaded_bytes\": 25600, \"tma_stored_bytes\": 4096,");
    expect_in_report("\"global_loads\": {\"sectors\": 800, \"bytes\": 25600,");
    expect_in_report("\"global_stores\": {\"sectors\": 128, \"bytes\": 4096,");
}
END_TEST

static const struct {
    int fault;
    CUresult error;
    const char *message;
} faults[] = {
    {EARLY_ACCUMULATOR, FAILED, "an accumulator is read before the wgmma"},
    {EARLY_REGISTER_REUSE, FAILED, "an operand's register is overwritten before the wgmma"},
    {EARLY_TILE_REUSE, FAILED, "which a wgmma of warpgroup 0 may still be reading"},
    {NO_COMMIT, FAILED, "which a wgmma of warpgroup 0 may still be reading"},
    {NO_PROXY_FENCE, FAILED, "which thread (0, 0, 0) wrote with no fence.proxy.async"},
    {PROXY_FENCE_TOO_EARLY, FAILED, "which thread (0, 0, 0) wrote with no fence.proxy.async"},
    {PROXY_FENCE_IN_ONE_WARP, FAILED, "which thread (32, 0, 0) wrote with no fence.proxy.async"},
    {NO_PRODUCT_FENCE, FAILED, "wgmma.fence is missing"},
    {NO_BARRIER, FAILED, "shared-memory race: read at offset 0"},
    {ONE_WARP_SKIPS, FAILED, "deadlock"},
    {DESCRIPTORS_DIFFER, FAILED, "the threads differ in a descriptor"},
    {NO_BARRIER_AFTER_INIT, FAILED, "which thread (0, 0, 0) wrote with no barrier between"},
    {TOO_FEW_BYTES, FAILED, "where a copy has not been waited for on the mbarrier"},
    {TOO_MANY_BYTES, FAILED, "whose phase 0 lacks 0 of 1 arrivals and 16 bytes"},
    {COUNT_TOO_SMALL, FAILED, "too many arrivals"},
    {COUNT_TOO_LARGE, FAILED, "whose phase 0 lacks 1 of 5 arrivals and 0 bytes"},
    {PHASE_NEVER_FLIPS, FAILED, "deadlock"},
    {CONSUMER_STARTS_FLIPPED, FAILED, "deadlock"},
    {PRODUCER_STARTS_FLIPPED, FAILED, "whose phase 0 lacks 4 of 4 arrivals"},
    {EARLY_RELEASE, FAILED, "which a wgmma of warpgroup 0 may still be reading"},
    {MISALIGNED_BOX, CUDA_ERROR_MISALIGNED_ADDRESS, "it starts 2 bytes into a row"},
    {MAP_IN_LOCAL_MEMORY, CUDA_ERROR_ILLEGAL_INSTRUCTION, "there is no tensor map"},
    {NO_FENCE_BEFORE_STORE, FAILED, "wrote with no fence.proxy.async"},
    {BARRIER_COUNTS_DIFFER, FAILED, "an earlier warp gave another count"},
    {BARRIER_TOO_SMALL, FAILED, "wrote with no barrier between"},
    {EARLY_RESULT_REUSE, FAILED, "which a bulk store of warp 0 may still be reading"},
    {NO_WAIT_FOR_STORE, FAILED,
     "the block ends, and gives up its shared memory, before this store"},
    {TOO_MANY_REGISTERS, FAILED, "deadlock"},
};

START_TEST(planted_fault_is_caught)
{
    int fault = faults[_i].fault;
    EXPECT(multiply(images.ptx, fault >= NO_BARRIER_AFTER_INIT, fault), faults[_i].error);
    expect_message(faults[_i].message);
}
END_TEST

START_TEST(a_spinning_lane_lets_the_others_run)
{
    CUmodule module = start_with(images.ptx);
    CUdeviceptr out = allocate(sizeof(int));
    OK(RUN(module, "lanes_meet", 1, 32, &out));
    int message;
    download(&message, out, sizeof message);
    ck_assert_int_eq(message, 7);
}
END_TEST

// ---- The driver ----

START_TEST(other_cards_refuse_hopper)
{
    setenv("NNC_GPUSIM_ARCH", _i ? "sm_100" : "sm_89", 1);
    start_driver();
    CUmodule module;
    EXPECT(cuModuleLoadData(&module, images.cubin), CUDA_ERROR_NO_BINARY_FOR_GPU);
    EXPECT(cuModuleLoadData(&module, images.ptx), CUDA_ERROR_INVALID_PTX);
    CUtensorMap map;
    EXPECT(encode(&map, operand_tiling(allocate(16), ROWS)),
           _i ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED);
}
END_TEST

#define EXPECT_REFUSAL(change, message)                         \
    do {                                                        \
        Tiling tiling = good;                                   \
        tiling.change;                                          \
        EXPECT(encode(&map, tiling), CUDA_ERROR_INVALID_VALUE); \
        expect_message(message);                                \
    } while (0)

START_TEST(bad_tensor_maps_are_refused)
{
    start_driver();
    CUtensorMap map;
    Tiling good = operand_tiling(allocate(16), ROWS);
    OK(encode(&map, good));
    EXPECT_REFUSAL(rank = 0, "the rank must be");
    EXPECT_REFUSAL(address += 8, "the tensor's address must be a multiple of 16");
    EXPECT_REFUSAL(sizes[1] = 0, "a size must be from 1 to 2^32");
    EXPECT_REFUSAL(stride += 8, "a stride must be a multiple of 16 bytes");
    EXPECT_REFUSAL(box[1] = 257, "a size of the box must be from 1 to 256");
    EXPECT_REFUSAL(box[0] = 4, "a row of the box must be a multiple of 16 bytes");
    EXPECT_REFUSAL(box[0] = 64, "no longer than the swizzle");
    EXPECT_REFUSAL(steps[1] = 9, "an element stride must be from 1 to 8");
}
END_TEST

// ---- Launches that start early ----

enum { LINKS = 3, WIDTH = 64 };
// Links name their buffers by number. All start as ones.
enum { WEIGHTS, X, Y, Z, W, BUFFERS };

typedef struct {
    int early, in, out, manner;
} Link;

static const struct {
    Link links[LINKS];
    const char *message;
} chains[] = {
    {{{WEIGHTS, X, Y, WAITS}, {WEIGHTS, Y, Z, WAITS_IN_ONE_WARP}, {Y, Z, W, WAITS}}, NULL},
    {{{WEIGHTS, X, Y, WAITS}, {WEIGHTS, Y, Z, WAITS_LATE}, {WEIGHTS, Z, W, WAITS}},
     "read at offset 0 of a global allocation of 256 bytes, which an earlier kernel wrote"},
    {{{WEIGHTS, X, Y, WAITS}, {WEIGHTS, Z, X, NEVER_WAITS}, {WEIGHTS, Z, W, WAITS}},
     "write at offset 0 of a global allocation of 256 bytes, which an earlier kernel read"},
    {{{WEIGHTS, X, Y, WAITS}, {WEIGHTS, Y, Z, SIGNALS_EARLY}, {Y, Z, W, WAITS}},
     "which an earlier kernel wrote, with no griddepcontrol.wait between"},
    {{{WEIGHTS, X, Y, WAITS}, {WEIGHTS, Y, Z, LOADS_READ_ONLY}, {WEIGHTS, Z, W, WAITS}},
     "which an earlier kernel wrote while this one could be running"},
};

typedef enum { IN_ORDER, WAITED_FOR, EARLY, EARLY_IN_GRAPH, ORDER_COUNT } Order;

static void launch_link(CUfunction function, CUstream stream, CUdeviceptr *buffers, Link link,
                        Order order)
{
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
    early.value.programmaticStreamSerializationAllowed = order != IN_ORDER;
    CUlaunchConfig config = {1, 1, 1, WIDTH, 1, 1, 0, stream, &early, 1};
    void *arguments[] = {&buffers[link.early], &buffers[link.in], &buffers[link.out], &link.manner};
    OK(cuLaunchKernelEx(&config, function, arguments, NULL));
    if (order == WAITED_FOR)
        OK(cuStreamSynchronize(stream));
}

// A faulty chain does no harm unless its kernels can overlap.
START_TEST(early_launches)
{
    Order order = _i % ORDER_COUNT;
    const char *message = order >= EARLY ? chains[_i / ORDER_COUNT].message : NULL;
    CUfunction function = find_kernel(start_with(images.ptx), "link");
    float values[WIDTH], expected[BUFFERS];
    CUdeviceptr buffers[BUFFERS];
    for (int i = 0; i < WIDTH; i++)
        values[i] = 1;
    for (int i = 0; i < BUFFERS; i++) {
        buffers[i] = upload(values, sizeof values);
        expected[i] = 1;
    }
    CUstream stream;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    if (order == EARLY_IN_GRAPH)
        OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (int i = 0; i < LINKS; i++) {
        Link link = chains[_i / ORDER_COUNT].links[i];
        launch_link(function, stream, buffers, link, order);
        expected[link.out] = expected[link.early] + expected[link.in];
    }
    if (order == EARLY_IN_GRAPH) {
        CUgraph graph;
        CUgraphExec executable;
        OK(cuStreamEndCapture(stream, &graph));
        OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
        OK(cuGraphLaunch(executable, stream));
    }
    EXPECT(cuStreamSynchronize(stream), message ? FAILED : CUDA_SUCCESS);
    if (message) {
        expect_message(message);
        return;
    }
    download(values, buffers[W], sizeof values);
    ck_assert_float_eq(values[WIDTH - 1], expected[W]);
}
END_TEST

void add_tests(TCase *tests)
{
    images = compile("hopper.cu", "sm_90a");
    tcase_add_loop_test(tests, products_are_right_and_counted, 0, 2);
    tcase_add_loop_test(tests, planted_fault_is_caught, 0, COUNT_OF(faults));
    tcase_add_test(tests, a_spinning_lane_lets_the_others_run);
    tcase_add_loop_test(tests, other_cards_refuse_hopper, 0, 2);
    tcase_add_test(tests, bad_tensor_maps_are_refused);
    tcase_add_loop_test(tests, early_launches, 0, COUNT_OF(chains) * ORDER_COUNT);
}
