// A direct GEMM's product by wgmma, which only sm_90a has. Each group of four warps multiplies half
// of the tile straight from shared memory, and does not wait for it.

#define REGISTERS_32 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15" \
    ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define REGISTERS_64 REGISTERS_32 \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define REGISTERS_128 REGISTERS_64 \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
    ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95" \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
    ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define SUMS_4(j) "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
#define SUMS_16(j) SUMS_4(j), SUMS_4(j + 1), SUMS_4(j + 2), SUMS_4(j + 3)
#define SUMS_32(j) SUMS_16(j), SUMS_16(j + 4)
#define SUMS_64(j) SUMS_32(j), SUMS_32(j + 8)
#define SUMS_128(j) SUMS_64(j), SUMS_64(j + 16)

// Starts to add 64 rows by `columns` by 16 of depth. A thread's sums lie as those of mma.sync do,
// and each warp has 16 of the rows. An operand is TURNED if its lines lie across the depth.
#define DEFINE_WGMMA(Format, type, columns, count, operands)                                       \
    template <int LEFT_TURNED, int RIGHT_TURNED>                                                   \
    DEVICE void wgmma(Format, float(&sums)[columns / 8][4], int64_t left, int64_t right)           \
    {                                                                                              \
        asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type         \
                     " {" REGISTERS_##count "}, " operands ";"                                     \
                     : SUMS_##count(0)                                                             \
                     : "l"(left), "l"(right), "n"(LEFT_TURNED), "n"(RIGHT_TURNED));                \
    }
#define DEFINE_WGMMAS(Format, type)                                       \
    DEFINE_WGMMA(Format, type, 64, 32, "%32, %33, 1, 1, 1, %34, %35")     \
    DEFINE_WGMMA(Format, type, 128, 64, "%64, %65, 1, 1, 1, %66, %67")    \
    DEFINE_WGMMA(Format, type, 256, 128, "%128, %129, 1, 1, 1, %130, %131")

DEFINE_WGMMAS(Bf16, "bf16")
DEFINE_WGMMAS(F16, "f16")

// How wgmma finds a part of the tile at that address. It counts in 16 bytes: the start, from one
// panel to the next, and from eight lines to the next eight. The top bits name the swizzle.
template <class Tile> DEVICE int64_t describe(unsigned tile, int position, int depth)
{
    constexpr unsigned PANEL = Tile::ALONG_DEPTH ? 1 : 128 * Tile::DEPTH / 16;
    constexpr int64_t SWIZZLED_LINES = (int64_t)1 << 62 | (int64_t)(1024 / 16) << 32;
    return SWIZZLED_LINES | (tile / 16 % (1 << 14) + (PANEL << 16) + Tile::place(position, depth) / 16);
}

template <class Left, class Right, int BUFFERS, int WIDTH, int HEIGHT, int BREADTH>
struct WarpgroupGemm : Sums<typename Left::Format, HEIGHT / 64, 64, BREADTH / 8, WIDTH> {
    typedef typename Left::Format Format;
    static constexpr int TALL = HEIGHT / 64, BYTES = Left::BYTES + Right::BYTES;
    static constexpr bool SIDE_BY_SIDE = HEIGHT == Left::SIZE;

    unsigned left_share, right_share; // the group's, in bytes from a buffer's start

    DEVICE WarpgroupGemm()
        : WarpgroupGemm::Sums(threadIdx.x / 32 % 4 * 16 + (SIDE_BY_SIDE ? 0 : threadIdx.x / 128 * HEIGHT),
                              SIDE_BY_SIDE ? threadIdx.x / 128 * BREADTH : 0)
    {
        // The shuffle tells the assembler that the whole warp agrees.
        const unsigned group = __shfl_sync(~0u, threadIdx.x / 128, 0);
        left_share = SIDE_BY_SIDE ? 0 : group * Left::BYTES / 2;
        right_share = Left::BYTES + (SIDE_BY_SIDE ? group * Right::BYTES / 2 : 0);
    }

    // Keeps the compiler from moving any use of the sums past this point.
    DEVICE void pin_sums()
    {
#pragma unroll
        for (int n = 0; n < TALL * BREADTH / 2; n++)
            asm volatile("" : "+f"(this->sums[n / (BREADTH / 2)][n / 4 % (BREADTH / 8)][n % 4])::"memory");
    }

    DEVICE void start_products(unsigned buffer)
    {
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int depth = 0; depth < Left::DEPTH; depth += 16)
#pragma unroll
            for (int i = 0; i < TALL; i++)
                wgmma<!Left::ALONG_DEPTH, !Right::ALONG_DEPTH>(
                    Format(), this->sums[i], describe<Left>(buffer + left_share, 64 * i, depth),
                    describe<Right>(buffer + right_share, 0, depth));
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    }

    // Until only those of the latest PENDING turns are under way.
    template <int PENDING> DEVICE void wait_for_products()
    {
        asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
        if (PENDING == 0)
            pin_sums();
    }

    // The tensor cores always have the next turn's products queued, so two buffers are theirs.
    template <class Integer, class Fetch> DEVICE void run(char *scratch, Integer turns, Fetch fetch)
    {
        constexpr int AHEAD = BUFFERS - 2;
        const unsigned start = first_buffer(scratch);
        fetch_ahead<Left, Right, AHEAD>(start, fetch);
        unsigned reading = 0, writing = AHEAD * BYTES;
        pin_sums();
#pragma unroll 1
        for (Integer turn = 0; turn < turns; turn++) {
            wait_for_copies<AHEAD - 1>();
            asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
            __syncthreads();
            start_products(start + reading);
            if (turn + AHEAD < turns)
                fetch_turn<Left, Right>(start + writing, turn + AHEAD, fetch);
            commit_copies();
            reading = next_buffer<BUFFERS, BYTES>(reading);
            writing = next_buffer<BUFFERS, BYTES>(writing);
            wait_for_products<1>();
        }
        wait_for_copies<0>();
        wait_for_products<0>();
    }
};
