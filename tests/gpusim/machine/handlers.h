// Everything that an instruction can do, for the PTX reader to choose from.
#pragma once

#include "tests/gpusim/machine/kernel.h"

// A function of up to four rows, `a`, `b`, `c` and `e`, that leaves its result in all lanes of `d`.
typedef struct {
    const char *name;  // as PTX spells it, with the modifiers that select it
    const char *types; // separated by spaces
    Handler *run;
    Width result, operands[4];
} Operation;

// Each table ends with an empty row.
extern const Operation integer_operations[], float_operations[], conversion_operations[],
    predicate_operations[], collective_operations[];

// Runs `inner` in the rounding mode of <fenv.h> that `immediate` holds.
Handler run_rounded;

// Move `details->values`. Loads extend with zeros.
Handler run_load, run_store;
// Applies the operation `immediate` (an AtomicOperation) with `a` and `b`; `d` gets the old value.
Handler run_atomic;
typedef enum {
    ATOMIC_ADD,
    ATOMIC_ADD_FLOAT,
    ATOMIC_MIN_SIGNED,
    ATOMIC_MAX_SIGNED,
    ATOMIC_MIN,
    ATOMIC_MAX,
    ATOMIC_AND,
    ATOMIC_OR,
    ATOMIC_XOR,
    ATOMIC_INCREMENT,
    ATOMIC_DECREMENT,
    ATOMIC_EXCHANGE,
    ATOMIC_COMPARE_AND_SWAP,
} AtomicOperation;

// Barrier number `b`, for `c` threads or, with 0, all. It leaves the number of votes for the
// predicate `a` in `d`, and the number of threads in `e`. `immediate` is a BarrierUse.
Handler run_barrier;
typedef enum { BARRIER_SYNC_THREADS, BARRIER_SYNC, BARRIER_ARRIVE } BarrierUse;
Handler run_warp_barrier, run_fence, run_proxy_fence, run_trap, run_nothing;
// griddepcontrol
Handler run_wait_for_kernels, run_launch_dependents, run_yield;

// On the mbarrier at `details->address`, with the count `a`. An arrival also expects `b` bytes.
Handler run_mbarrier_init, run_mbarrier_invalidate, run_mbarrier_arrive;
// `d` says whether the phase of parity `a` is over. With `immediate`, it waits for a while.
Handler run_mbarrier_wait;
// The phase waits for the thread's cp.async. With `immediate`, that counts as an arrival.
Handler run_mbarrier_after_copies;

// Copies `a` bytes from `details->source`, and zeros up to `details->element_bytes`.
Handler run_async_copy;
// Waiting leaves the newest `immediate` groups pending.
Handler run_commit_copies, run_wait_for_copies;
Handler run_bulk_copy, run_commit_stores, run_wait_for_stores;

// `immediate` says whether to transpose.
Handler run_load_matrices, run_store_matrices;
// D = A·B + C, 16 by 8. `immediate` is a MatrixFormat; `details->count` is the registers of B.
Handler run_matrix_product;

// `a` and `b` are descriptors, and the predicate `c` says whether to add to the sums.
Handler run_warpgroup_product;
// Waiting leaves the newest `immediate` groups pending.
Handler run_fence_products, run_commit_products, run_wait_for_products;
// Checks the registers of the step's Watch, and then runs the step.
Handler run_watched;
// To `a` registers. `immediate` says whether that is a rise.
Handler run_set_register_limit;
