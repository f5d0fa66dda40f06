// Shared memory, with checks for bounds, uninitialised reads and races. Two accesses by different
// threads race unless a barrier lies between them, or within a warp a __syncwarp.
#include "tests/gpusim/machine/memory.h"
#include "tests/gpusim/machine/tags.h"

#include <inttypes.h>
#include <string.h>

// A tag is a time, in units of TICK, plus a thread. SEVERAL marks reads by more than one lane.
enum { THREAD_BITS = 1023, SEVERAL = 1024, TICK = 2048 };
// Write tags that seem to lie in the future, so that the test for races finds them too.
#define NEVER_WRITTEN (UINT32_MAX - 2)
#define BEING_COPIED (UINT32_MAX - 1)
#define BETWEEN_VARIABLES UINT32_MAX

static uint32_t granule_count(const SharedMemory *shared, uint32_t bytes)
{
    return (bytes + (1U << shared->granule_shift) - 1) >> shared->granule_shift;
}

static void set_write_tags(SharedMemory *shared, Extent extent, uint32_t tag)
{
    uint32_t *tags = shared->writes + (extent.offset >> shared->granule_shift);
    for (uint32_t i = 0, count = granule_count(shared, extent.size); i < count; i++)
        tags[i] = tag;
}

void shared_create(Machine *machine)
{
    SharedMemory *shared = &machine->shared;
    shared->size = machine->kernel->dynamic_shared_start + machine->launch->dynamic_shared_bytes;
    shared->granule_shift = __builtin_ctz(machine->kernel->smallest_shared_access);
    shared->data = arena_allocate(machine->arena, shared->size, 1);
    shared->writes = NEW_ARRAY(machine->arena, uint32_t, granule_count(shared, shared->size));
    shared->reads = NEW_ARRAY(machine->arena, uint32_t, granule_count(shared, shared->size));
    set_write_tags(shared, (Extent){0, shared->size}, BETWEEN_VARIABLES);
}

static void forget_variable(SharedMemory *shared, Extent extent)
{
    set_write_tags(shared, extent, NEVER_WRITTEN);
    memset(shared->data + extent.offset, 0xff, extent.size);
}

void shared_start_block(Machine *machine)
{
    SharedMemory *shared = &machine->shared;
    FOR_EACH (variable, machine->kernel->shared_variables)
        forget_variable(shared, variable);
    forget_variable(shared, (Extent){machine->kernel->dynamic_shared_start,
                                     machine->launch->dynamic_shared_bytes});
}

void shared_pass_barrier(SharedMemory *shared)
{
    if (shared->now > UINT32_MAX / 4) {
        for (uint32_t i = 0; i < granule_count(shared, shared->size); i++) {
            shared->reads[i] = 0;
            shared->writes[i] = shared->writes[i] < NEVER_WRITTEN ? 0 : shared->writes[i];
        }
        shared->now = 0;
    }
    shared->barrier_time = shared->now += TICK;
}

void shared_start_turn(SharedMemory *shared)
{
    shared->turn_time = shared->now += TICK;
}

void shared_synchronise_warp(SharedMemory *shared)
{
    shared->now += TICK;
}

ALWAYS_INLINE Tags by_earlier_warp(const SharedMemory *shared, Tags tags)
{
    return (Tags)(tags - shared->barrier_time < shared->turn_time - shared->barrier_time);
}

ALWAYS_INLINE Tags by_other_lane(const SharedMemory *shared, Tags tags, uint32_t own)
{
    return (Tags)((tags >= shared->now) & (tags != own));
}

ALWAYS_INLINE Tags unordered(const SharedMemory *shared, Tags tags, uint32_t own)
{
    return by_earlier_warp(shared, tags) | by_other_lane(shared, tags, own);
}

static bool is_unordered(const SharedMemory *shared, uint32_t tag, uint32_t own)
{
    return any_tag(unordered(shared, (Tags){tag}, own));
}

ALWAYS_INLINE uint32_t own_tag(const Warp *warp, unsigned lane)
{
    return warp->machine->shared.now + warp->first_thread + lane;
}

