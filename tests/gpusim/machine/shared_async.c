// The checks on shared memory that wgmma, TMA and warps with different jobs need. Each reader has
// tags of its own here, because a writer may have waited for one reader and not for another.
#include "tests/gpusim/machine/shared_tags.h"

enum { PASS_BYTES = 128 };

// The first of some tags that is at least `limit`, or NULL.
static const uint32_t *find_recent(const uint32_t *tags, unsigned shift, Extent extent,
                                   uint32_t limit)
{
    const uint32_t *tag = tags + (extent.offset >> shift);
    uint32_t count = ((extent.size - 1) >> shift) + 1, newest = 0;
    for (uint32_t i = 0; i < count; i++)
        newest = tag[i] > newest ? tag[i] : newest;
    if (newest < limit)
        return NULL;
    while (*tag < limit)
        tag++;
    return tag;
}

void check_other_readers(const Warp *warp, unsigned lane, Extent extent)
{
    const Machine *machine = warp->machine;
    const SharedMemory *shared = &machine->shared;
    if (machine->checks.allow_races)
        return;
    for (unsigned other = 0; other < machine->warp_count; other++) {
        Time known = later(warp->known.warps[other], machine->barrier_time);
        if (other == warp->number || shared->last_turns[other] < known)
            continue;
        const uint32_t *tags = shared->all_reads + other * shared->granule_count;
        const uint32_t *read =
            find_recent(tags, shared->granule_shift, extent, tag_at(shared, known));
        if (read)
            report_race(warp, lane, (read - tags) << shared->granule_shift, *read, "write", "read");
    }
    for (uint64_t rest = shared->used_readers; rest; rest &= rest - 1) {
        unsigned reader = __builtin_ctzll(rest);
        const uint32_t *tags = shared->chunk_reads[reader];
        const uint32_t *read = find_recent(tags, __builtin_ctz(CHUNK), extent,
                                           tag_at(shared, warp->known.readers[reader]));
        bool is_store = reader >= READER_STORES;
        if (read)
            warp_fault(warp, lane, FAULT_RACE,
                       "shared-memory race: write at %s, which %s %u may still be reading",
                       shared_describe(machine, (read - tags) * CHUNK),
                       is_store ? "a bulk store of warp" : "a wgmma of warpgroup",
                       reader - (is_store ? READER_STORES : READER_PRODUCTS));
    }
}

static void check_bounds(const Warp *warp, unsigned lane, Extent extent, const char *access)
{
    uint32_t size = warp->machine->shared.size;
    if (extent.offset > size || extent.size > size - extent.offset)
        out_of_bounds(warp, lane, extent.offset > size ? extent.offset : size, access);
}

static void count_passes(Machine *machine, uint32_t bytes)
{
    machine->outcome->counters.shared_transactions += (bytes + PASS_BYTES - 1) / PASS_BYTES;
}

// What a copy has brought needs no proxy fence. PTX asks for one after cp.async, but CUTLASS has
// none when the copies arrive on an mbarrier.
static void check_visible(const Warp *warp, unsigned lane, const Knowledge *known, uint32_t address,
                          uint32_t tag)
{
    const Machine *machine = warp->machine;
    const SharedMemory *shared = &machine->shared;
    if (tag == BETWEEN_VARIABLES)
        out_of_bounds(warp, lane, address, "read");
    if (tag == NEVER_WRITTEN) {
        if (!machine->checks.allow_uninitialised)
            report_uninitialised(warp, lane, address);
    } else if (tag & COPIED) {
        if (tag == BEING_COPIED || !copy_is_over(shared, known, tag))
            report_race(warp, lane, address, tag, "read", "wrote");
    } else if (tag >= tag_at(shared, known->fenced[warp_of(tag)]) && !machine->checks.allow_races) {
        if (warp_of(tag) != warp->number && tag >= tag_at(shared, known->warps[warp_of(tag)]))
            report_race(warp, lane, address, tag, "read", "wrote");
        warp_fault(warp, lane, FAULT_RACE,
                   "shared-memory race: read at %s, which thread %s wrote with no "
                   "fence.proxy.async between",
                   shared_describe(machine, address),
                   coordinates_text(machine, tag & THREAD_BITS, machine->launch->block));
    }
}

void shared_read_chunks(Warp *warp, unsigned lane, const Knowledge *known, unsigned reader,
                        const uint32_t *addresses, unsigned count, void *to)
{
    SharedMemory *shared = &warp->machine->shared;
    if (!shared->chunk_reads[reader])
        shared->chunk_reads[reader] =
            NEW_ARRAY(warp->machine->arena, uint32_t, shared->size / CHUNK + 1);
    shared->used_readers |= (uint64_t)1 << reader;
    unsigned shift = shared->granule_shift;
    uint32_t passed = 0;
    for (unsigned i = 0; i < count; i++) {
        uint32_t address = addresses[i];
        check_bounds(warp, lane, (Extent){address, CHUNK}, "read");
        const uint32_t *tags = shared->writes + (address >> shift);
        for (unsigned first = 0; first < (unsigned)CHUNK >> shift; first += 4) {
            if (!any_tag(load_tags(tags + first, 4) ^ passed))
                continue;
            for (unsigned k = first; k < first + 4; k++)
                if (tags[k] != passed)
                    check_visible(warp, lane, known, address + (k << shift), passed = tags[k]);
        }
        shared->chunk_reads[reader][address / CHUNK] = shared->now;
        memcpy((char *)to + i * CHUNK, shared->data + address, CHUNK);
    }
    count_passes(warp->machine, count * CHUNK);
}

void shared_hand_over(Warp *warp, Extent extent, const Mbarrier *barrier)
{
    SharedMemory *shared = &warp->machine->shared;
    set_write_tags(shared, extent, COPIED | shared->now | barrier->number);
}

void shared_begin_bulk_copy(Warp *warp, unsigned lane, Extent extent, const Mbarrier *barrier)
{
    const SharedMemory *shared = &warp->machine->shared;
    check_bounds(warp, lane, extent, "write");
    if (!extent.size)
        return;
    uint32_t passed = NEVER_WRITTEN;
    for (uint32_t at = extent.offset; at < extent.offset + extent.size;
         at += 1U << shared->granule_shift) {
        uint32_t written = shared->writes[at >> shared->granule_shift];
        uint32_t read = shared->reads[at >> shared->granule_shift];
        if (written == BETWEEN_VARIABLES)
            out_of_bounds(warp, lane, at, "write");
        if (written != passed && written != NEVER_WRITTEN)
            check_order(warp, lane, at, passed = written, "write", "wrote");
        if (read >= shared->now)
            check_order(warp, lane, at, read, "write", "read");
    }
    check_other_readers(warp, lane, extent);
    shared_hand_over(warp, extent, barrier);
    count_passes(warp->machine, extent.size);
}
