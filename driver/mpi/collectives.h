// What nnc needs of MPI. It is built as a library of its own, which only a run under mpirun opens.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define COLLECTIVES_LIBRARY "libnnc_mpi.so"
#define COLLECTIVES_SYMBOL "nnc_collectives"

// A failure in any of these ends every rank.
typedef struct {
    // `local` counts the ranks on this machine.
    void (*start)(int *rank, int *count, int *local);
    // Without `success`, it also ends the other ranks, which may be waiting for this one.
    void (*finish)(bool success, int status);
    // In place, and with the same bits on every rank. The elements are floats or doubles.
    void (*sum)(void *values, size_t count, size_t element_bytes);
    // Rank r has counts[r] items from firsts[r] on; afterwards every rank has them all.
    void (*exchange)(void *items, size_t item_bytes, const int *firsts, const int *counts);
} Collectives;
