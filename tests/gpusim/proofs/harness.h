// What the simulator's tests share. Check runs each test in a process of its own, so each has a
// fresh driver; kernels are compiled once, before that.
#pragma once

#include "support/arena.h"
#include "tests/unit/suite.h"

#include <cuda.h>
#include <stdint.h>

enum { SKIPPED = 77 };

#define EXPECT(call, result)                                                                \
    do {                                                                                    \
        CUresult returned = (call);                                                         \
        ck_assert_msg(returned == (result), "%s gave %d: %s", #call, returned, messages()); \
    } while (0)
#define OK(call) EXPECT(call, CUDA_SUCCESS)

typedef struct {
    const char *ptx;
    char *cubin; // with the PTX after it
    size_t cubin_size;
} Images;

// Compiles a file of kernels/ for "compute_80", or for "sm_80" to get a cubin too.
Images compile(const char *name, const char *architecture);

// Makes the primary context current, and from then on keeps what is written to stderr.
CUcontext start_driver(void);
CUmodule start_with(const void *image);
const char *messages(void);
void expect_message(const char *part);

// To be called before the driver starts. The second returns the report so far.
void ask_for_report(void);
const char *read_report(void);
void expect_in_report(const char *part);

CUdeviceptr upload(const void *data, size_t size);
// Memory that nothing has written.
CUdeviceptr allocate(size_t size);
CUdeviceptr allocate_zeros(size_t size);
void download(void *data, CUdeviceptr from, size_t size);

CUfunction find_kernel(CUmodule module, const char *name);
// Launches a row of blocks, and waits. The arguments are pointers to the kernel's.
CUresult run_kernel(CUmodule module, const char *name, unsigned blocks, unsigned threads,
                    unsigned shared_bytes, void **arguments);
#define RUN(module, name, blocks, threads, ...) \
    run_kernel(module, name, blocks, threads, 0, (void *[]){__VA_ARGS__})

// The same numbers on every machine.
uint32_t random_bits(uint64_t *state);
double random_between(uint64_t *state, double low, double high);
