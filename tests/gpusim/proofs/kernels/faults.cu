// Each kernel is right when `fault` is 0, and has one planted fault when it is 1.
// They run as 2 blocks of 64 threads. `data` has 256 numbers, `out` room for as many.
#define KERNEL(name) extern "C" __global__ void name(float *data, float *out, int fault)
#define T threadIdx.x
#define G (blockIdx.x * 64 + threadIdx.x)

KERNEL(global_overrun)
{
    out[G] = data[G + 128 + fault];
}

KERNEL(global_underrun)
{
    out[(int)G - fault] = 1;
}

KERNEL(null_pointer)
{
    out[G] = ((float *)((size_t)data * (1 - fault)))[G];
}

KERNEL(global_misaligned)
{
    float4 four = *(float4 *)(data + 4 * T + 2 * fault * (T == 5));
    out[G] = four.x + four.y + four.z + four.w;
}

KERNEL(global_uninitialised)
{
    out[G] = 1;
    __syncthreads();
    data[G] = out[(G ^ 1) + 128 * fault];
}

// Loads four numbers, and uses all but the last, or all but the first.
#define SUM_OF_THREE(space, constraint, address, a, b, c)                          \
    asm volatile("{ .reg .f32 x, y, z, w; ld." space ".v4.f32 {x, y, z, w}, [%1];" \
                 "add.f32 %0, " a ", " b "; add.f32 %0, %0, " c "; }"              \
                 : "=f"(data[G])                                                   \
                 : constraint(address)                                             \
                 : "memory")

KERNEL(global_unused_lane)
{
    if (G < 3)
        out[G] = 1;
    __syncthreads();
    if (G == 0 && fault)
        SUM_OF_THREE("global", "l", __cvta_generic_to_global(out), "y", "z", "w");
    else if (G == 0)
        SUM_OF_THREE("global", "l", __cvta_generic_to_global(out), "x", "y", "z");
}

KERNEL(shared_unused_lane)
{
    __shared__ __align__(16) float four[4];
    if (T < 3)
        four[T] = T;
    __syncthreads();
    if (fault)
        SUM_OF_THREE("shared", "l", __cvta_generic_to_shared(four), "y", "z", "w");
    else
        SUM_OF_THREE("shared", "l", __cvta_generic_to_shared(four), "x", "y", "z");
}

KERNEL(global_half_initialised)
{
    ((short *)out)[2 * G] = 1;
    if (!fault)
        ((short *)out)[2 * G + 1] = 1;
    __syncthreads();
    data[G] = out[G ^ 1];
}

KERNEL(blocks_write_after_write)
{
    out[fault ? T : G] = G;
    out[128] = 7; // writers that agree are harmless
}

KERNEL(blocks_read_after_write)
{
    float value = data[G];
    if (blockIdx.x == 1)
        value += data[T + 128 * !fault];
    data[G] = value + 1;
}

KERNEL(blocks_write_after_read)
{
    out[G] = data[blockIdx.x == 0 ? 200 : 0];
    if (G == 64)
        data[201 - fault] = -1;
}

KERNEL(warps_race_in_global)
{
    out[G] = T;
    if (!fault)
        __syncthreads();
    if (T >= 32)
        data[G] = out[G - 32];
}

// The last block to finish adds up what all of them wrote.
KERNEL(missing_fence)
{
    __shared__ bool last;
    out[G] = T;
    if (!fault)
        __threadfence();
    __syncthreads();
    if (T == 0)
        last = atomicAdd((int *)data, 1) == 1;
    __syncthreads();
    if (last)
        data[T] = out[T] + out[64 + T];
}

KERNEL(lanes_read_after_write)
{
    out[G] = T;
    if (!fault)
        __syncwarp();
    data[G] = out[G ^ 1];
}

// Every lane reads one place, and then one of them changes it.
KERNEL(lanes_write_after_read)
{
    out[G] = data[G / 32];
    if (!fault)
        __syncwarp();
    if (T % 32 == 0)
        data[G / 32] = 1;
}

KERNEL(lanes_write_after_write)
{
    out[G >> fault] = T;
}

// Neighbours in a word belong to different blocks, which is no race until they share a byte.
KERNEL(bytes_write_after_write)
{
    ((char *)out)[2 * T + blockIdx.x * !fault] = G;
}

KERNEL(halves_write_after_read)
{
    short *halves = (short *)data;
    out[G] = halves[2 * T + (blockIdx.x ^ fault)];
    if (blockIdx.x == 1)
        halves[2 * T + 1] = 1;
}

// The block's own write to the other half must not hide the first block's.
KERNEL(word_read_after_half)
{
    ((short *)data)[2 * T + blockIdx.x] = 1;
    __syncthreads();
    if (blockIdx.x == 1)
        out[T] = data[T + 64 * !fault];
}

