// What nnc needs of MPI. It is built as a library of its own, which only a run under mpirun opens.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define COLLECTIVES_LIBRARY "libnnc_mpi.so"
#define COLLECTIVES_SYMBOL "nnc_collectives"

// A failure in any of these ends every rank.
typedef struct {
    // Connects the ranks the first time, until the process exits. `local` is this rank's place
    // among those on its machine.
    void (*start)(int *rank, int *count, int *local);
    // Whether the others may be left waiting for this rank. If so, its exit ends them.
    void (*set_abandoned)(bool abandoned);
    // In place, and with the same bits on every rank. The elements are floats or doubles.
    void (*sum)(void *values, size_t count, size_t element_bytes);
    // Rank r has counts[r] items from firsts[r] on; afterwards every rank has them all.
    void (*exchange)(void *items, size_t item_bytes, const int *firsts, const int *counts);
} Collectives;
