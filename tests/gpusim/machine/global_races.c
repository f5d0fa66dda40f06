// Decides, byte by byte, whether a suspect access to global memory is a race, and says with what.
#include "tests/gpusim/machine/global_tags.h"

#include <inttypes.h>

const char *global_describe(const Warp *warp, const Allocation *allocation, uint64_t offset)
{
    return arena_format(warp->machine->arena,
                        "offset %" PRId64 " of a %sglobal allocation of %" PRIu64 " bytes",
                        (int64_t)offset, allocation->freed ? "freed " : "", allocation->size);
}

static uint32_t tag_of_byte(const History *history, uint64_t offset)
{
    uint32_t word = history->words[offset / 4];
    return word % GLOBAL_TICK == IN_BYTES ? history->bytes[offset] : word;
}

static void report(Access access, const char *cause)
{
    if (!access.warp->machine->checks.allow_races)
        warp_fault(access.warp, access.lane, FAULT_RACE, "global-memory race: %s at %s, which %s",
                   access.name, global_describe(access.warp, access.allocation, access.offset),
                   cause);
}

// Of an access by the warp's own block.
static bool warp_knows(const Warp *warp, const Spell *spell, Time time)
{
    const Machine *machine = warp->machine;
    if (time < machine->barrier_time || time >= machine->turn_time)
        return true;
    if (!machine->kernel->is_asynchronous)
        return false;
    unsigned other = machine->warps_by_time.items[spell->first_tick + time - spell->start];
    return other == warp->number || time < warp->known.warps[other];
}

// `verb` says what the earlier access did.
static void check_order(Access access, Times times, uint32_t tag, const char *verb)
{
    const Machine *machine = access.warp->machine;
    Arena *arena = machine->arena;
    Tags own = (Tags){0} + (times.now + access.lane);
    if (machine->checks.allow_races || !any_tag(unordered(times, (Tags){tag}, own)))
        return;
    if (tag < times.launch)
        report(
            access,
            arena_format(arena, "an earlier kernel %s, with no griddepcontrol.wait between", verb));
    if (tag % GLOBAL_TICK == READ_ONLY)
        report(access, "this launch read with ld.global.nc");
    Time time = machine->heap->epoch + tag / GLOBAL_TICK - 1;
    const Spell *spell = grid_spell_at(machine->grid, time);
    if (tag % GLOBAL_TICK == SYNCHRONISED)
        return;
    // A fence and an atomic may order the two after all.
    if (time <= spell->published && spell->published <= access.warp->known.acquired)
        return;
    if (tag >= times.now)
        report(access,
               arena_format(arena, "another lane of the warp %s since its last barrier", verb));
    if (spell->block != machine->block_number)
        report(access,
               arena_format(arena, "block %s %s",
                            coordinates_text(machine, spell->block, machine->launch->grid), verb));
    if (!warp_knows(access.warp, spell, time))
        report(access, arena_format(arena, "another warp %s since the last barrier", verb));
}

static void check_history(Access access, Times times, const History *history, unsigned unused_bytes,
                          const char *verb)
{
    uint32_t passed = 0;
    for (unsigned byte = 0; byte < access.size; byte++) {
        uint32_t tag = tag_of_byte(history, access.offset + byte);
        if (tag != passed && !(unused_bytes >> byte & 1))
            check_order(access, times, passed = tag, verb);
    }
}

// Bytes need tags of their own only where the kernel could write some of a word.
void examine_read(Access access, unsigned unused_bytes)
{
    Times times = current_times(access.warp);
    History *reads = &access.allocation->reads;
    Tags own = (Tags){0} + (times.now + access.lane);
    check_history(access, times, &access.allocation->writes, unused_bytes, "wrote");
    bool splits = access.size < 4 && access.warp->machine->kernel->stores_bytes;
    for (uint64_t at = access.offset; at < access.offset + access.size; at += 4) {
        uint32_t *tags = &reads->words[at / 4];
        unsigned count = 1;
        if (splits || *tags == times.launch + IN_BYTES) {
            tags = split_word(access.allocation, reads, at, times);
            count = access.size < 4 ? access.size : 4;
        }
        store_tags(tags, with_read(times, load_tags(tags, count), own), count);
    }
}

// The data must not change while the kernel runs, so no barrier or griddepcontrol.wait helps.
void examine_read_only(Access access, unsigned unused_bytes)
{
    Times times = current_times(access.warp);
    access.name = "ld.global.nc";
    for (unsigned byte = 0; byte < access.size; byte++) {
        uint64_t at = access.offset + byte;
        uint32_t tag = tag_of_byte(&access.allocation->writes, at);
        if (tag >= times.overlap && !(unused_bytes >> byte & 1))
            report(access, tag >= times.launch
                               ? "this launch wrote"
                               : "an earlier kernel wrote while this one could be running");
        access.allocation->reads.words[at / 4] = times.launch + READ_ONLY;
    }
}

// Writers that agree on the value do no harm to one another.
void examine_write(Access access, const void *value)
{
    Times times = current_times(access.warp);
    check_history(access, times, &access.allocation->reads, 0, "read");
    if (memcmp(access.allocation->data + access.offset, value, access.size) != 0)
        check_history(access, times, &access.allocation->writes, 0, "wrote");
}

// Within a launch, it races only with ld.global.nc. A plain write's tag stays, for later checks.
void examine_synchronised_write(Access access)
{
    Times times = current_times(access.warp);
    for (uint64_t at = access.offset; at < access.offset + access.size; at += 4) {
        uint32_t read = tag_of_byte(&access.allocation->reads, at);
        uint32_t *written = &access.allocation->writes.words[at / 4];
        if (read < times.launch || read % GLOBAL_TICK == READ_ONLY)
            check_order(access, times, read, "read");
        if (*written < times.launch) {
            check_order(access, times, *written, "wrote");
            *written = times.launch + SYNCHRONISED;
        }
    }
}
