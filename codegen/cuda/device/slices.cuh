// The barrier between the blocks that share a recurrence's units. It needs a cooperative launch.

// One for each group of samples, a cache line apart. Each instance loads its own copy of the module.
__device__ unsigned slice_arrivals[MOST_GROUPS][32];

// The slices' additions come to 2³¹ together, so the last flips the top bit and leaves the others
// as they were. The counter is then ready for the next barrier, and for the next launch.
template <int SLICES> DEVICE void wait_for_slices(int group, int slice)
{
    __syncthreads();
    if (threadIdx.x == 0) {
        const size_t counter = __cvta_generic_to_global(slice_arrivals[group]);
        unsigned before, now;
        asm volatile("atom.release.gpu.global.add.u32 %0, [%1], %2;"
                     : "=r"(before)
                     : "l"(counter), "r"(slice ? 1 : 0x80000000u - (SLICES - 1))
                     : "memory");
        do
            asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
        while ((int)(before ^ now) >= 0);
    }
    __syncthreads();
}
