// Hands out device addresses. Each allocation has a slot of its own, far above user space.
#include "tests/gpusim/machine/heap.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SLOT_BITS = 36, ALIGNMENT = 256, HOST_ALIGNMENT = 4096 };
enum { LONGEST_HISTORY = UINT32_MAX / GLOBAL_TICK - 1 }; // in ticks
static const uint64_t first_slot = (uint64_t)1 << 60;
// Room on both sides, and no more alignment than the driver promises.
static const uint64_t start_in_slot = ((uint64_t)1 << (SLOT_BITS - 1)) + ALIGNMENT;

void *must_allocate(size_t size)
{
    void *memory = calloc(1, size ? size : 1);
    if (!memory) {
        fputs("gpusim: out of host memory\n", stderr);
        exit(1);
    }
    return memory;
}

static void release_storage(Allocation *allocation)
{
    free(allocation->data);
    free(allocation->initialised);
    free(allocation->writes.words);
    free(allocation->writes.bytes);
    free(allocation->reads.bytes);
    allocation->data = allocation->initialised = NULL;
    allocation->writes = allocation->reads = (History){0};
}

static size_t word_count(const Allocation *allocation)
{
    return allocation->size / 4 + 1;
}

Allocation *heap_allocate(Heap *heap, AllocationKind kind, int device, uint64_t size)
{
    if (size > start_in_slot / 2)
        return NULL;
    Allocation *allocation = NEW(heap->arena, Allocation);
    *allocation = (Allocation){.kind = kind, .device = device, .size = size};
    void *data = NULL;
    bool failed = posix_memalign(&data, kind == ALLOCATION_PINNED ? HOST_ALIGNMENT : 64, size);
    allocation->data = data;
    allocation->initialised = calloc(size, 1);
    allocation->writes.words = calloc(2 * word_count(allocation), sizeof(uint32_t));
    if (failed || !allocation->initialised || !allocation->writes.words) {
        release_storage(allocation);
        return NULL;
    }
    allocation->reads.words = allocation->writes.words + word_count(allocation);
    memset(data, 0xff, size); // NaN in every format
    if (kind == ALLOCATION_PINNED) {
        memset(allocation->initialised, 1, size); // the host's writes cannot be seen
        allocation->base = (uintptr_t)data;
        LIST_PUSH(heap->arena, heap->pinned, allocation);
    } else {
        allocation->base = first_slot + ((uint64_t)heap->slots.count << SLOT_BITS) + start_in_slot;
        LIST_PUSH(heap->arena, heap->slots, allocation);
        heap->live_bytes += size;
    }
    return allocation;
}

void heap_free(Heap *heap, Allocation *allocation)
{
    release_storage(allocation);
    allocation->freed = true;
    if (allocation->kind != ALLOCATION_PINNED)
        heap->live_bytes -= allocation->size;
    for (size_t i = 0; i < heap->pinned.count; i++)
        if (heap->pinned.items[i] == allocation)
            heap->pinned.items[i] = heap->pinned.items[--heap->pinned.count];
}

Allocation *heap_nearest(const Heap *heap, uint64_t address)
{
    uint64_t slot = (address - first_slot) >> SLOT_BITS;
    if (slot < heap->slots.count)
        return heap->slots.items[slot];
    FOR_EACH (allocation, heap->pinned)
        if (address - allocation->base < allocation->size)
            return allocation;
    return NULL;
}

Allocation *heap_find(const Heap *heap, uint64_t address, uint64_t size)
{
    Allocation *allocation = heap_nearest(heap, address);
    if (!allocation || allocation->freed || size > allocation->size)
        return NULL;
    return address - allocation->base <= allocation->size - size ? allocation : NULL;
}

void *heap_register_files(Heap *heap, size_t size)
{
    if (size > heap->register_file_bytes) {
        free(heap->register_files);
        heap->register_files = must_allocate(heap->register_file_bytes = size);
    }
    return heap->register_files;
}

static void forget_history(Allocation *allocation)
{
    if (!allocation->freed)
        memset(allocation->writes.words, 0, 2 * word_count(allocation) * sizeof(uint32_t));
}

static void forget_all(Heap *heap)
{
    FOR_EACH (allocation, heap->slots)
        forget_history(allocation);
    FOR_EACH (allocation, heap->pinned)
        forget_history(allocation);
    heap->epoch = heap->clock;
}

// Forgetting can hide a race, and never invents one.
Time heap_tick(Heap *heap)
{
    if (++heap->clock - heap->epoch == LONGEST_HISTORY)
        forget_all(heap);
    return heap->clock;
}

// Forgetting early makes it rare within a launch.
Time heap_start_work(Heap *heap)
{
    if (heap->clock - heap->epoch > LONGEST_HISTORY / 2)
        forget_all(heap);
    return heap_tick(heap);
}

uint32_t *heap_byte_tags(const Allocation *allocation)
{
    return must_allocate(4 * word_count(allocation) * sizeof(uint32_t));
}

void history_note(History *history, const Heap *heap, uint64_t offset, uint64_t size)
{
    for (uint64_t word = offset / 4; word < (offset + size + 3) / 4; word++)
        history->words[word] = heap_tag(heap, heap->clock);
}
