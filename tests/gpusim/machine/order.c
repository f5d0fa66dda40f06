// The clock, and how warps learn from one another. A kernel whose only barriers are for the whole
// block needs just the time of the last, so it skips the vector clocks.
#include "tests/gpusim/machine/handlers.h"
#include "tests/gpusim/machine/memory.h"

#include <string.h>

enum { ENTRIES = sizeof(Knowledge) / sizeof(Time) };

void knowledge_join(Knowledge *into, const Knowledge *other)
{
    Time *times = (Time *)into;
    VECTORISED
    for (unsigned i = 0; i < ENTRIES; i++)
        times[i] = later(times[i], ((const Time *)other)[i]);
}

void knowledge_meet(Knowledge *into, const Knowledge *other)
{
    Time *times = (Time *)into;
    VECTORISED
    for (unsigned i = 0; i < ENTRIES; i++)
        times[i] = earlier(times[i], ((const Time *)other)[i]);
}

Time order_tick(Machine *machine)
{
    Time now = heap_tick(machine->heap);
    if (machine->kernel->is_asynchronous)
        LIST_PUSH(machine->arena, machine->warps_by_time, machine->running_warp);
    shared_note_time(machine);
    return now;
}

void order_start_block(Machine *machine)
{
    machine->warps_by_time.count = 0;
    machine->private_spells.count = 0;
    grid_start_spell(machine);
    machine->block_time = machine->barrier_time = machine->spell_time;
    machine->fenced = machine->waited = machine->signalled_early = false;
    FOR_EACH_WARP (warp, machine) {
        for (unsigned i = 0; i < READER_COUNT && machine->kernel->is_asynchronous; i++)
            warp->known.readers[i] = machine->block_time;
        warp->known.settled = machine->overlap_time;
        warp->known.acquired = 0;
    }
}

void order_start_turn(Warp *warp)
{
    Machine *machine = warp->machine;
    machine->running_warp = warp->number;
    machine->turn_time = machine->heap->clock + 1;
    order_tick(machine);
    shared_start_turn(warp);
}

void order_release(Warp *warp, Knowledge *into)
{
    warp->known.warps[warp->number] = order_tick(warp->machine);
    knowledge_join(into, &warp->known);
}

void order_acquire(Warp *warp, const Knowledge *from)
{
    knowledge_join(&warp->known, from);
}

void order_whole_block(Machine *machine)
{
    Time now = machine->barrier_time = order_tick(machine);
    Knowledge *all = &machine->warps[0].known;
    if (!machine->kernel->is_asynchronous) {
        FOR_EACH_WARP (warp, machine) {
            all->settled = later(all->settled, warp->known.settled);
            all->acquired = later(all->acquired, warp->known.acquired);
        }
        FOR_EACH_WARP (warp, machine) {
            warp->known.settled = all->settled;
            warp->known.acquired = all->acquired;
        }
        return;
    }
    FOR_EACH_WARP (warp, machine) {
        all->warps[warp->number] = now;
        knowledge_join(all, &warp->known);
    }
    for (unsigned i = 1; i < machine->warp_count; i++)
        machine->warps[i].known = *all;
}

void run_warp_barrier(Warp *warp, const Instruction *instruction)
{
    (void)instruction;
    order_tick(warp->machine);
}

void run_fence(Warp *warp, const Instruction *instruction)
{
    (void)instruction;
    warp->machine->fenced = true;
}

// The fence may come on either side of the barrier between a writer and an asynchronous reader.
void run_proxy_fence(Warp *warp, const Instruction *instruction)
{
    (void)instruction;
    warp->known.warps[warp->number] = order_tick(warp->machine);
    memcpy(warp->known.fenced, warp->known.warps, sizeof warp->known.fenced);
}

void run_wait_for_kernels(Warp *warp, const Instruction *instruction)
{
    (void)instruction;
    warp->known.settled = later(warp->known.settled, warp->machine->launch_time);
    warp->machine->waited = true;
}

void run_launch_dependents(Warp *warp, const Instruction *instruction)
{
    (void)instruction;
    warp->machine->signalled_early |= warp->known.settled < warp->machine->launch_time;
}
