// Each kernel keeps one unit busy, or waits for it, REPEATS times in each of its turns.
// `table` has 2^22 words, and each is the index of another.
constexpr int REPEATS = 16, CHAINS = 8, TABLE_WORDS = 1 << 22;

#define KERNEL(name) extern "C" __global__ void name(float *out, const unsigned *table, int turns)
#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < count; index++)
#define REPEAT _Pragma("unroll 1") for (int turn = 0; turn < turns; turn++) EACH(repeat, REPEATS)

__device__ unsigned thread_number()
{
    return blockIdx.x * blockDim.x + threadIdx.x;
}

// Two bf16 values of either sign, near 1. Zeros would draw less power, and run faster.
__device__ unsigned operands(unsigned seed)
{
    return (seed * 2654435761u & 0x807f807f) | 0x3f003f00;
}

KERNEL(lanes)
{
    float sums[CHAINS], factor = 1.0f / (2 + threadIdx.x), total = 0;
    EACH(chain, CHAINS) sums[chain] = chain;
    REPEAT EACH(again, 4) EACH(chain, CHAINS) sums[chain] = fmaf(sums[chain], factor, 1);
    EACH(chain, CHAINS) total += sums[chain];
    out[thread_number()] = total;
}

#if __CUDA_ARCH__ >= 800
template <int COUNT> __device__ float multiply_by_warp(int turns)
{
    float sums[COUNT][4], total = 0;
    unsigned left = operands(threadIdx.x), right = operands(left);
    EACH(chain, COUNT) EACH(i, 4) sums[chain][i] = chain;
    REPEAT EACH(chain, COUNT)
    {
        float(&sum)[4] = sums[chain];
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, "
                     "{%4, %5, %5, %4}, {%5, %4}, {%0, %1, %2, %3};"
                     : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                     : "r"(left), "r"(right));
    }
    EACH(chain, COUNT) EACH(i, 4) total += sums[chain][i];
    return total;
}

KERNEL(warp_products)
{
    out[thread_number()] = multiply_by_warp<CHAINS>(turns);
}

KERNEL(mma_latency)
{
    out[thread_number()] = multiply_by_warp<1>(turns);
}
#endif

#if __CUDA_ARCH__ == 900
#define FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)

// 64 × 128 × 16, with both operands in shared memory, as the direct GEMM has them.
KERNEL(warpgroup_products)
{
    constexpr int WORDS = 128 * 16 / 2;
    __shared__ __align__(128) unsigned tile[WORDS];
    for (int word = threadIdx.x; word < WORDS; word += blockDim.x)
        tile[word] = operands(word);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    // In 16 bytes: the start, then the strides of 8 × 8 matrices along the depth and the rows.
    unsigned long long matrix =
        (__cvta_generic_to_shared(tile) & 0x3ffff) / 16 | 8 << 16 | 16ull << 32;
    float sums[64] = {}, total = 0;
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++) {
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        EACH(repeat, REPEATS)
        {
            asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {"
                         "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
                         "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, "
                         "%30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, "
                         "%44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, "
                         "%58, %59, %60, %61, %62, %63}, %64, %64, 1, 1, 1, 0, 0;"
                         : SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48)
                         : "l"(matrix));
        }
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        asm volatile("wgmma.wait_group.sync.aligned 0;"
                     : SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48)::"memory");
    }
    EACH(i, 64) total += sums[i];
    out[thread_number()] = total;
}
#endif

// .cg passes the L1 cache by.
KERNEL(cache_bytes)
{
    unsigned total = 0, word = 4 * thread_number();
    REPEAT
    {
        uint4 four = __ldcg((const uint4 *)(table + word % TABLE_WORDS));
        total += four.x ^ four.y ^ four.z ^ four.w;
        word += 4 * gridDim.x * blockDim.x;
    }
    out[thread_number()] = total;
}

KERNEL(global_latency)
{
    unsigned word = 0;
    REPEAT word = __ldcg(table + word);
    out[thread_number()] = word;
}

// Here `out` and `table` have COPIED_WORDS each, which no L2 cache holds.
KERNEL(memory_bytes)
{
    constexpr unsigned COPIED_WORDS = 1 << 27;
    unsigned word = 4 * thread_number(), stride = 4 * gridDim.x * blockDim.x;
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++, word += REPEATS * stride) {
        uint4 fours[REPEATS];
        EACH(i, REPEATS)
        fours[i] = __ldcs((const uint4 *)(table + (word + i * stride) % COPIED_WORDS));
        EACH(i, REPEATS) __stcs((uint4 *)(out + (word + i * stride) % COPIED_WORDS), fours[i]);
    }
}

// The host launches it REPEATS times in each turn.
KERNEL(launch)
{
    out[thread_number()] = 0;
}

KERNEL(shared_bytes)
{
    __shared__ uint4 tile[256];
    tile[threadIdx.x] = ((const uint4 *)table)[threadIdx.x];
    unsigned total = 0, address = __cvta_generic_to_shared(tile + threadIdx.x);
    REPEAT
    {
        uint4 four;
        asm volatile("ld.volatile.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(four.x), "=r"(four.y), "=r"(four.z), "=r"(four.w)
                     : "r"(address)
                     : "memory");
        total += four.x ^ four.y ^ four.z ^ four.w;
    }
    out[thread_number()] = total;
}

KERNEL(shared_latency)
{
    __shared__ unsigned cell;
    unsigned address = cell = __cvta_generic_to_shared(&cell);
    REPEAT asm volatile("ld.volatile.shared.u32 %0, [%0];" : "+r"(address)::"memory");
    out[thread_number()] = address;
}

KERNEL(barrier_latency)
{
    REPEAT asm volatile("bar.sync 0;" ::: "memory");
}
