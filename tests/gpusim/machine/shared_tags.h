// The tags of shared memory, for the two files that check it. A tag is a time, in units of TICK,
// plus a thread. 0 is older than any access.
#pragma once

#include "tests/gpusim/machine/memory.h"
#include "tests/gpusim/machine/tags.h"

// SEVERAL marks reads by more than one lane.
enum { THREAD_BITS = 1023, SEVERAL = 1024, TICK = 2048 };

// Write tags that seem to lie in the future, so that the quick test for races finds them too.
// With COPIED, a tag names an mbarrier in place of a thread.
#define COPIED (UINT32_C(1) << 31)
#define NEVER_WRITTEN (UINT32_MAX - 2)
#define BEING_COPIED (UINT32_MAX - 1)
#define BETWEEN_VARIABLES UINT32_MAX

// The lowest tag of an access at that time or later.
ALWAYS_INLINE uint32_t tag_at(const SharedMemory *shared, Time time)
{
    return (later(time, shared->epoch) - shared->epoch + 1) * TICK;
}

ALWAYS_INLINE uint32_t own_tag(const Warp *warp, unsigned lane)
{
    return warp->machine->shared.now + warp->first_thread + lane;
}

ALWAYS_INLINE unsigned warp_of(uint32_t tag)
{
    return (tag & THREAD_BITS) / LANES;
}

ALWAYS_INLINE bool copy_is_over(const SharedMemory *shared, const Knowledge *known, uint32_t tag)
{
    return tag - COPIED < tag_at(shared, known->copies[tag & THREAD_BITS]);
}

// shared.c
void set_write_tags(SharedMemory *shared, Extent extent, uint32_t tag);
_Noreturn void out_of_bounds(const Warp *warp, unsigned lane, uint64_t address, const char *access);
_Noreturn void report_uninitialised(const Warp *warp, unsigned lane, uint64_t address);
// These fault unless races are allowed; the second only if the access of that tag is unordered.
void report_race(const Warp *warp, unsigned lane, uint64_t address, uint32_t tag,
                 const char *access, const char *earlier);
void check_order(const Warp *warp, unsigned lane, uint64_t address, uint32_t tag,
                 const char *access, const char *earlier);

// shared_async.c
// In an asynchronous kernel, checks a write against the reads of other warps and of the hardware.
void check_other_readers(const Warp *warp, unsigned lane, Extent extent);
