// Small kernels for sm_90a, each right when `fault` is 0. They prove the checks; what the
// instructions mean is proved on Triton's and CUTLASS's kernels.
#include "hopper.h"

#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")

typedef unsigned long long Descriptor;
struct alignas(64) Map {
    char opaque[128];
};

// Rows of 64 bytes, with the swizzle of that size.
struct alignas(512) Stage {
    uint4 left[ROWS * 4], right[COLUMNS * 4];
};

__device__ unsigned address_of(const void *pointer)
{
    return __cvta_generic_to_shared(pointer);
}

__device__ Descriptor describe(const uint4 *chunk)
{
    return address_of(chunk) / 16 | 32ull << 32 | 2ull << 62;
}

#define WGMMA(left, transposes, sums, ...)                                                    \
    asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.bf16.bf16 "                      \
                 "{%0, %1, %2, %3, %4, %5, %6, %7}, " left ", %8, 1, 1, 1, " transposes ";"   \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]), "+f"(sums[4]), \
                   "+f"(sums[5]), "+f"(sums[6]), "+f"(sums[7])                                \
                 : __VA_ARGS__                                                                \
                 : "memory")

__device__ void store_sums(float *c, float *sums)
{
    int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        asm volatile("" : "+f"(sums[i])::"memory");
        c[(row + i / 2 % 2 * 8) * COLUMNS + i / 4 * 8 + column + i % 2] = sums[i];
    }
}

// One warpgroup, with A from registers and B through ordinary stores.
extern "C" __global__ void product(const unsigned *a, const uint4 *b, float *c, int fault)
{
    __shared__ __align__(512) uint4 right[COLUMNS * 4];
    int t = threadIdx.x, row = t / 32 * 16 + t % 32 / 4;
    float sums[8] = {};
#pragma unroll 1
    for (int half = 0; half < 2 * STEPS; half++) {
        if (fault == PROXY_FENCE_TOO_EARLY)
            PTX("fence.proxy.async.shared::cta;");
        if (t < COLUMNS * 4)
            right[t ^ t / 8 % 4] = b[t / 4 * DEPTH / 8 + half / 2 * 4 + t % 4];
        if (fault == EARLY_TILE_REUSE)
            PTX("wgmma.wait_group.sync.aligned 0;");
        if (fault == PROXY_FENCE_IN_ONE_WARP
                ? t < 32
                : fault != NO_PROXY_FENCE && fault != PROXY_FENCE_TOO_EARLY)
            PTX("fence.proxy.async.shared::cta;");
        if (fault != NO_BARRIER)
            __syncthreads();
        unsigned x[4];
        for (int i = 0; i < 4; i++)
            x[i] = a[(row + i % 2 * 8) * DEPTH / 2 + half * 8 + i / 2 * 4 + t % 4];
        if (fault == ONE_WARP_SKIPS && t >= 96)
            return;
        int chunk = fault == DESCRIPTORS_DIFFER ? t / 64 * 2 : half % 2 * 2;
        if (fault != NO_PRODUCT_FENCE)
            PTX("wgmma.fence.sync.aligned;");
        WGMMA("{%9, %10, %11, %12}", "0", sums, "l"(describe(right + chunk)), "r"(x[0]), "r"(x[1]),
              "r"(x[2]), "r"(x[3]));
        if (fault != NO_COMMIT)
            PTX("wgmma.commit_group.sync.aligned;");
        if (fault == EARLY_ACCUMULATOR)
            break;
        if (fault == EARLY_REGISTER_REUSE)
            asm volatile("add.u32 %0, %0, 1;" ::"r"(x[0]));
        if (fault != EARLY_TILE_REUSE)
            PTX("wgmma.wait_group.sync.aligned 0;");
        __syncthreads();
    }
    store_sums(c, sums);
}

struct Pipeline {
    Stage stages[STAGES];
    float result[ROWS * COLUMNS];
    unsigned long long full[STAGES], empty[STAGES];
};

__device__ void wait(unsigned long long *barrier, int parity)
{
    PTX("{ .reg .pred over; again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;"
        "@!over bra again; }",
        "r"(address_of(barrier)), "r"(parity));
}

__device__ void load(void *to, const Map *map, int column, unsigned long long *barrier)
{
    PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%2, 0}], [%3];",
        "r"(address_of(to)), "l"(map), "r"(column), "r"(address_of(barrier)));
}

__device__ void produce(Pipeline &pipeline, const Map *a, const Map *b, int fault)
{
    int bytes = sizeof(Stage) + (fault == TOO_MANY_BYTES) * 16 -
                (fault == TOO_FEW_BYTES) * sizeof(Stage::right);
    for (int step = 0; step < STEPS; step++) {
        int stage = step % STAGES;
        wait(&pipeline.empty[stage], step / STAGES % 2 ^ fault != PRODUCER_STARTS_FLIPPED);
        PTX("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;",
            "r"(address_of(&pipeline.full[stage])), "r"(bytes));
        load(pipeline.stages[stage].left, a, step * STEP + (fault == MISALIGNED_BOX),
             &pipeline.full[stage]);
        load(pipeline.stages[stage].right, b, step * STEP, &pipeline.full[stage]);
    }
}

