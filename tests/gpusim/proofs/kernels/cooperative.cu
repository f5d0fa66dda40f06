// Blocks that wait for each other, with faults to plant in their barrier.
#include "cooperative.h"

#include <cuda/atomic>

__device__ void meet(unsigned *arrivals, unsigned meetings, int flaw)
{
    cuda::atomic_ref<unsigned, cuda::thread_scope_device> count(*arrivals);
    if (flaw != ARRIVES_ALONE)
        __syncthreads();
    if (threadIdx.x == 0) {
        if (flaw == RELAXED)
            count.fetch_add(1, cuda::memory_order_relaxed);
        else
            count.fetch_add(1, cuda::memory_order_release);
        unsigned expected = meetings * gridDim.x + (flaw == EXPECTS_TOO_MANY);
        while (flaw != NEVER_WAITS && count.load(cuda::memory_order_acquire) < expected) {
        }
    }
    if (flaw != LEAVES_ALONE)
        __syncthreads();
}

// In each step, every thread adds one to a value of the next block's. The two halves of `values`
// take turns.
extern "C" __global__ void pass_on(int *values, unsigned *arrivals, int flaw)
{
    const int count = gridDim.x * blockDim.x, own = blockIdx.x * blockDim.x + threadIdx.x;
    values[own] = own;
    for (int step = 0; step < STEPS; step++) {
        meet(arrivals, step + 1, flaw);
        const bool in_place = flaw == LATER_IN_PLACE && step == STEPS - 2;
        const int value = values[step % 2 * count + (own + blockDim.x) % count];
        values[(in_place ? step : step + 1) % 2 * count + own] = value + 1;
    }
}
