// The memory that kernels can reach, and what is known about each of its bytes.
#pragma once

#include "support/list.h"

#include <stdbool.h>
#include <stdint.h>

// By the heap's clock.
typedef uint64_t Time;

static inline Time later(Time time, Time other)
{
    return time > other ? time : other;
}

static inline Time earlier(Time time, Time other)
{
    return time < other ? time : other;
}

// The tags of one kind of access: see global_tags.h. `bytes` is NULL until a word is split.
typedef struct {
    uint32_t *words, *bytes;
} History;

typedef enum { ALLOCATION_DEVICE, ALLOCATION_PINNED, ALLOCATION_VARIABLE } AllocationKind;

typedef struct {
    AllocationKind kind;
    int device;
    bool freed;
    uint64_t base, size;
    unsigned char *data;
    unsigned char *initialised; // 1 for each byte that has been written
    History writes, reads;
    unsigned char *touched; // by the running kernel, when it is being counted
} Allocation;

// Set `arena` and zero the rest.
typedef struct {
    Arena *arena;
    // Addresses are never used twice, so that a stale pointer is always caught.
    LIST(Allocation *) slots, pinned;
    uint64_t live_bytes;
    // Tags count from the epoch, and are forgotten before they would overflow.
    Time clock, epoch;
    void *register_files;
    size_t register_file_bytes;
} Heap;

// NULL when the host has no room. Device addresses are not valid on the host.
Allocation *heap_allocate(Heap *heap, AllocationKind kind, int device, uint64_t size);
void heap_free(Heap *heap, Allocation *allocation);

// The allocation from which an address seems to derive, though it be freed or overrun; or NULL.
Allocation *heap_nearest(const Heap *heap, uint64_t address);
// The live allocation that holds the whole range, or NULL.
Allocation *heap_find(const Heap *heap, uint64_t address, uint64_t size);

// Room for the warps of one launch, kept for the next because fresh pages are slow to come by.
void *heap_register_files(Heap *heap, size_t size);

// Returns the new time.
Time heap_tick(Heap *heap);
// Returns the time at which a kernel, or a product of cuBLAS, starts.
Time heap_start_work(Heap *heap);

enum { GLOBAL_TICK = 64 };

// The lowest tag of an access at that time or later. 0 is older than any access.
static inline uint32_t heap_tag(const Heap *heap, Time time)
{
    return (later(time, heap->epoch) - heap->epoch + 1) * GLOBAL_TICK;
}

// A tag for each byte. Only the pages that are used take memory.
__attribute__((returns_nonnull)) uint32_t *heap_byte_tags(const Allocation *allocation);
// Notes an access by cuBLAS, for a kernel that starts before it is over.
void history_note(History *history, const Heap *heap, uint64_t offset, uint64_t size);

// Zeroed memory for the simulator's own needs, to be released with free(). Exits without it.
__attribute__((returns_nonnull, malloc)) void *must_allocate(size_t size);
