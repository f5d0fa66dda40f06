// CUTLASS's kernels for sm_90a, in which one warpgroup copies by TMA and others multiply. Each has
// a host function that lets CUTLASS fill in its parameters and choose its launch.
// The headers below need these two first.
#include <cute/tensor.hpp>
#include <cutlass/kernel_hardware_info.hpp>

#include <cutlass/conv/collective/collective_builder.hpp>
#include <cutlass/conv/kernel/conv_universal.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using namespace cute;
namespace conv = cutlass::conv;
namespace epilogue = cutlass::epilogue;
namespace gemm = cutlass::gemm;
using cutlass::arch::OpClassTensorOp;
using cutlass::arch::Sm90;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;
using Images = cutlass::layout::TensorNHWC;
using NoCluster = Shape<_1, _1, _1>;

template <typename Tile, typename Layout, typename Schedule>
using Epilogue = typename epilogue::collective::CollectiveBuilder<
    Sm90, OpClassTensorOp, Tile, NoCluster, epilogue::collective::EpilogueTileAuto, float, float,
    void, Layout, 4, float, Layout, 4, Schedule>::CollectiveOp;

template <typename Element, typename LayoutA, typename LayoutB, typename Tile, typename Schedule,
          typename EpilogueSchedule>
using Gemm = gemm::kernel::GemmUniversal<
    Shape<int, int, int, int>,
    typename gemm::collective::CollectiveBuilder<
        Sm90, OpClassTensorOp, Element, LayoutA, 8, Element, LayoutB, 8, float, Tile, NoCluster,
        gemm::collective::StageCount<3>, Schedule>::CollectiveOp,
    Epilogue<Tile, Rows, EpilogueSchedule>>;

using Cooperative =
    Gemm<cutlass::bfloat16_t, Rows, Rows, Shape<_128, _64, _64>,
         gemm::KernelTmaWarpSpecializedCooperative, epilogue::TmaWarpSpecializedCooperative>;
using Pingpong = Gemm<cutlass::half_t, Columns, Columns, Shape<_64, _32, _32>,
                      gemm::KernelTmaWarpSpecializedPingpong, epilogue::TmaWarpSpecialized>;
using AsyncCopies = Gemm<cutlass::half_t, Rows, Columns, Shape<_64, _32, _64>,
                         gemm::KernelCpAsyncWarpSpecialized, epilogue::NoSmemWarpSpecialized>;

using ConvolutionTile = Shape<_64, _32, Shape<_32>>;
using ConvolutionLoop = conv::collective::CollectiveBuilder<
    Sm90, OpClassTensorOp, conv::Operator::kFprop, cutlass::half_t, Images, 8, cutlass::half_t,
    Images, 8, float, ConvolutionTile, NoCluster, conv::collective::StageCount<3>,
    conv::collective::KernelScheduleAuto>::CollectiveOp;
using ConvolutionShape = conv::ConvProblemShape<conv::Operator::kFprop, 2>;
using Convolution =
    conv::kernel::ConvUniversal<ConvolutionShape, ConvolutionLoop,
                                Epilogue<ConvolutionTile, Images, epilogue::TmaWarpSpecialized>>;

struct Launch {
    alignas(128) char parameters[4096];
    dim3 grid, block;
    unsigned shared_bytes;
};

template <typename Kernel> void describe(typename Kernel::Arguments arguments, Launch *launch)
{
    // With so few processors, a block of a persistent kernel takes several tiles.
    arguments.hw_info.sm_count = 2;
    auto *parameters = new (launch->parameters)
        typename Kernel::Params(Kernel::to_underlying_arguments(arguments, nullptr));
    launch->grid = Kernel::get_grid_shape(*parameters);
    launch->block = Kernel::get_block_shape();
    launch->shared_bytes = Kernel::SharedStorageSize;
}

template <typename Stride> Stride packed(int rows, int columns)
{
    Stride stride{};
    if constexpr (is_static_v<decltype(get<0>(stride))>)
        get<1>(stride) = rows;
    else
        get<0>(stride) = columns;
    return stride;
}

// `sizes` are m, n and k.
template <typename Kernel> void describe_product(void **tensors, const int *sizes, Launch *launch)
{
    int m = sizes[0], n = sizes[1], k = sizes[2];
    typename Kernel::Arguments arguments{gemm::GemmUniversalMode::kGemm, {m, n, k, 1}};
    arguments.mainloop = {
        (typename Kernel::ElementA *)tensors[0], packed<typename Kernel::StrideA>(m, k),
        (typename Kernel::ElementB *)tensors[1], packed<typename Kernel::StrideB>(n, k)};
    arguments.epilogue.ptr_D = (float *)tensors[2];
    arguments.epilogue.dD = packed<typename Kernel::StrideD>(m, n);
    describe<Kernel>(arguments, launch);
}

// `sizes` are those of the images and of the filters, then two each for the padding before, the
// padding after, the strides and the dilations.
template <typename Kernel>
void describe_convolution(void **tensors, const int *sizes, Launch *launch)
{
    const int *images = sizes, *filters = sizes + 4, *pairs = sizes + 8;
    ConvolutionShape shape(conv::Mode::kCrossCorrelation,
                           {images[0], images[1], images[2], images[3]},
                           {filters[0], filters[1], filters[2], filters[3]}, {pairs[0], pairs[1]},
                           {pairs[2], pairs[3]}, {pairs[4], pairs[5]}, {pairs[6], pairs[7]}, 1);
    typename Kernel::Arguments arguments{
        shape, {(cutlass::half_t *)tensors[0], (cutlass::half_t *)tensors[1]}, {}};
    arguments.epilogue.ptr_D = (float *)tensors[2];
    get<0>(arguments.epilogue.dD) = {shape.stride_C[2], shape.stride_C[1], shape.stride_C[0]};
    describe<Kernel>(arguments, launch);
}

#define KERNEL(name, Kernel, describe)                                                \
    extern "C" __global__ __launch_bounds__(Kernel::MaxThreadsPerBlock, 1) void name( \
        const __grid_constant__ Kernel::Params parameters)                            \
    {                                                                                 \
        extern __shared__ char storage[];                                             \
        Kernel()(parameters, storage);                                                \
    }                                                                                 \
    extern "C" void describe_##name(void **tensors, const int *sizes, Launch *launch) \
    {                                                                                 \
        describe<Kernel>(tensors, sizes, launch);                                     \
    }

KERNEL(cooperative, Cooperative, describe_product)
KERNEL(pingpong, Pingpong, describe_product)
KERNEL(async_copies, AsyncCopies, describe_product)
KERNEL(convolution, Convolution, describe_convolution)
