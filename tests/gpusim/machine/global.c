// Global memory, with checks for bounds, uninitialised reads and races. The checks here are quick,
// and leave whatever looks like a race to global_races.c.
#include "tests/gpusim/machine/global_tags.h"

#include <inttypes.h>
#include <string.h>

static const unsigned char all_initialised[MAX_ACCESS] = {1, 1, 1, 1, 1, 1, 1, 1,
                                                          1, 1, 1, 1, 1, 1, 1, 1};

static Access locate(const Warp *warp, unsigned lane, uint64_t address, unsigned size,
                     const char *name)
{
    const Machine *machine = warp->machine;
    Allocation *allocation = heap_find(machine->heap, address, size);
    if (allocation && allocation->kind != ALLOCATION_PINNED &&
        allocation->device != machine->device)
        warp_fault(warp, lane, FAULT_BOUNDS, "out of bounds: %s of the memory of device %d", name,
                   allocation->device);
    if (allocation)
        return (Access){warp, lane, allocation, address - allocation->base, size, name};
    allocation = heap_nearest(machine->heap, address);
    if (allocation)
        warp_fault(warp, lane, FAULT_BOUNDS, "out of bounds: %s of %u bytes at %s", name, size,
                   global_describe(warp, allocation, address - allocation->base));
    warp_fault(warp, lane, FAULT_BOUNDS,
               "out of bounds: %s of %u bytes at 0x%" PRIx64 ", which is not device memory", name,
               size, address);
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

ALWAYS_INLINE Tags lane_tags(Times times, unsigned lane)
{
    return (Tags){0} + (times.now + lane);
}

// For the four words from byte `at` of a request whose lanes are side by side.
ALWAYS_INLINE Tags consecutive_tags(Times times, unsigned at, unsigned size)
{
    return ((Tags){0, 4, 8, 12} + at) / size + times.now;
}

ALWAYS_INLINE unsigned words_of(unsigned size)
{
    return (size + 3) / 4;
}

// ---- Reading ----

// Notes a read of at most 16 bytes, and returns what looks suspect about it.
ALWAYS_INLINE Tags note_read(const Allocation *allocation, uint64_t offset, Times times, Tags own,
                             bool read_only, unsigned size)
{
    Tags suspect = {memcmp(allocation->initialised + offset, all_initialised, size) != 0};
    uint32_t *read_tags = allocation->reads.words + offset / 4;
    Tags writes = load_tags(allocation->writes.words + offset / 4, words_of(size));
    if (read_only) {
        store_tags(read_tags, (Tags){0} + (times.launch + READ_ONLY), words_of(size));
        return suspect | (Tags)(writes >= times.overlap);
    }
    Tags reads = load_tags(read_tags, words_of(size));
    store_tags(read_tags, with_read(times, reads, own), words_of(size));
    return suspect | unordered(times, writes, own) | (Tags)(reads == times.launch + IN_BYTES);
}

// The quick way to read. It gives up at anything unusual.
ALWAYS_INLINE bool read_plainly(const Warp *warp, Request *request, bool read_only, unsigned size)
{
    Times times = current_times(warp);
    unsigned first = __builtin_ctz(request->lanes);
    Access access = locate(warp, first, request->address[first], size, "read");
    const Allocation allocation = *access.allocation;
    Tags suspect = {0};
    if (has_stride(request, 0)) {
        suspect = note_read(&allocation, access.offset, times, lane_tags(times, SEVERAL_LANES),
                            read_only, size);
        unsigned char value[MAX_ACCESS];
        memcpy(value, allocation.data + access.offset, size);
        for (unsigned lane = 0; lane < LANES; lane++)
            memcpy(request->data + lane * size, value, size);
    } else if (size >= 4 && has_stride(request, size) &&
               holds(&allocation, request->address[0], LANES * size)) {
        for (unsigned at = 0; at < LANES * size; at += MAX_ACCESS)
            suspect |= note_read(&allocation, access.offset + at, times,
                                 consecutive_tags(times, at, size), read_only, MAX_ACCESS);
        memcpy(request->data, allocation.data + access.offset, LANES * size);
    } else {
        FOR_EACH_LANE (lane, request->lanes) {
            uint64_t offset = request->address[lane] - allocation.base;
            if (offset > allocation.size - size)
                return false;
            suspect |=
                note_read(&allocation, offset, times, lane_tags(times, lane), read_only, size);
            memcpy(request->data + lane * size, allocation.data + offset, size);
        }
    }
    return !any_tag(suspect);
}

static bool read_quickly(const Warp *warp, Request *request)
{
    unsigned size = request->size;
    if (request->read_only)
        return WITH_CONSTANT_SIZE(size, read_plainly, warp, request, true);
    if (request->ordered || (size < 4 && warp->machine->kernel->stores_bytes))
        return false;
    return WITH_CONSTANT_SIZE(size, read_plainly, warp, request, false);
}

// Returns where the bytes are.
static void *check_initialised(Access access, unsigned unused_bytes)
{
    const unsigned char *initialised = access.allocation->initialised + access.offset;
    bool allowed = access.warp->machine->checks.allow_uninitialised;
    for (unsigned byte = 0; byte < access.size && !allowed; byte++)
        if (!initialised[byte] && !(unused_bytes >> byte & 1))
            warp_fault(access.warp, access.lane, FAULT_UNINITIALISED,
                       "uninitialised read of %u bytes at %s", access.size,
                       global_describe(access.warp, access.allocation, access.offset));
    return access.allocation->data + access.offset;
}

static void read_carefully(const Warp *warp, Request *request)
{
    unsigned size = request->size;
    FOR_EACH_LANE (lane, request->lanes) {
        Access access = locate(warp, lane, request->address[lane], size, "read");
        memcpy(request->data + lane * size, check_initialised(access, request->unused_bytes), size);
        if (request->read_only)
            examine_read_only(access, request->unused_bytes);
        else if (!request->ordered)
            examine_read(access, request->unused_bytes);
    }
}

void global_read(Warp *warp, Request *request)
{
    if (!read_quickly(warp, request))
        read_carefully(warp, request);
    grid_synchronise(warp, false, request->ordered);
    traffic_count_global(warp->machine, request, false);
}

// The largest access, of at most 16 bytes, that starts what is left of a span.
static unsigned next_size(unsigned left)
{
    return left >= MAX_ACCESS ? MAX_ACCESS : 1U << (31 - __builtin_clz(left));
}

void global_read_bytes(Warp *warp, unsigned lane, uint64_t address, void *to, unsigned size)
{
    Times times = current_times(warp);
    Access whole = locate(warp, lane, address, size, "read"), part = whole;
    for (; part.offset < whole.offset + size; part.offset += part.size) {
        part.size = next_size(whole.offset + size - part.offset);
        if (part.size == MAX_ACCESS &&
            !any_tag(note_read(part.allocation, part.offset, times, lane_tags(times, lane), false,
                               MAX_ACCESS)))
            continue;
        check_initialised(part, 0);
        examine_read(part, 0);
    }
    memcpy(to, whole.allocation->data + whole.offset, size);
}

void global_read_span(Warp *warp, unsigned lane, uint64_t address, void *to, unsigned size)
{
    if (!size)
        return;
    global_read_bytes(warp, lane, address, to, size);
    traffic_count_span(warp->machine, address, size, false);
}

// ---- Writing ----

ALWAYS_INLINE Tags suspect_write(const Allocation *allocation, uint64_t offset, Times times,
                                 Tags own, unsigned size)
{
    return unordered(times, load_tags(allocation->reads.words + offset / 4, words_of(size)), own) |
           unordered(times, load_tags(allocation->writes.words + offset / 4, words_of(size)), own);
}

ALWAYS_INLINE void write_bytes(const Allocation *allocation, uint64_t offset, const void *value,
                               unsigned size)
{
    memcpy(allocation->data + offset, value, size);
    memset(allocation->initialised + offset, 1, size);
}

ALWAYS_INLINE void write_plainly(const Access *access, Times times, const void *value,
                                 unsigned size)
{
    Allocation *allocation = access->allocation;
    uint64_t offset = access->offset;
    Tags own = lane_tags(times, access->lane);
    if (size >= 4) {
        if (any_tag(suspect_write(allocation, offset, times, own, size)))
            examine_write(*access, value);
        store_tags(allocation->writes.words + offset / 4, own, size / 4);
    } else {
        uint32_t *tags = split_word(allocation, &allocation->writes, offset, times);
        if (any_tag(unordered(times, load_tags(tags, size), own) |
                    unordered(times, (Tags){allocation->reads.words[offset / 4]}, own)))
            examine_write(*access, value);
        store_tags(tags, own, size);
    }
    write_bytes(allocation, offset, value, size);
}

// The quick way to write, for lanes that are side by side.
ALWAYS_INLINE bool write_consecutive(const Access *first, const Request *request, Times times,
                                     unsigned size)
{
    const Allocation allocation = *first->allocation;
    if (size < 4 || !has_stride(request, size) ||
        !holds(&allocation, request->address[0], LANES * size))
        return false;
    Tags suspect = {0};
    for (unsigned at = 0; at < LANES * size; at += MAX_ACCESS)
        suspect |= suspect_write(&allocation, first->offset + at, times,
                                 consecutive_tags(times, at, size), MAX_ACCESS);
    if (any_tag(suspect))
        return false;
    for (unsigned at = 0; at < LANES * size; at += MAX_ACCESS)
        store_tags(allocation.writes.words + (first->offset + at) / 4,
                   consecutive_tags(times, at, size), 4);
    write_bytes(&allocation, first->offset, request->data, LANES * size);
    return true;
}

ALWAYS_INLINE void write_lanes(const Warp *warp, const Request *request, unsigned size)
{
    Times times = current_times(warp);
    unsigned first = __builtin_ctz(request->lanes);
    Access access = locate(warp, first, request->address[first], size, "write");
    if (!request->ordered && write_consecutive(&access, request, times, size))
        return;
    FOR_EACH_LANE (lane, request->lanes) {
        if (!holds(access.allocation, request->address[lane], size))
            access = locate(warp, lane, request->address[lane], size, "write");
        access.lane = lane;
        access.offset = request->address[lane] - access.allocation->base;
        const unsigned char *value = request->data + lane * size;
        if (request->ordered) {
            examine_synchronised_write(access);
            write_bytes(access.allocation, access.offset, value, size);
        } else {
            write_plainly(&access, times, value, size);
        }
    }
}

void global_write(Warp *warp, const Request *request)
{
    WITH_CONSTANT_SIZE(request->size, write_lanes, warp, request);
    grid_synchronise(warp, request->ordered, false);
    traffic_count_global(warp->machine, request, true);
}

void global_write_span(Warp *warp, unsigned lane, uint64_t address, const void *from, unsigned size)
{
    if (!size)
        return;
    Times times = current_times(warp);
    Access part = locate(warp, lane, address, size, "write");
    for (unsigned done = 0; done < size; done += part.size, part.offset += part.size) {
        part.size = next_size(size - done);
        WITH_CONSTANT_SIZE(part.size, write_plainly, &part, times, (const char *)from + done);
    }
    traffic_count_span(warp->machine, address, size, true);
}

// ---- Atomics ----

// Like reads, atomics race with plain writes and not with one another.
void *global_atomic(Warp *warp, unsigned lane, uint64_t address, unsigned size)
{
    Access access = locate(warp, lane, address, size, "atomic update");
    void *operand = check_initialised(access, 0);
    examine_synchronised_write(access);
    examine_read(access, 0);
    return operand;
}
