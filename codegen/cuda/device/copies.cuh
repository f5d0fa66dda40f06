// Copies from global to shared memory that a thread does not wait for. They need sm_80.

// Ends a turn's copies.
DEVICE void commit_copies()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Until only those of the latest PENDING turns are under way.
template <int PENDING> DEVICE void wait_for_copies()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

template <int PENDING> DEVICE void await_copies()
{
    commit_copies();
    wait_for_copies<PENDING>();
}

// What is not `present` becomes zeros, and is not read. If other copies REREAD the source, it is
// kept in the L1 cache too.
template <int BYTES, bool REREAD> DEVICE void start_copy(unsigned to, const void *from, bool present)
{
#define COPY(cache)                                                                             \
    asm volatile("cp.async." cache ".shared.global [%0], [%1], %2, %3;"                         \
                 :                                                                              \
                 : "r"(to), "l"(__cvta_generic_to_global(from)), "n"(BYTES), "r"(present ? BYTES : 0) \
                 : "memory")
    if constexpr (BYTES == 16 && !REREAD)
        COPY("cg");
    else
        COPY("ca");
}