KERNEL(half_written_after_word)
{
    ((short *)data)[256 + G] = 1;
    out[G] = ((short *)data)[2 * T];
    if (blockIdx.x == 0)
        out[128 + T] = data[T + 64 * !fault];
    else
        ((short *)data)[2 * T + 1] = 1;
}

// No barrier makes it safe to mix writes with ld.global.nc.
KERNEL(read_only_after_write)
{
    data[G] = T;
    __syncthreads();
    out[G] = __ldg(data + G + 128 * !fault);
}

KERNEL(write_after_read_only)
{
    out[G] = __ldg(data + G + 128 * !fault);
    __syncthreads();
    data[G] = T;
}

KERNEL(read_only_after_atomic)
{
    atomicAdd(data, 1);
    __syncthreads();
    out[G] = __ldg(data + !fault);
}

// The clock ticks at each __syncwarp, so far that tags are forgotten in the middle of the block.
__device__ void pass_time(int ticks)
{
#pragma unroll 16
    for (int i = 0; i < ticks * (G < 32); i++)
        __syncwarp();
}

KERNEL(shared_race_after_a_long_time)
{
    __shared__ float tile[64];
    tile[T] = T;
    __syncthreads();
    pass_time(1 << 20);
    data[G] = tile[63 - T];
    if (!fault)
        __syncthreads();
    tile[T] = 0;
    __syncthreads();
    out[G] = tile[63 - T];
}

KERNEL(global_race_after_a_long_time)
{
    data[G] = T;
    __syncthreads();
    pass_time(1 << 26);
    out[fault ? T : G] = data[G ^ 63] + G;
}

KERNEL(shared_overrun)
{
    __shared__ float first[64], second[64];
    first[T + fault] = second[T] = T;
    __syncthreads();
    out[G] = first[63 - T] + second[63 - T];
}

KERNEL(dynamic_shared_overrun)
{
    extern __shared__ float dynamic[];
    dynamic[T] = T;
    __syncthreads();
    out[G] = dynamic[63 - T + fault];
}

KERNEL(shared_misaligned)
{
    __shared__ __align__(8) float tile[130];
    *(float2 *)&tile[2 * T + fault] = make_float2(1, 2);
    __syncthreads();
    out[G] = tile[T];
}

// What the first block wrote must not count for the second.
KERNEL(shared_uninitialised)
{
    __shared__ float tile[64];
    if (!(fault && G == 70))
        tile[T] = T;
    __syncthreads();
    out[G] = tile[63 - T];
}

KERNEL(no_barrier_after_write)
{
    __shared__ float tile[64];
    tile[T] = T;
    if (!fault)
        __syncthreads();
    out[G] = tile[T % 32];
}

KERNEL(no_barrier_after_read)
{
    __shared__ float tile[64];
    tile[T] = T;
    __syncthreads();
    out[G] = tile[T | 32];
    if (!fault)
        __syncthreads();
    tile[T] = 0;
    __syncthreads();
    data[G] = tile[63 - T];
}

KERNEL(no_warp_barrier)
{
    __shared__ float tile[64];
    tile[T] = T;
    if (!fault)
        __syncwarp();
    out[G] = tile[T ^ 1];
}

KERNEL(warp_barrier_across_warps)
{
    __shared__ float tile[64];
    tile[T] = T;
    __syncwarp();
    out[G] = tile[fault ? T % 32 : T ^ 1];
}

KERNEL(shared_write_after_write)
{
    __shared__ unsigned char bytes[64];
    bytes[T >> fault] = T;
    __syncthreads();
    out[G] = bytes[T / 2];
}

KERNEL(local_overrun)
{
    float local[8];
    for (int i = 0; i < 8; i++)
        local[i] = data[i];
    out[G] = local[T % (8 + fault)];
}

// The compiler cannot see into these, and so keeps the two barriers apart.
__device__ void either_barrier(bool first, float *out)
{
    if (first)
        asm volatile("bar.sync 0; // first\nst.f32 [%0], 0f00000000;" ::"l"(out) : "memory");
    else
        asm volatile("bar.sync 0; // second\nst.f32 [%0], 0f3f800000;" ::"l"(out) : "memory");
}

KERNEL(lanes_at_two_barriers)
{
    either_barrier(fault ? T % 2 : blockIdx.x, out + G);
}

KERNEL(warps_at_two_barriers)
{
    either_barrier(fault ? T / 32 : blockIdx.x, out + G);
}

KERNEL(shuffle_waits_for_absent_lanes)
{
    float value = T;
    if (T % 32 < 16)
        value = __shfl_xor_sync(fault ? ~0u : 0xffff, value, 1);
    __syncthreads();
    out[G] = value;
}

KERNEL(shuffle_leaves_itself_out)
{
    out[G] = __shfl_xor_sync(~0u >> fault, data[G], 1);
}

// Threads that have exited are not waited for.
KERNEL(trap)
{
    if (T % 3 == 0)
        return;
    __syncthreads();
    if (fault && G == 71)
        __trap();
}
