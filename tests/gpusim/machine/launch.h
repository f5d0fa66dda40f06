// Runs one kernel over a grid: all that the driver needs of the machine.
#pragma once

#include "tests/gpusim/machine/heap.h"
#include "tests/gpusim/machine/kernel.h"

typedef enum {
    FAULT_NONE,
    FAULT_BOUNDS,
    FAULT_ALIGNMENT,
    FAULT_UNINITIALISED,
    FAULT_RACE,
    FAULT_DIVERGENCE,
    FAULT_ILLEGAL,
    FAULT_TRAP,
} Fault;

typedef struct {
    uint64_t sectors;      // 32-byte sectors, summed over the requests of warps
    uint64_t bytes;        // the distinct bytes of each request, summed likewise
    uint64_t unique_bytes; // each byte once for the whole launch
} Traffic;

typedef struct {
    uint64_t instructions[CATEGORY_COUNT]; // one for each warp that issues it
    Traffic loads, stores;
    uint64_t shared_transactions, bank_conflicts;
    uint64_t tensor_multiply_adds, tma_loaded_bytes, tma_stored_bytes;
} Counters;

typedef struct {
    bool allow_uninitialised, allow_races;
    bool count_traffic;
} Checks;

typedef struct {
    const Kernel *kernel;
    uint32_t grid[3], block[3];
    uint32_t dynamic_shared_bytes;
    const unsigned char *parameters;
    unsigned registers; // of a thread, when it starts
    // When not 0, work from this time on may be running until the kernel waits for it.
    Time overlap_time;
    bool cooperative; // all its blocks run at once
} Launch;

static inline size_t launch_blocks(const Launch *launch)
{
    return (size_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
}

typedef struct {
    Fault fault;
    char message[1024];
    Counters counters;
    Time overlap_time; // for the next launch, if that may start early
} Outcome;

void launch_run(const Launch *launch, Heap *heap, int device, Checks checks, Outcome *outcome);
