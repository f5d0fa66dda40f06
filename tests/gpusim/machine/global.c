// Global memory, with checks for bounds, uninitialised reads, and races between blocks and between
// the warps of a block. Races are tracked for whole 4-byte words only.
#include "tests/gpusim/machine/memory.h"
#include "tests/gpusim/machine/tags.h"

#include <inttypes.h>
#include <string.h>

static const unsigned char all_initialised[MAX_ACCESS] = {1, 1, 1, 1, 1, 1, 1, 1,
                                                          1, 1, 1, 1, 1, 1, 1, 1};

// The times of the accesses that nothing orders before the running warp's: those of earlier blocks,
// and those of this block's earlier warps since its last barrier.
typedef struct {
    uint32_t launch, earlier_blocks, barrier, earlier_warps, now;
} Times;

ALWAYS_INLINE Times current_times(const Machine *machine)
{
    uint32_t now = machine->heap->clock;
    return (Times){machine->launch_time, machine->block_time - machine->launch_time,
                   machine->barrier_time, now - machine->barrier_time, now};
}

ALWAYS_INLINE Tags unordered(Times times, Tags tags)
{
    return (Tags)((tags - times.launch < times.earlier_blocks) |
                  (tags - times.barrier < times.earlier_warps));
}

static bool is_unordered(const Machine *machine, uint32_t time)
{
    return any_tag(unordered(current_times(machine), (Tags){time}));
}

static const char *describe(const Warp *warp, const Allocation *allocation, uint64_t address)
{
    return arena_format(
        warp->machine->arena, "offset %" PRId64 " of a %sglobal allocation of %" PRIu64 " bytes",
        (int64_t)(address - allocation->base), allocation->freed ? "freed " : "", allocation->size);
}

static Allocation *locate(const Warp *warp, unsigned lane, uint64_t address, unsigned size,
                          const char *access)
{
    const Machine *machine = warp->machine;
    Allocation *allocation = heap_find(machine->heap, address, size);
    if (allocation && allocation->kind != ALLOCATION_PINNED &&
        allocation->device != machine->device)
        warp_fault(warp, lane, FAULT_BOUNDS, "out of bounds: %s of the memory of device %d", access,
                   allocation->device);
    if (allocation)
        return allocation;
    allocation = heap_nearest(machine->heap, address);
    if (allocation)
        warp_fault(warp, lane, FAULT_BOUNDS, "out of bounds: %s of %u bytes at %s", access, size,
                   describe(warp, allocation, address));
    warp_fault(warp, lane, FAULT_BOUNDS,
               "out of bounds: %s of %u bytes at 0x%" PRIx64 ", which is not device memory", access,
               size, address);
}

static size_t block_at(const Machine *machine, uint32_t time)
{
    size_t low = 0, high = machine->blocks.count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(machine->blocks.items[middle].start <= time ? &low : &high) = middle;
    }
    return low;
}

// Faults, unless a fence and an atomic order the earlier access after all.
static void suspect_race(const Warp *warp, unsigned lane, const Allocation *allocation,
                         uint64_t offset, uint32_t time, const char *access, const char *earlier)
{
    const Machine *machine = warp->machine;
    size_t block = block_at(machine, time);
    if (machine->checks.allow_races ||
        (machine->acquired && time <= machine->blocks.items[block].published))
        return;
    const char *where = describe(warp, allocation, allocation->base + offset);
    if (time >= machine->block_time)
        warp_fault(warp, lane, FAULT_RACE,
                   "global-memory race: %s at %s, which another warp %s since the last barrier",
                   access, where, earlier);
    warp_fault(warp, lane, FAULT_RACE, "global-memory race: %s at %s, which block %s %s", access,
               where, coordinates_text(machine, block, machine->launch->grid), earlier);
}

