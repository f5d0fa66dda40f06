// The tensor cores' instruction on sm_90a. A warpgroup, which is four warps, starts products
// together, and waits for them later.

#define REGISTERS_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define REGISTERS_32 REGISTERS_16 \
    ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define REGISTERS_64 REGISTERS_32 \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define REGISTERS_128 REGISTERS_64 \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
    ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95" \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
    ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define ONE_SUM(j, n) "+f"(sums[j][n])
#define SUMS_4(j) ONE_SUM(j, 0), ONE_SUM(j, 1), ONE_SUM(j, 2), ONE_SUM(j, 3)
#define SUMS_16(j) SUMS_4(j), SUMS_4(j + 1), SUMS_4(j + 2), SUMS_4(j + 3)
#define SUMS_32(j) SUMS_16(j), SUMS_16(j + 4)
#define SUMS_64(j) SUMS_32(j), SUMS_32(j + 8)
#define SUMS_128(j) SUMS_64(j), SUMS_64(j + 16)

// Starts to add 64 rows by `columns` by 32 bytes of depth. A thread's sums lie as those of mma.sync do,
// and each warp has 16 of the rows. An operand is TURNED if its lines lie across the depth.
// Only 16-bit operands can be. Unless it ADDS, it replaces the sums.
#define DEFINE_WGMMA(Format, type, depth, columns, count, operands)                                \
    template <int LEFT_TURNED, int RIGHT_TURNED, int ADDS = true>                                  \
    DEVICE void wgmma(Format, float(&sums)[columns / 8][4], int64_t left, int64_t right)           \
    {                                                                                              \
        asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k" #depth ".f32." type "." type  \
                     " {" REGISTERS_##count "}, " operands ";"                                     \
                     : SUMS_##count(0)                                                             \
                     : "l"(left), "l"(right), "n"(LEFT_TURNED), "n"(RIGHT_TURNED), "n"(ADDS));     \
    }
#define DEFINE_WGMMAS(Format, type)                                           \
    DEFINE_WGMMA(Format, type, 16, 64, 32, "%32, %33, %36, 1, 1, %34, %35")   \
    DEFINE_WGMMA(Format, type, 16, 128, 64, "%64, %65, %68, 1, 1, %66, %67")  \
    DEFINE_WGMMA(Format, type, 16, 256, 128, "%128, %129, %132, 1, 1, %130, %131")

DEFINE_WGMMAS(Bf16, "bf16")
DEFINE_WGMMAS(F16, "f16")
DEFINE_WGMMA(Tf32, "tf32", 8, 32, 16, "%16, %17, %20, 1, 1")
DEFINE_WGMMA(Tf32, "tf32", 8, 64, 32, "%32, %33, %36, 1, 1")
DEFINE_WGMMA(Tf32, "tf32", 8, 128, 64, "%64, %65, %68, 1, 1")
DEFINE_WGMMA(Tf32, "tf32", 8, 256, 128, "%128, %129, %132, 1, 1")

// The same for 64 columns, with the left operand in registers as mma.sync has it. They must be
// written anew for each batch: CUDA 13.0's assembler reuses them after it, even if a loop's next turn
// needs them.
#define DEFINE_WGMMA_FROM_REGISTERS(Format, type, depth, turned)                                   \
    template <int RIGHT_TURNED>                                                                    \
    DEVICE void wgmma(Format, float(&sums)[8][4], const unsigned(&left)[4], int64_t right)         \
    {                                                                                              \
        asm volatile("wgmma.mma_async.sync.aligned.m64n64k" #depth ".f32." type "." type           \
                     " {" REGISTERS_32 "}, {%32, %33, %34, %35}, %36, 1, 1, 1" turned ";"          \
                     : SUMS_32(0)                                                                  \
                     : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right),         \
                       "n"(RIGHT_TURNED));                                                         \
    }

DEFINE_WGMMA_FROM_REGISTERS(Bf16, "bf16", 16, ", %37")
DEFINE_WGMMA_FROM_REGISTERS(F16, "f16", 16, ", %37")
DEFINE_WGMMA_FROM_REGISTERS(Tf32, "tf32", 8, "")

// wgmma would cut off the digits that tf32 lacks. This rounds them with ties to even, as a tensor
// map does, which is one instruction on Hopper.
DEVICE unsigned round_for_wgmma(float value)
{
    unsigned bits;
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return bits;
}

// How wgmma finds an operand that lies `offset` bytes into a tile of swizzled lines of 128 bytes.
// It counts in 16 bytes: the start, from one panel to the next, and from eight lines to the next
// eight. The top bits name the swizzle.
DEVICE int64_t describe_lines(unsigned tile, unsigned offset, unsigned panel_bytes)
{
    constexpr int64_t SWIZZLED_LINES = (int64_t)1 << 62 | (int64_t)(1024 / 16) << 32;
    return SWIZZLED_LINES | (tile / 16 % (1 << 14) + (panel_bytes / 16 << 16) + offset / 16);
}

// The product from shared memory again, for bytes. They cannot be turned, and their sums are integers.
#undef ONE_SUM
#define ONE_SUM(j, n) "+r"(sums[j][n])
#define DEFINE_BYTE_WGMMA(Format, types, columns, count, operands)                  \
    template <int LEFT_TURNED, int RIGHT_TURNED>                                    \
    DEVICE void wgmma(Format, int(&sums)[columns / 8][4], int64_t left, int64_t right) \
    {                                                                               \
        static_assert(!LEFT_TURNED && !RIGHT_TURNED);                               \
        asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k32.s32." types  \
                     " {" REGISTERS_##count "}, " operands ", 1;"                   \
                     : SUMS_##count(0)                                              \
                     : "l"(left), "l"(right));                                      \
    }
#define DEFINE_BYTE_WGMMAS(Format, types)                 \
    DEFINE_BYTE_WGMMA(Format, types, 64, 32, "%32, %33")  \
    DEFINE_BYTE_WGMMA(Format, types, 128, 64, "%64, %65") \
    DEFINE_BYTE_WGMMA(Format, types, 256, 128, "%128, %129")

DEFINE_BYTE_WGMMAS(U8, "u8.s8")
DEFINE_BYTE_WGMMAS(S8, "s8.u8")

// Lets wgmma see what the thread has written to shared memory. A barrier must follow.
DEVICE void publish_to_wgmma()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// These two enclose a batch of products.
DEVICE void begin_wgmmas()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void commit_wgmmas()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Until only the latest PENDING batches are under way.
template <int PENDING> DEVICE void wait_for_wgmmas()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving any use of these registers past this point.
DEVICE void pin(float &sum)
{
    asm volatile("" : "+f"(sum)::"memory");
}

DEVICE void pin(int &sum)
{
    asm volatile("" : "+r"(sum)::"memory");
}

DEVICE void pin(unsigned &operands)
{
    asm volatile("" : "+r"(operands)::"memory");
}

template <class T, int COUNT> DEVICE void pin(T (&registers)[COUNT])
{
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        pin(registers[i]);
}