// Says where an address lies, by the variable that starts nearest below it.
static const char *describe(const Machine *machine, uint64_t address)
{
    Extent nearest = {machine->kernel->dynamic_shared_start, machine->launch->dynamic_shared_bytes};
    const char *kind = "dynamic shared memory";
    FOR_EACH_REVERSED (variable, machine->kernel->shared_variables) {
        if (address + SHARED_GAP / 2 < nearest.offset || !nearest.size) {
            nearest = variable;
            kind = "a shared variable";
        }
    }
    return arena_format(machine->arena, "offset %" PRId64 " of %s of %u bytes",
                        (int64_t)(address - nearest.offset), kind, nearest.size);
}

static _Noreturn void out_of_bounds(const Warp *warp, unsigned lane, uint64_t address,
                                    const char *access)
{
    warp_fault(warp, lane, FAULT_BOUNDS, "out of bounds: %s at %s", access,
               describe(warp->machine, address));
}

static void report_race(const Warp *warp, unsigned lane, uint64_t address, uint32_t tag,
                        const char *access, const char *earlier)
{
    const Machine *machine = warp->machine;
    if (machine->checks.allow_races)
        return;
    if (tag == BEING_COPIED)
        warp_fault(warp, lane, FAULT_RACE,
                   "shared-memory race: %s at %s, where a cp.async has not been waited for", access,
                   describe(machine, address));
    warp_fault(warp, lane, FAULT_RACE,
               "shared-memory race: %s at %s, which thread %s%s %s with no barrier between", access,
               describe(machine, address),
               coordinates_text(machine, tag & THREAD_BITS, machine->launch->block),
               tag & SEVERAL ? " and others" : "", earlier);
}

// The slow halves of the checks, for accesses that the quick halves suspect.
static void examine_read(const Warp *warp, unsigned lane, uint64_t address, unsigned size,
                         unsigned unused_bytes)
{
    const SharedMemory *shared = &warp->machine->shared;
    for (uint64_t at = address; at < address + size; at += 1U << shared->granule_shift) {
        uint32_t tag = shared->writes[at >> shared->granule_shift];
        if (tag == BETWEEN_VARIABLES)
            out_of_bounds(warp, lane, at, "read");
        unsigned granule = (1U << (1U << shared->granule_shift)) - 1;
        if ((unused_bytes >> (at - address) & granule) == granule)
            continue;
        if (tag == NEVER_WRITTEN && !warp->machine->checks.allow_uninitialised)
            warp_fault(warp, lane, FAULT_UNINITIALISED,
                       "uninitialised read at %s (or a barrier is missing after its write)",
                       describe(warp->machine, at));
        if (tag != NEVER_WRITTEN && is_unordered(shared, tag, own_tag(warp, lane)))
            report_race(warp, lane, at, tag, "read", "wrote");
    }
}

// Writers that agree on the value do no harm to one another.
static void examine_write(const Warp *warp, unsigned lane, uint64_t address, const void *value,
                          unsigned size)
{
    const SharedMemory *shared = &warp->machine->shared;
    uint32_t own = own_tag(warp, lane);
    for (uint64_t at = address; at < address + size; at += 1U << shared->granule_shift) {
        uint32_t written = shared->writes[at >> shared->granule_shift];
        uint32_t read = shared->reads[at >> shared->granule_shift];
        if (written == BETWEEN_VARIABLES)
            out_of_bounds(warp, lane, at, "write");
        if (is_unordered(shared, read, own))
            report_race(warp, lane, at, read, "write", "read");
        if (written != NEVER_WRITTEN && is_unordered(shared, written, own) &&
            memcmp(shared->data + address, value, size) != 0)
            report_race(warp, lane, at, written, "write", "wrote");
    }
}

// Returns what looks suspect. `shared` is a copy that the compiler may keep in registers. An
// earlier warp's read is kept: it is unordered with all that follows before the barrier.
ALWAYS_INLINE Tags note_read(const SharedMemory *shared, uint64_t address, uint32_t own,
                             unsigned shift, unsigned size)
{
    Tags suspect = {0};
    for (unsigned i = 0, count = size >> shift; i < count; i += 4) {
        size_t granule = (address >> shift) + i;
        suspect |= unordered(shared, load_tags(shared->writes + granule, count), own);
        Tags reads = load_tags(shared->reads + granule, count);
        Tags joined =
            choose_tags(by_other_lane(shared, reads, own), reads | SEVERAL, (Tags){0} + own);
        store_tags(shared->reads + granule,
                   choose_tags(by_earlier_warp(shared, reads), reads, joined), count);
    }
    return suspect;
}