__device__ void consume(Pipeline &pipeline, float *sums, int fault)
{
#pragma unroll 1
    for (int step = 0; step < STEPS; step++) {
        int stage = step % STAGES;
        int parity = step / STAGES % 2 ^ fault == CONSUMER_STARTS_FLIPPED;
        wait(&pipeline.full[stage], fault == PHASE_NEVER_FLIPS ? 0 : parity);
        PTX("wgmma.fence.sync.aligned;");
        for (int chunk = 0; chunk < 4; chunk += 2)
            WGMMA("%9", "0, 0", sums, "l"(describe(pipeline.stages[stage].right + chunk)),
                  "l"(describe(pipeline.stages[stage].left + chunk)));
        PTX("wgmma.commit_group.sync.aligned;");
        if (fault != EARLY_RELEASE)
            PTX("wgmma.wait_group.sync.aligned 0;");
        if (threadIdx.x % 32 == 0)
            PTX("mbarrier.arrive.shared::cta.b64 _, [%0];",
                "r"(address_of(&pipeline.empty[stage])));
    }
    PTX("wgmma.wait_group.sync.aligned 0;");
}

__device__ void finish(Pipeline &pipeline, float *sums, const Map *c, int fault)
{
    store_sums(pipeline.result, sums);
    if (fault != NO_FENCE_BEFORE_STORE)
        PTX("fence.proxy.async.shared::cta;");
    bool is_short =
        fault == BARRIER_TOO_SMALL || (fault == BARRIER_COUNTS_DIFFER && threadIdx.x >= 96);
    PTX("bar.sync 1, %0;", "r"(is_short ? 64 : 128));
    if (threadIdx.x)
        return;
    PTX("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, 0}], [%1];", "l"(c),
        "r"(address_of(pipeline.result)));
    PTX("cp.async.bulk.commit_group;");
    if (fault == EARLY_RESULT_REUSE)
        pipeline.result[0] = 0;
    if (fault != NO_WAIT_FOR_STORE)
        PTX("cp.async.bulk.wait_group.read 0;");
}

// The first warpgroup multiplies, and one thread of the second feeds it by TMA.
extern "C" __global__ __launch_bounds__(256, 2) void pipeline(const __grid_constant__ Map a,
                                                              const __grid_constant__ Map b,
                                                              const __grid_constant__ Map c,
                                                              int fault)
{
    __shared__ Pipeline pipeline;
    for (int stage = 0; stage < STAGES && threadIdx.x == 0; stage++) {
        PTX("mbarrier.init.shared::cta.b64 [%0], 1;", "r"(address_of(&pipeline.full[stage])));
        PTX("mbarrier.init.shared::cta.b64 [%0], %1;", "r"(address_of(&pipeline.empty[stage])),
            "r"(4 + (fault == COUNT_TOO_LARGE) - 3 * (fault == COUNT_TOO_SMALL)));
    }
    if (fault != NO_BARRIER_AFTER_INIT)
        __syncthreads();
    if (threadIdx.x >= 128) {
        if (fault != TOO_MANY_REGISTERS)
            PTX("setmaxnreg.dec.sync.aligned.u32 56;");
        Map copy = a;
        if (threadIdx.x == 128)
            produce(pipeline, fault == MAP_IN_LOCAL_MEMORY ? &copy : &a, &b, fault);
    } else {
        PTX("setmaxnreg.inc.sync.aligned.u32 200;");
        float sums[8] = {};
        consume(pipeline, sums, fault);
        finish(pipeline, sums, &c, fault);
    }
}

// One lane spins on what another lane of its warp will do only later.
extern "C" __global__ void lanes_meet(int *out)
{
    __shared__ unsigned long long barrier;
    __shared__ int message;
    if (threadIdx.x == 0)
        PTX("mbarrier.init.shared::cta.b64 [%0], 1;", "r"(address_of(&barrier)));
    __syncwarp();
    if (threadIdx.x == 0) {
        wait(&barrier, 0);
        *out = message;
    }
    if (threadIdx.x == 1) {
        message = 7;
        PTX("mbarrier.arrive.shared::cta.b64 _, [%0];", "r"(address_of(&barrier)));
    }
}

// out = in + early, of which the second is read before any wait.
extern "C" __global__ void link(const float *early, const float *in, float *out, int manner)
{
    int t = threadIdx.x;
    float first, second;
    asm volatile("ld.global.f32 %0, [%1];" : "=f"(first) : "l"(early + t) : "memory");
    if (manner == SIGNALS_EARLY)
        PTX("griddepcontrol.launch_dependents;");
    if (manner == WAITS_IN_ONE_WARP ? t >= 32 : manner != WAITS_LATE && manner != NEVER_WAITS)
        PTX("griddepcontrol.wait;");
    __syncthreads();
    PTX("griddepcontrol.launch_dependents;");
    if (manner == LOADS_READ_ONLY)
        asm volatile("ld.global.nc.f32 %0, [%1];" : "=f"(second) : "l"(in + t) : "memory");
    else
        asm volatile("ld.global.f32 %0, [%1];" : "=f"(second) : "l"(in + t) : "memory");
    if (manner == WAITS_LATE)
        PTX("griddepcontrol.wait;");
    out[t] = first + second;
}