// Notes a read of at most 16 bytes, and returns what looks suspect about it.
ALWAYS_INLINE Tags note_read(const Allocation *allocation, uint64_t offset, Times times,
                             unsigned size)
{
    Tags suspect = {memcmp(allocation->initialised + offset, all_initialised, size) != 0};
    if (size < 4)
        return suspect;
    uint32_t *read_times = allocation->read_times + offset / 4;
    Tags reads = load_tags(read_times, size / 4);
    store_tags(read_times, choose_tags(unordered(times, reads), reads, (Tags){0} + times.now),
               size / 4);
    return suspect | unordered(times, load_tags(allocation->write_times + offset / 4, size / 4));
}

ALWAYS_INLINE Tags suspect_write(const Allocation *allocation, uint64_t offset, Times times,
                                 unsigned size)
{
    if (size < 4)
        return (Tags){0};
    return unordered(times, load_tags(allocation->read_times + offset / 4, size / 4)) |
           unordered(times, load_tags(allocation->write_times + offset / 4, size / 4));
}

static bool is_unused(unsigned unused_bytes, uint64_t byte)
{
    return byte < MAX_ACCESS && unused_bytes >> byte & 1;
}

// Checks one lane's read with all care, and returns where its bytes are.
static void *examine_read(const Warp *warp, unsigned lane, uint64_t address, unsigned size,
                          unsigned unused_bytes, bool ordered, const char *access)
{
    const Machine *machine = warp->machine;
    const Allocation *allocation = locate(warp, lane, address, size, access);
    uint64_t offset = address - allocation->base;
    for (unsigned byte = 0; byte < size && !machine->checks.allow_uninitialised; byte++)
        if (!allocation->initialised[offset + byte] && !is_unused(unused_bytes, byte))
            warp_fault(warp, lane, FAULT_UNINITIALISED, "uninitialised read of %u bytes at %s",
                       size, describe(warp, allocation, address));
    if (!ordered && any_tag(note_read(allocation, offset, current_times(machine), size)))
        for (uint64_t word = offset / 4; word < offset / 4 + size / 4; word++)
            if (is_unordered(machine, allocation->write_times[word]) &&
                !is_unused(unused_bytes, 4 * word - offset))
                suspect_race(warp, lane, allocation, offset, allocation->write_times[word], access,
                             "wrote");
    return allocation->data + offset;
}

// Writers that agree on the value do no harm to one another.
static void examine_write(const Warp *warp, unsigned lane, const Allocation *allocation,
                          uint64_t offset, const void *value, unsigned size)
{
    for (uint64_t word = offset / 4; word < offset / 4 + size / 4; word++) {
        uint32_t read = allocation->read_times[word], written = allocation->write_times[word];
        if (is_unordered(warp->machine, read))
            suspect_race(warp, lane, allocation, offset, read, "write", "read");
        if (is_unordered(warp->machine, written) &&
            memcmp(allocation->data + offset, value, size) != 0)
            suspect_race(warp, lane, allocation, offset, written, "write", "wrote");
    }
}

ALWAYS_INLINE bool holds(const Allocation *allocation, uint64_t address, unsigned size)
{
    return allocation->size >= size && address - allocation->base <= allocation->size - size;
}

// Whether all lanes take part, with their addresses so many bytes apart.
ALWAYS_INLINE bool has_stride(const Request *request, uint64_t stride)
{
    uint64_t differences = 0;
    for (uint64_t lane = 0; lane < LANES; lane++)
        differences |= request->address[lane] - lane * stride - request->address[0];
    return !differences && request->lanes == ALL_LANES;
}

