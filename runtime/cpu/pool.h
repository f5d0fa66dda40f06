// Threads that share one loop at a time. One thread at a time may use a pool.
#pragma once

#include "runtime/core/call.h"

#include <stddef.h>

enum { NNC_MAX_THREADS = 1024 };

typedef struct nnc_pool nnc_pool;

// The cores that this process may use, within its container's quota.
int nnc_available_cores(void);

// `threads` counts the caller; the others start with the first loop that is worth sharing.
// Returns NULL when out of memory.
nnc_pool *nnc_pool_create(int threads, size_t scratch_bytes);
void nnc_pool_destroy(nnc_pool *pool);

// As nnc_call's `parallel`. Tasks run in the caller's floating-point mode.
void nnc_pool_run(nnc_pool *pool, nnc_task *task, const void *arguments, int64_t count,
                  int64_t work);

// The calling thread's.
char *nnc_pool_scratch(const nnc_pool *pool);
// Every thread's.
void nnc_pool_fill_scratch(nnc_pool *pool, unsigned char byte);
