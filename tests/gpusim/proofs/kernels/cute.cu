// A 64 by 64 by 64 product from CuTe's and CUTLASS's parts, for those that their whole kernels
// leave out: layouts with no swizzle, bulk copies of plain bytes, and the other ways to arrive and
// wait.
#include <cute/tensor.hpp>

#include <cutlass/arch/barrier.h>

using namespace cute;
using cutlass::arch::ClusterTransactionBarrier;
using cutlass::arch::NamedBarrier;

constexpr int SIDE = 64, COUNT = SIDE * SIDE, CONSUMERS = 128, THREADS = CONSUMERS + 32;

struct Storage {
    alignas(128) half_t staged[2][COUNT], tiles[2][COUNT];
    alignas(128) float result[COUNT];
    ClusterTransactionBarrier full;
};

// The last warp fetches A by a bulk copy and B by cp.async, and later stores the result.
__device__ void produce(Storage &storage, const half_t *a, const half_t *b, float *c)
{
    uint64_t *full = (uint64_t *)&storage.full;
    if (elect_one_sync()) {
        storage.full.expect_transaction(sizeof storage.staged[0]);
        SM90_BULK_COPY_G2S::copy(a, full, storage.staged[0], sizeof storage.staged[0]);
    }
    __syncwarp();
    for (int i = threadIdx.x % 32; i < COUNT / 8; i += 32)
        SM80_CP_ASYNC_CACHEGLOBAL<uint128_t>::copy(((const uint128_t *)b)[i],
                                                   ((uint128_t *)storage.staged[1])[i]);
    cutlass::arch::cpasync_barrier_arrive_noinc(full);
    NamedBarrier::sync(THREADS, 1);
    if (elect_one_sync()) {
        SM90_BULK_COPY_S2G::copy(storage.result, c, sizeof storage.result);
        tma_store_arrive();
        tma_store_wait<0>();
    }
}

template <GMMA::Major MAJOR, typename Atom> __device__ void consume(Storage &storage)
{
    auto layout = tile_to_shape(Atom{}, Shape<Int<SIDE>, Int<SIDE>>{});
    Tensor left = make_tensor(make_smem_ptr(storage.tiles[0]), layout);
    Tensor right = make_tensor(make_smem_ptr(storage.tiles[1]), layout);
    while (!storage.full.test_wait(0))
        continue;
    for (int i = threadIdx.x; i < COUNT; i += CONSUMERS) {
        left(i / SIDE, i % SIDE) = storage.staged[0][i];
        right(i % SIDE, i / SIDE) = storage.staged[1][i];
    }
    cutlass::arch::fence_view_async_shared();
    NamedBarrier::sync(CONSUMERS, 0);

    auto product = make_tiled_mma(SM90_64x64x16_F32F16F16_SS<MAJOR, MAJOR>{});
    auto own = product.get_slice(threadIdx.x);
    Tensor result = own.partition_C(make_tensor(
        make_smem_ptr(storage.result), make_layout(Shape<Int<SIDE>, Int<SIDE>>{}, LayoutRight{})));
    Tensor sums = own.make_fragment_C(result);
    clear(sums);
    warpgroup_fence_operand(sums);
    warpgroup_arrive();
    gemm(product, own.partition_fragment_A(left), own.partition_fragment_B(right), sums);
    warpgroup_commit_batch();
    warpgroup_wait<0>();
    warpgroup_fence_operand(sums);
    copy(sums, result);
    tma_store_fence();
    NamedBarrier::arrive(THREADS, 1);
}

#define PRODUCT(name, major, Atom)                                              \
    extern "C" __global__ void name(const half_t *a, const half_t *b, float *c) \
    {                                                                           \
        extern __shared__ Storage storage[];                                    \
        if (threadIdx.x == 0)                                                   \
            storage->full.init(32);                                             \
        __syncthreads();                                                        \
        if (threadIdx.x < CONSUMERS)                                            \
            consume<major, Atom<half_t>>(*storage);                             \
        else                                                                    \
            produce(*storage, a, b, c);                                         \
    }

PRODUCT(along_depth, GMMA::Major::K, GMMA::Layout_K_INTER_Atom)
PRODUCT(transposed, GMMA::Major::MN, GMMA::Layout_MN_INTER_Atom)

// Bytes that are signed on one side only, which Triton does not multiply.
template <typename Atom, typename Left, typename Right>
__device__ void multiply_bytes(const Left *a, const Right *b, int *c)
{
    __shared__ alignas(1024) uint8_t tiles[2][COUNT];
    auto square = Shape<Int<SIDE>, Int<SIDE>>{};
    Tensor left = make_tensor(make_smem_ptr<Left>(tiles[0]),
                              tile_to_shape(GMMA::Layout_K_SW64_Atom<Left>{}, square));
    Tensor right = make_tensor(make_smem_ptr<Right>(tiles[1]),
                               tile_to_shape(GMMA::Layout_K_SW64_Atom<Right>{}, square));
    for (int i = threadIdx.x; i < COUNT; i += CONSUMERS) {
        left(i / SIDE, i % SIDE) = a[i];
        right(i % SIDE, i / SIDE) = b[i];
    }
    cutlass::arch::fence_view_async_shared();
    __syncthreads();

    auto product = make_tiled_mma(Atom{});
    auto own = product.get_slice(threadIdx.x);
    Tensor result = own.partition_C(make_tensor(make_gmem_ptr(c), square, LayoutRight{}));
    Tensor sums = own.make_fragment_C(result);
    clear(sums);
    warpgroup_fence_operand(sums);
    warpgroup_arrive();
    gemm(product, own.partition_fragment_A(left), own.partition_fragment_B(right), sums);
    warpgroup_commit_batch();
    warpgroup_wait<0>();
    warpgroup_fence_operand(sums);
    copy(sums, result);
}

extern "C" __global__ void u8_s8(const uint8_t *a, const int8_t *b, int *c)
{
    multiply_bytes<SM90_64x64x32_S32U8S8_SS_TN>(a, b, c);
}

extern "C" __global__ void s8_u8(const int8_t *a, const uint8_t *b, int *c)
{
    multiply_bytes<SM90_64x64x32_S32S8U8_SS_TN>(a, b, c);
}
