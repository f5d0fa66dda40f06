// CUTLASS's multistage GEMMs for sm_80: C = A·B, with all three in row-major order, except that
// bytes of B lie by columns.
#include <cutlass/gemm/device/gemm.h>

using cutlass::gemm::GemmShape;
using Rows = cutlass::layout::RowMajor;

template <int DEPTH, typename Left, typename Right, typename Sum>
__device__ void multiply(Left *a, Right *b, Sum *c, int m, int n, int k)
{
    constexpr bool BYTES = sizeof(Right) == 1;
    using Order = std::conditional_t<BYTES, cutlass::layout::ColumnMajor, Rows>;
    using Swizzle = cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>;
    using Kernel = typename cutlass::gemm::device::Gemm<
        Left, Rows, Right, Order, Sum, Rows, Sum, cutlass::arch::OpClassTensorOp,
        cutlass::arch::Sm80, GemmShape<64, 64, 2 * DEPTH>, GemmShape<32, 32, 2 * DEPTH>,
        GemmShape<16, 8, DEPTH>, cutlass::epilogue::thread::LinearCombination<Sum, 4, Sum, Sum>,
        Swizzle, 3>::GemmKernel;
    __shared__ typename Kernel::SharedStorage storage;
    typename Kernel::Params parameters({m, n, k}, {int(gridDim.x), int(gridDim.y), 1}, {a, k},
                                       {b, BYTES ? k : n}, {c, n}, {c, n}, {1, 0});
    Kernel()(parameters, storage);
}

#define GEMM(name, Left, Right, Sum, depth)                                         \
    extern "C" __global__ void name(Left *a, Right *b, Sum *c, int m, int n, int k) \
    {                                                                               \
        multiply<depth>(a, b, c, m, n, k);                                          \
    }

GEMM(f16, cutlass::half_t, cutlass::half_t, float, 16)
GEMM(bf16, cutlass::bfloat16_t, cutlass::bfloat16_t, float, 16)
GEMM(tf32, float, float, float, 8)
GEMM(u8_s8, uint8_t, int8_t, int, 32)
GEMM(s8_u8, int8_t, uint8_t, int, 32)