ALWAYS_INLINE void read_lanes(Warp *warp, Request *request, unsigned shift, unsigned size)
{
    const SharedMemory shared = warp->machine->shared;
    uint32_t first_tag = own_tag(warp, 0);
    Tags suspect = {0};
    uint64_t previous = UINT64_MAX, before_that = UINT64_MAX;
    FOR_EACH_LANE(lane, request->lanes)
    {
        uint64_t address = request->address[lane];
        if (address > shared.size - size)
            out_of_bounds(warp, lane, address, "read");
        memcpy(request->data + lane * size, shared.data + address, size);
        // A third reader of one place changes nothing.
        if (address != before_that || address != previous)
            suspect |= note_read(&shared, address, first_tag + lane, shift, size);
        before_that = previous;
        previous = address;
    }
    if (any_tag(suspect))
        FOR_EACH_LANE(lane, request->lanes)
    examine_read(warp, lane, request->address[lane], size, request->unused_bytes);
}

ALWAYS_INLINE void write_lanes(Warp *warp, const Request *request, unsigned shift, unsigned size)
{
    const SharedMemory shared = warp->machine->shared;
    uint32_t first_tag = own_tag(warp, 0);
    unsigned count = size >> shift;
    FOR_EACH_LANE(lane, request->lanes)
    {
        uint64_t address = request->address[lane];
        if (address > shared.size - size)
            out_of_bounds(warp, lane, address, "write");
        uint32_t *writes = shared.writes + (address >> shift), own = first_tag + lane;
        const uint32_t *reads = shared.reads + (address >> shift);
        Tags suspect = {0};
        for (unsigned i = 0; i < count; i += 4) {
            Tags written = load_tags(writes + i, count);
            suspect |= unordered(&shared, load_tags(reads + i, count), own) |
                       (unordered(&shared, written, own) & (Tags)(written != NEVER_WRITTEN));
        }
        if (any_tag(suspect))
            examine_write(warp, lane, address, request->data + lane * size, size);
        for (unsigned i = 0; i < count; i += 4)
            store_tags(writes + i, (Tags){0} + own, count);
        memcpy(shared.data + address, request->data + lane * size, size);
    }
}

void shared_read(Warp *warp, Request *request)
{
    unsigned shift = warp->machine->shared.granule_shift;
    if (shift == 2)
        WITH_CONSTANT_SIZE(request->size, read_lanes, warp, request, 2);
    else if (shift == 1)
        WITH_CONSTANT_SIZE(request->size, read_lanes, warp, request, 1);
    else
        read_lanes(warp, request, shift, request->size);
    traffic_count_shared(warp->machine, request);
}

void shared_write(Warp *warp, const Request *request)
{
    unsigned shift = warp->machine->shared.granule_shift;
    if (shift == 2)
        WITH_CONSTANT_SIZE(request->size, write_lanes, warp, request, 2);
    else
        write_lanes(warp, request, shift, request->size);
    traffic_count_shared(warp->machine, request);
}

// Like reads, atomics race with plain writes and not with one another.
void *shared_atomic(Warp *warp, unsigned lane, uint64_t address, unsigned size)
{
    const SharedMemory *shared = &warp->machine->shared;
    if (address > shared->size - size)
        out_of_bounds(warp, lane, address, "atomic update");
    if (any_tag(note_read(shared, address, own_tag(warp, lane), shared->granule_shift, size)))
        examine_read(warp, lane, address, size, 0);
    return shared->data + address;
}

void shared_begin_copy(Warp *warp, const Request *request)
{
    shared_write(warp, request);
    FOR_EACH_LANE(lane, request->lanes)
    set_write_tags(&warp->machine->shared, (Extent){request->address[lane], request->size},
                   BEING_COPIED);
}

void shared_end_copy(Warp *warp, unsigned lane, uint32_t address, unsigned size)
{
    set_write_tags(&warp->machine->shared, (Extent){address, size}, own_tag(warp, lane));
}
