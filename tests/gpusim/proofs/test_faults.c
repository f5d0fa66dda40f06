// Each check catches its planted fault, and passes the same kernel without it.
#include "tests/gpusim/proofs/harness.h"

#include <math.h>
#include <stdlib.h>

enum { BLOCKS = 2, THREADS = 64, NUMBERS = 256 };

static const struct {
    const char *kernel;
    CUresult error;
    int block, thread;
    const char *message;
} faults[] = {
#define BOUNDS CUDA_ERROR_ILLEGAL_ADDRESS
#define ALIGNMENT CUDA_ERROR_MISALIGNED_ADDRESS
#define FAILED CUDA_ERROR_LAUNCH_FAILED
    {"global_overrun", BOUNDS, 1, 63, "read of 4 bytes at offset 1024 of a global allocation"},
    {"global_underrun", BOUNDS, 0, 0, "write of 4 bytes at offset -4 of a global allocation"},
    {"null_pointer", BOUNDS, 0, 0, "at 0x0, which is not device memory"},
    {"global_misaligned", ALIGNMENT, 0, 5, "misaligned access of 16 bytes"},
    {"global_uninitialised", FAILED, 0, 0, "uninitialised read of 4 bytes at offset 516"},
    {"global_unused_lane", FAILED, 0, 0, "uninitialised read of 16 bytes at offset 0"},
    {"shared_unused_lane", FAILED, 0, 0, "uninitialised read at offset 12 of a shared variable"},
    {"global_half_initialised", FAILED, 0, 0, "uninitialised read of 4 bytes at offset 4"},
    {"blocks_write_after_write", FAILED, 1, 0, "which block (0, 0, 0) wrote"},
    {"blocks_read_after_write", FAILED, 1, 0, "global-memory race: read at offset 0"},
    {"blocks_write_after_read", FAILED, 1, 0, "which block (0, 0, 0) read"},
    {"warps_race_in_global", FAILED, 0, 32, "which another warp wrote since the last barrier"},
    {"missing_fence", FAILED, 1, 0, "global-memory race: read at offset 0"},
    {"lanes_read_after_write", FAILED, 0, 0, "which another lane of the warp wrote"},
    {"lanes_write_after_read", FAILED, 0, 0, "which another lane of the warp read"},
    {"lanes_write_after_write", FAILED, 0, 1, "which another lane of the warp wrote"},
    {"bytes_write_after_write", FAILED, 1, 0, "which block (0, 0, 0) wrote"},
    {"halves_write_after_read", FAILED, 1, 0, "which block (0, 0, 0) read"},
    {"word_read_after_half", FAILED, 1, 0, "which block (0, 0, 0) wrote"},
    {"half_written_after_word", FAILED, 1, 0, "which block (0, 0, 0) read"},
    {"read_only_after_write", FAILED, 0, 0, "which this launch wrote"},
    {"write_after_read_only", FAILED, 0, 0, "which this launch read with ld.global.nc"},
    {"read_only_after_atomic", FAILED, 0, 0, "which this launch wrote"},
    {"shared_race_after_a_long_time", FAILED, 0, 32, "which thread (31, 0, 0) wrote"},
    {"global_race_after_a_long_time", FAILED, 1, 0, "which block (0, 0, 0) wrote"},
    {"shared_overrun", BOUNDS, 0, 63, "write at offset 256 of a shared variable of 256 bytes"},
    {"dynamic_shared_overrun", BOUNDS, 0, 0, "offset 256 of dynamic shared memory of 256 bytes"},
    {"shared_misaligned", ALIGNMENT, 0, 0, "misaligned access of 8 bytes"},
    {"shared_uninitialised", FAILED, 1, 57, "uninitialised read at offset 24 of a shared variable"},
    {"no_barrier_after_write", FAILED, 0, 32, "which thread (0, 0, 0) wrote with no barrier"},
    {"no_barrier_after_read", FAILED, 0, 32, "which thread (0, 0, 0) read with no barrier"},
    {"no_warp_barrier", FAILED, 0, 0, "which thread (1, 0, 0) wrote with no barrier"},
    {"warp_barrier_across_warps", FAILED, 0, 32, "shared-memory race: read"},
    {"shared_write_after_write", FAILED, 0, 1, "shared-memory race: write at offset 0"},
    {"local_overrun", BOUNDS, 0, 8, "read at offset 32 of 32 bytes of local memory"},
    {"lanes_at_two_barriers", FAILED, 0, -1, "divergent barrier: lanes"},
    {"warps_at_two_barriers", FAILED, 0, 32, "divergent barrier: an earlier warp waits"},
    {"shuffle_waits_for_absent_lanes", FAILED, 0, -1, "lanes 0xffff0000"},
    {"shuffle_leaves_itself_out", FAILED, 0, 31, "the member mask 0x7fffffff leaves out"},
    {"trap", FAILED, 1, 7, "the kernel trapped"},
};

static Images images;