// The quick way to read. It gives up at anything unusual.
ALWAYS_INLINE bool read_plainly(const Warp *warp, Request *request, unsigned size)
{
    Times times = current_times(warp->machine);
    unsigned first = __builtin_ctz(request->lanes);
    const Allocation allocation = *locate(warp, first, request->address[first], size, "read");
    uint64_t start = request->address[first] - allocation.base;
    Tags suspect = {0};
    if (has_stride(request, 0)) {
        suspect = note_read(&allocation, start, times, size);
        unsigned char value[MAX_ACCESS];
        memcpy(value, allocation.data + start, size);
        for (unsigned lane = 0; lane < LANES; lane++)
            memcpy(request->data + lane * size, value, size);
    } else if (size >= 4 && has_stride(request, size) &&
               holds(&allocation, request->address[0], LANES * size)) {
        for (unsigned at = 0; at < LANES * size; at += MAX_ACCESS)
            suspect |= note_read(&allocation, start + at, times, MAX_ACCESS);
        memcpy(request->data, allocation.data + start, LANES * size);
    } else {
        FOR_EACH_LANE(lane, request->lanes)
        {
            uint64_t offset = request->address[lane] - allocation.base;
            if (offset > allocation.size - size)
                return false;
            suspect |= note_read(&allocation, offset, times, size);
            memcpy(request->data + lane * size, allocation.data + offset, size);
        }
    }
    return !any_tag(suspect);
}

ALWAYS_INLINE void write_bytes(const Allocation *allocation, uint64_t offset, const void *value,
                               uint32_t time, unsigned size)
{
    memcpy(allocation->data + offset, value, size);
    memset(allocation->initialised + offset, 1, size);
    for (unsigned word = 0; word < size / 4; word++)
        allocation->write_times[offset / 4 + word] = time;
}

ALWAYS_INLINE void write_lanes(const Warp *warp, const Request *request, unsigned size)
{
    Times times = current_times(warp->machine);
    uint32_t time = request->ordered ? 0 : times.now;
    unsigned first = __builtin_ctz(request->lanes);
    Allocation allocation = *locate(warp, first, request->address[first], size, "write");
    if (size >= 4 && has_stride(request, size) &&
        holds(&allocation, request->address[0], LANES * size)) {
        uint64_t start = request->address[0] - allocation.base;
        Tags suspect = {0};
        for (unsigned at = 0; at < LANES * size; at += MAX_ACCESS)
            suspect |= suspect_write(&allocation, start + at, times, MAX_ACCESS);
        if (!any_tag(suspect)) {
            write_bytes(&allocation, start, request->data, time, LANES * size);
            return;
        }
    }
    FOR_EACH_LANE(lane, request->lanes)
    {
        if (!holds(&allocation, request->address[lane], size))
            allocation = *locate(warp, lane, request->address[lane], size, "write");
        uint64_t offset = request->address[lane] - allocation.base;
        const unsigned char *value = request->data + lane * size;
        if (any_tag(suspect_write(&allocation, offset, times, size)) && !request->ordered)
            examine_write(warp, lane, &allocation, offset, value, size);
        write_bytes(&allocation, offset, value, time, size);
    }
}

void global_synchronise(Machine *machine, bool writes, bool reads)
{
    if (writes && machine->fenced)
        LIST_LAST(machine->blocks).published = machine->heap->clock;
    machine->acquired |= reads;
}

void global_read(Warp *warp, Request *request)
{
    unsigned size = request->size;
    if (request->ordered || !WITH_CONSTANT_SIZE(size, read_plainly, warp, request))
        FOR_EACH_LANE(lane, request->lanes)
    memcpy(request->data + lane * size,
           examine_read(warp, lane, request->address[lane], size, request->unused_bytes,
                        request->ordered, "read"),
           size);
    global_synchronise(warp->machine, false, request->ordered);
    traffic_count_global(warp->machine, request, false);
}

void global_write(Warp *warp, const Request *request)
{
    WITH_CONSTANT_SIZE(request->size, write_lanes, warp, request);
    global_synchronise(warp->machine, request->ordered, false);
    traffic_count_global(warp->machine, request, true);
}

// Like reads, atomics race with plain writes and not with one another.
void *global_atomic(Warp *warp, unsigned lane, uint64_t address, unsigned size)
{
    return examine_read(warp, lane, address, size, 0, false, "atomic update");
}

void global_read_bytes(Warp *warp, unsigned lane, uint64_t address, void *to, unsigned size)
{
    memcpy(to, examine_read(warp, lane, address, size, 0, false, "read"), size);
}
