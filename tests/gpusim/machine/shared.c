// Shared memory, with checks for bounds, uninitialised reads and races. Two accesses by different
// threads race unless a barrier lies between them, or within a warp a __syncwarp.
#include "tests/gpusim/machine/shared_tags.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// In ticks. Tags are forgotten before they would reach COPIED, which can only hide a race.
enum { LONGEST_HISTORY = COPIED / TICK - 2 };

static uint32_t granule_count(const SharedMemory *shared, uint32_t bytes)
{
    return (bytes + (1U << shared->granule_shift) - 1) >> shared->granule_shift;
}

void set_write_tags(SharedMemory *shared, Extent extent, uint32_t tag)
{
    uint32_t *tags = shared->writes + (extent.offset >> shared->granule_shift);
    for (uint32_t i = 0, count = granule_count(shared, extent.size); i < count; i++)
        tags[i] = tag;
}

static size_t read_tag_count(const Machine *machine)
{
    size_t sets = machine->kernel->is_asynchronous ? machine->warp_count : 1;
    return sets * machine->shared.granule_count;
}

void shared_create(Machine *machine)
{
    SharedMemory *shared = &machine->shared;
    shared->size = machine->kernel->dynamic_shared_start + machine->launch->dynamic_shared_bytes;
    shared->granule_shift = __builtin_ctz(machine->kernel->smallest_shared_access);
    shared->granule_count = granule_count(shared, shared->size);
    shared->epoch = machine->launch_time;
    shared->data = arena_allocate(machine->arena, shared->size, 1);
    shared->writes = NEW_ARRAY(machine->arena, uint32_t, shared->granule_count);
    shared->reads = shared->all_reads = must_allocate(read_tag_count(machine) * sizeof(uint32_t));
    set_write_tags(shared, (Extent){0, shared->size}, BETWEEN_VARIABLES);
}

void shared_destroy(Machine *machine)
{
    free(machine->shared.all_reads);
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

static void forget_tags(Machine *machine)
{
    SharedMemory *shared = &machine->shared;
    memset(shared->all_reads, 0, read_tag_count(machine) * sizeof(uint32_t));
    for (uint32_t i = 0; i < shared->granule_count; i++)
        shared->writes[i] = shared->writes[i] < NEVER_WRITTEN ? 0 : shared->writes[i];
    for (unsigned reader = 0; reader < READER_COUNT; reader++)
        if (shared->chunk_reads[reader])
            memset(shared->chunk_reads[reader], 0, shared->size / CHUNK * sizeof(uint32_t));
    shared->epoch = machine->heap->clock;
}

void shared_note_time(Machine *machine)
{
    SharedMemory *shared = &machine->shared;
    Time now = shared->last_turns[machine->running_warp] = machine->heap->clock;
    if (now - shared->epoch >= LONGEST_HISTORY)
        forget_tags(machine);
    shared->barrier_time = tag_at(shared, machine->barrier_time);
    shared->turn_time = tag_at(shared, machine->turn_time);
    shared->now = tag_at(shared, now);
    // Where warps share their tags, an earlier one's read is unordered with all up to the barrier.
    if (!machine->kernel->is_asynchronous)
        shared->kept_reads = shared->turn_time - shared->barrier_time;
}

void shared_start_turn(Warp *warp)
{
    SharedMemory *shared = &warp->machine->shared;
    if (warp->machine->kernel->is_asynchronous)
        shared->reads = shared->all_reads + warp->number * shared->granule_count;
}

ALWAYS_INLINE Tags by_earlier_turn(const SharedMemory *shared, Tags tags)
{
    return (Tags)(tags - shared->barrier_time < shared->turn_time - shared->barrier_time);
}

ALWAYS_INLINE Tags by_other_lane(const SharedMemory *shared, Tags tags, uint32_t own)
{
    return (Tags)((tags >= shared->now) & (tags != own));
}

ALWAYS_INLINE Tags unordered(const SharedMemory *shared, Tags tags, uint32_t own)
{
    return by_earlier_turn(shared, tags) | by_other_lane(shared, tags, own);
}

static bool is_unordered(const Warp *warp, unsigned lane, uint32_t tag)
{
    const SharedMemory *shared = &warp->machine->shared;
    if (tag & COPIED)
        return tag == BEING_COPIED || !copy_is_over(shared, &warp->known, tag);
    if (tag >= shared->now)
        return tag != own_tag(warp, lane);
    return tag >= shared->barrier_time && warp_of(tag) != warp->number &&
           tag >= tag_at(shared, warp->known.warps[warp_of(tag)]);
}

const char *shared_describe(const Machine *machine, uint64_t address)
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

void out_of_bounds(const Warp *warp, unsigned lane, uint64_t address, const char *access)
{
    warp_fault(warp, lane, FAULT_BOUNDS, "out of bounds: %s at %s", access,
               shared_describe(warp->machine, address));
}

void report_uninitialised(const Warp *warp, unsigned lane, uint64_t address)
{
    warp_fault(warp, lane, FAULT_UNINITIALISED,
               "uninitialised read at %s (or a barrier is missing after its write)",
               shared_describe(warp->machine, address));
}

void report_race(const Warp *warp, unsigned lane, uint64_t address, uint32_t tag,
                 const char *access, const char *earlier)
{
    const Machine *machine = warp->machine;
    if (machine->checks.allow_races)
        return;
    if (tag == BEING_COPIED)
        warp_fault(warp, lane, FAULT_RACE,
                   "shared-memory race: %s at %s, where a cp.async has not been waited for", access,
                   shared_describe(machine, address));
    if (tag & COPIED)
        warp_fault(warp, lane, FAULT_RACE,
                   "shared-memory race: %s at %s, where a copy has not been waited for on %s",
                   access, shared_describe(machine, address),
                   mbarrier_describe(machine, &machine->mbarriers.items[tag & THREAD_BITS]));
    warp_fault(warp, lane, FAULT_RACE,
               "shared-memory race: %s at %s, which thread %s%s %s with no barrier between", access,
               shared_describe(machine, address),
               coordinates_text(machine, tag & THREAD_BITS, machine->launch->block),
               tag & SEVERAL ? " and others" : "", earlier);
}

void check_order(const Warp *warp, unsigned lane, uint64_t address, uint32_t tag,
                 const char *access, const char *earlier)
{
    if (is_unordered(warp, lane, tag))
        report_race(warp, lane, address, tag, access, earlier);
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
            report_uninitialised(warp, lane, at);
        if (tag != NEVER_WRITTEN)
            check_order(warp, lane, at, tag, "read", "wrote");
    }
}