static CUresult run_with(CUmodule module, const char *kernel, int fault, CUdeviceptr *out)
{
    CUdeviceptr data = allocate_zeros(NUMBERS * sizeof(float));
    *out = allocate(NUMBERS * sizeof(float));
    return run_kernel(module, kernel, BLOCKS, THREADS, THREADS * sizeof(float),
                      (void *[]){&data, out, &fault});
}

START_TEST(planted_fault_is_caught)
{
    CUmodule module = start_with(images.ptx);
    CUdeviceptr out;
    OK(run_with(module, faults[_i].kernel, 0, &out));
    ck_assert_str_eq(messages(), "");

    EXPECT(run_with(module, faults[_i].kernel, 1, &out), faults[_i].error);
    Arena *arena = arena_create();
    expect_message(faults[_i].message);
    expect_message(
        arena_format(arena, "in kernel %s, block (%d, 0, 0)", faults[_i].kernel, faults[_i].block));
    if (faults[_i].thread >= 0)
        expect_message(arena_format(arena, "thread (%d, 0, 0)\n  at PTX line", faults[_i].thread));
    arena_destroy(arena);
    EXPECT(cuMemAlloc(&out, 4), faults[_i].error);
}
END_TEST

START_TEST(freed_memory_is_caught)
{
    CUmodule module = start_with(images.ptx);
    CUdeviceptr stale = allocate_zeros(1024);
    OK(cuMemFree(stale));
    CUdeviceptr out = allocate(1024);
    EXPECT(RUN(module, "global_overrun", BLOCKS, THREADS, &stale, &out, &(int){0}), BOUNDS);
    expect_message("of a freed global allocation");
}
END_TEST

START_TEST(host_memory_is_caught)
{
    static float host[NUMBERS];
    CUmodule module = start_with(images.ptx);
    CUdeviceptr out = allocate(sizeof host);
    EXPECT(RUN(module, "global_overrun", BLOCKS, THREADS, &(float *){host}, &out, &(int){0}),
           BOUNDS);
    expect_message("which is not device memory");
}
END_TEST

START_TEST(copies_carry_what_is_uninitialised)
{
    CUmodule module = start_with(images.ptx);
    CUdeviceptr data = allocate_zeros(1024), out = allocate(1024);
    OK(cuMemcpyDtoD(data + 600, out, 4));
    EXPECT(RUN(module, "global_overrun", BLOCKS, THREADS, &data, &out, &(int){0}), FAILED);
    expect_message("uninitialised read of 4 bytes at offset 600");
}
END_TEST

START_TEST(allowed_faults_give_nan)
{
    setenv("NNC_GPUSIM_ALLOW", "races,uninitialised", 1);
    CUmodule module = start_with(images.ptx);
    CUdeviceptr out;
    OK(run_with(module, "no_warp_barrier", 1, &out));
    OK(run_with(module, "shared_uninitialised", 1, &out));
    float values[NUMBERS];
    download(values, out, sizeof values);
    for (int i = 0; i < NUMBERS; i++)
        ck_assert_int_eq(isnan(values[i]) != 0, i == 64 + 57 || i >= BLOCKS * THREADS);
}
END_TEST

static const struct {
    const char *body, *message;
} unknowns[] = {
    {"frobnicate.b32 %r0, %r1;", "PTX line 7: unknown instruction: frobnicate.b32 %r0, %r1"},
    {"add.sat.s32 %r0, %r1, %r1;", "unknown modifier `.sat`"},
    {"ld.shared::cluster.b32 %r0, [%r1];", "unknown modifier `.shared::cluster`"},
    {"mov.u32 %r0, %clock;", "unknown name `%clock`"},
    {"mov.u32 %r2, 0;", "unknown name `%r2`"},
    {"wgmma.fence.sync.aligned;", "the target must be sm_90a"},
    {"griddepcontrol.wait;", "the target must be sm_90 or later"},
    {"bra nowhere;", "unknown label `nowhere`"},
    {"call vprintf;", "call of `vprintf`, which the module does not define"},
};

START_TEST(anything_unknown_is_fatal)
{
    Arena *arena = arena_create();
    CUmodule module = start_with(arena_format(arena,
                                              ".version 7.0\n.target sm_80\n.address_size 64\n"
                                              ".entry k()\n{\n.reg .b32 %%r<2>;\n%s\n}\n",
                                              unknowns[_i].body));
    EXPECT(run_kernel(module, "k", 1, 1, 0, NULL), CUDA_ERROR_INVALID_PTX);
    expect_message(unknowns[_i].message);
    EXPECT(cuCtxSynchronize(), CUDA_ERROR_INVALID_PTX);
    arena_destroy(arena);
}
END_TEST

void add_tests(TCase *tests)
{
    images = compile("faults.cu", "compute_80");
    tcase_add_loop_test(tests, planted_fault_is_caught, 0, COUNT_OF(faults));
    tcase_add_test(tests, freed_memory_is_caught);
    tcase_add_test(tests, host_memory_is_caught);
    tcase_add_test(tests, copies_carry_what_is_uninitialised);
    tcase_add_test(tests, allowed_faults_give_nan);
    tcase_add_loop_test(tests, anything_unknown_is_fatal, 0, COUNT_OF(unknowns));
}
