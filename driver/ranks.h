// The processes that mpirun started. Without it there is one, and all of this does nothing.
#pragma once

#include "driver/mpi/collectives.h"
#include "support/arena.h"

#include <stdint.h>

// Zeroed, it is a process on its own.
typedef struct {
    const Collectives *collectives;
    int rank, count;
    int local; // its place among the ranks on its machine
} Ranks;

// Returns what went wrong, or NULL.
const char *ranks_start(Arena *arena, Ranks *ranks);
// Says how this rank's part of their common work ended.
void ranks_leave(const Ranks *ranks, bool succeeded);
// The ranks on a machine take its GPUs in turn.
int ranks_gpu(const Ranks *ranks);

static inline bool ranks_are_many(const Ranks *ranks)
{
    return ranks->count > 1;
}

// The first of `total` items that falls to a part, if they are cut evenly into `parts`.
int64_t first_of_part(int64_t total, int parts, int part);

// Every rank must make these calls together.
void ranks_sum(const Ranks *ranks, void *values, size_t count, size_t element_bytes);
bool ranks_any(const Ranks *ranks, bool condition);
// Whether all give the same bytes.
bool ranks_agree(const Ranks *ranks, const void *data, size_t size);
// Each rank has its own part of the items in place, and gets the others'.
void ranks_exchange(const Ranks *ranks, void *items, int64_t total, size_t item_bytes);