// Writers that agree on the value do no harm to one another.
static void examine_write(const Warp *warp, unsigned lane, uint64_t address, const void *value,
                          unsigned size)
{
    const SharedMemory *shared = &warp->machine->shared;
    for (uint64_t at = address; at < address + size; at += 1U << shared->granule_shift) {
        uint32_t written = shared->writes[at >> shared->granule_shift];
        uint32_t read = shared->reads[at >> shared->granule_shift];
        if (written == BETWEEN_VARIABLES)
            out_of_bounds(warp, lane, at, "write");
        check_order(warp, lane, at, read, "write", "read");
        if (written != NEVER_WRITTEN && memcmp(shared->data + address, value, size) != 0)
            check_order(warp, lane, at, written, "write", "wrote");
    }
}

// Returns what looks suspect. `shared` is a copy that the compiler may keep in registers.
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
        store_tags(
            shared->reads + granule,
            choose_tags((Tags)(reads - shared->barrier_time < shared->kept_reads), reads, joined),
            count);
    }
    return suspect;
}

ALWAYS_INLINE void read_lanes(Warp *warp, Request *request, unsigned shift, unsigned size)
{
    const SharedMemory shared = warp->machine->shared;
    uint32_t first_tag = own_tag(warp, 0);
    Tags suspect = {0};
    uint64_t previous = UINT64_MAX, before_that = UINT64_MAX;
    FOR_EACH_LANE (lane, request->lanes) {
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
        FOR_EACH_LANE (lane, request->lanes)
            examine_read(warp, lane, request->address[lane], size, request->unused_bytes);
}

ALWAYS_INLINE void write_lanes(Warp *warp, const Request *request, unsigned shift, unsigned size)
{
    const SharedMemory shared = warp->machine->shared;
    uint32_t first_tag = own_tag(warp, 0);
    unsigned count = size >> shift;
    FOR_EACH_LANE (lane, request->lanes) {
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
    if (warp->machine->kernel->is_asynchronous)
        FOR_EACH_LANE (lane, request->lanes)
            check_other_readers(warp, lane, (Extent){request->address[lane], request->size});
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
    FOR_EACH_LANE (lane, request->lanes)
        set_write_tags(&warp->machine->shared, (Extent){request->address[lane], request->size},
                       BEING_COPIED);
}

void shared_end_copy(Warp *warp, unsigned lane, uint32_t address, unsigned size)
{
    set_write_tags(&warp->machine->shared, (Extent){address, size}, own_tag(warp, lane));
}
