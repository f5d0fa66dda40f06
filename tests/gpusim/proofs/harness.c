// Compiles kernels with NVRTC, and wraps the driver calls that every test needs.
#include "tests/gpusim/proofs/harness.h"

#include "support/file.h"

#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// A real driver lacks it, and a test that asks for no report must still start.
__attribute__((weak)) void gpusim_write_report(void);

// For what lives as long as the test.
static Arena *test_arena(void)
{
    static Arena *arena;
    return arena ? arena : (arena = arena_create());
}

static void require(bool holds, const char *name, const char *problem)
{
    if (holds)
        return;
    fprintf(stderr, "%s: %s\n", name, problem);
    exit(1);
}

static nvrtcProgram build(const char *name, const char *architecture)
{
    Arena *arena = test_arena();
    Bytes source;
    const char *problem =
        file_read(arena, arena_format(arena, KERNEL_FOLDER "/%s", name), SIZE_MAX / 2, &source);
    require(!problem, name, problem);
    nvrtcProgram program;
    require(!nvrtcCreateProgram(&program, source.data, name, 0, NULL, NULL), name, "NVRTC failed");
    const char *options[] = {arena_format(arena, "--gpu-architecture=%s", architecture),
                             "--std=c++17",
                             "-default-device",
                             "-I" KERNEL_FOLDER,
                             "-I" CUDA_INCLUDE_FOLDER,
                             "-I" CUDA_INCLUDE_FOLDER "/cccl",
                             "--no-cache"};
    // The cache, which came with NVRTC 12.9, would start the driver before the tests fork.
    int major = 0, minor = 0;
    nvrtcVersion(&major, &minor);
    int option_count = (int)COUNT_OF(options) - (100 * major + minor < 1209);
    nvrtcResult result = nvrtcCompileProgram(program, option_count, options);
    size_t size = 0;
    nvrtcGetProgramLogSize(program, &size);
    char *log = arena_allocate(arena, size + 1, 1);
    nvrtcGetProgramLog(program, log);
    require(!result, name, log);
    return program;
}

Images compile(const char *name, const char *architecture)
{
    nvrtcProgram program = build(name, architecture);
    size_t ptx_size = 0, cubin_size = 0;
    nvrtcGetPTXSize(program, &ptx_size);
    nvrtcGetCUBINSize(program, &cubin_size);
    size_t ptx_start = (cubin_size + 7) / 8 * 8;
    char *bytes = arena_allocate(test_arena(), ptx_start + ptx_size, 1);
    if (cubin_size)
        nvrtcGetCUBIN(program, bytes);
    nvrtcGetPTX(program, bytes + ptx_start);
    nvrtcDestroyProgram(&program);
    return (Images){bytes + ptx_start, cubin_size ? bytes : NULL, cubin_size};
}

static const char *read_descriptor(int descriptor)
{
    off_t size = lseek(descriptor, 0, SEEK_END);
    if (size <= 0)
        return "";
    char *text = arena_allocate(test_arena(), size + 1, 1);
    ck_assert_int_eq(pread(descriptor, text, size, 0), size);
    return text;
}

CUcontext start_driver(void)
{
    ck_assert_int_ge(dup2(memfd_create("stderr", 0), STDERR_FILENO), 0);
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxPushCurrent(context));
    return context;
}

const char *messages(void)
{
    return read_descriptor(STDERR_FILENO);
}

CUmodule start_with(const void *image)
{
    start_driver();
    CUmodule module;
    OK(cuModuleLoadData(&module, image));
    return module;
}

void expect_message(const char *part)
{
    ck_assert_msg(strstr(messages(), part), "expected `%s` in: %s", part, messages());
}

void ask_for_report(void)
{
    const char *folder;
    ck_assert_pstr_eq(folder_create_temporary(test_arena(), &folder), NULL);
    setenv("NNC_GPUSIM_REPORT", arena_format(test_arena(), "%s/report.json", folder), 1);
}

static void remove_report(int status, void *folder)
{
    folder_remove(folder);
    _exit(status); // or the driver would write it again
}

const char *read_report(void)
{
    const char *path = getenv("NNC_GPUSIM_REPORT");
    Bytes report;
    gpusim_write_report();
    on_exit(remove_report, (void *)path_folder(test_arena(), path));
    ck_assert_pstr_eq(file_read(test_arena(), path, SIZE_MAX / 2, &report), NULL);
    return report.data;
}

void expect_in_report(const char *part)
{
    const char *report = read_report();
    ck_assert_msg(strstr(report, part), "expected `%s` in: %s", part, report);
}

CUdeviceptr allocate(size_t size)
{
    CUdeviceptr address;
    OK(cuMemAlloc(&address, size));
    return address;
}

CUdeviceptr allocate_zeros(size_t size)
{
    CUdeviceptr address = allocate(size);
    OK(cuMemsetD8(address, 0, size));
    OK(cuCtxSynchronize());
    return address;
}

CUdeviceptr upload(const void *data, size_t size)
{
    CUdeviceptr address = allocate(size);
    OK(cuMemcpyHtoD(address, data, size));
    OK(cuCtxSynchronize());
    return address;
}

void download(void *data, CUdeviceptr from, size_t size)
{
    OK(cuMemcpyDtoH(data, from, size));
}

CUfunction find_kernel(CUmodule module, const char *name)
{
    CUfunction function;
    OK(cuModuleGetFunction(&function, module, name));
    return function;
}

CUresult run_kernel(CUmodule module, const char *name, unsigned blocks, unsigned threads,
                    unsigned shared_bytes, void **arguments)
{
    CUresult result = cuLaunchKernel(find_kernel(module, name), blocks, 1, 1, threads, 1, 1,
                                     shared_bytes, NULL, arguments, NULL);
    return result ? result : cuCtxSynchronize();
}

uint32_t random_bits(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state >> 32;
}

double random_between(uint64_t *state, double low, double high)
{
    return low + (high - low) * random_bits(state) * 0x1p-32;
}
