// The tags of global memory. Each 4-byte word has one for its last write, and one for the earliest
// of its reads that matters. A tag is a time, in units of GLOBAL_TICK, plus a lane or a mark.
#pragma once

#include "tests/gpusim/machine/memory.h"
#include "tests/gpusim/machine/tags.h"

// All but the first come with the time of the launch, as if from a block before all the others. So
// the quick tests suspect them, and later reads leave them in place.
enum {
    SEVERAL_LANES = LANES,
    IN_BYTES,     // each byte has a tag of its own
    READ_ONLY,    // read by ld.global.nc
    SYNCHRONISED, // written by an atomic or an ordered store
};

// The tags of the accesses that may be unordered with the running warp's: from `oldest` on, those
// of kernels that it has not waited for and of earlier spells; from `barrier` on, those of earlier
// turns; and from `now` on, those of its own lanes.
typedef struct {
    uint32_t oldest, earlier_blocks, barrier, earlier_turns, now;
    uint32_t overlap, launch;
} Times;

ALWAYS_INLINE Times current_times(const Warp *warp)
{
    const Machine *machine = warp->machine;
    const Heap *heap = machine->heap;
    uint32_t oldest = heap_tag(heap, warp->known.settled);
    uint32_t barrier = heap_tag(heap, machine->barrier_time);
    return (Times){oldest,
                   heap_tag(heap, machine->spell_time) - oldest,
                   barrier,
                   heap_tag(heap, machine->turn_time) - barrier,
                   heap_tag(heap, heap->clock),
                   heap_tag(heap, machine->overlap_time),
                   heap_tag(heap, machine->launch_time)};
}

ALWAYS_INLINE Tags by_other_warp(Times times, Tags tags)
{
    return (Tags)((tags - times.oldest < times.earlier_blocks) |
                  (tags - times.barrier < times.earlier_turns) |
                  (tags - times.launch < GLOBAL_TICK));
}

ALWAYS_INLINE Tags by_other_lane(Times times, Tags tags, Tags own)
{
    return (Tags)((tags >= times.now) & (tags != own));
}

ALWAYS_INLINE Tags unordered(Times times, Tags tags, Tags own)
{
    return by_other_warp(times, tags) | by_other_lane(times, tags, own);
}

// The tags of reads after one more.
ALWAYS_INLINE Tags with_read(Times times, Tags reads, Tags own)
{
    Tags several = (Tags){0} + (times.now + SEVERAL_LANES);
    return choose_tags(by_other_warp(times, reads), reads,
                       choose_tags(by_other_lane(times, reads, own), several, own));
}

// The tags of the bytes from `offset` to the end of its word, which is split if it has only one.
ALWAYS_INLINE uint32_t *split_word(const Allocation *allocation, History *history, uint64_t offset,
                                   Times times)
{
    if (!history->bytes)
        history->bytes = heap_byte_tags(allocation);
    uint32_t *word = &history->words[offset / 4];
    if (*word % GLOBAL_TICK != IN_BYTES)
        store_tags(history->bytes + offset / 4 * 4, (Tags){0} + *word, 4);
    *word = times.launch + IN_BYTES;
    return history->bytes + offset;
}

// One lane's access.
typedef struct {
    const Warp *warp;
    unsigned lane;
    Allocation *allocation;
    uint64_t offset;
    unsigned size;
    const char *name; // "read"
} Access;

// global_races.c: the slow halves of the checks, for accesses that the quick halves suspect.
const char *global_describe(const Warp *warp, const Allocation *allocation, uint64_t offset);
void examine_read(Access access, unsigned unused_bytes);
void examine_read_only(Access access, unsigned unused_bytes);
void examine_write(Access access, const void *value);
void examine_synchronised_write(Access access);
