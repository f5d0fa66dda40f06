// The 16 barriers of a block, for all of its threads or for a given number of them.
#include "tests/gpusim/machine/handlers.h"
#include "tests/gpusim/machine/memory.h"

#include <string.h>

void barriers_start_block(Machine *machine)
{
    for (unsigned i = 0; i < BARRIER_COUNT; i++)
        machine->barriers[i] = (Barrier){.known = machine->barriers[i].known};
}

static void release(Machine *machine, Barrier *barrier)
{
    bool whole = barrier->waiting == machine->alive_warps;
    if (whole)
        order_whole_block(machine);
    FOR_EACH_LANE (number, barrier->waiting) {
        Warp *warp = &machine->warps[number];
        const Instruction *instruction = warp->instruction;
        warp->state = WARP_RUNNING;
        if (!whole)
            order_acquire(warp, barrier->known);
        for (unsigned lane = 0; lane < LANES && instruction->d; lane++) {
            ROW(uint32_t, warp, instruction->d)[lane] = barrier->votes;
            ROW(uint32_t, warp, instruction->e)[lane] = barrier->threads;
        }
    }
    *barrier = (Barrier){.known = barrier->known};
}

// A warp counts as 32 threads, however many of them have exited.
static void release_if_full(Machine *machine, Barrier *barrier)
{
    bool full = barrier->expected
                    ? (unsigned)__builtin_popcount(barrier->arrived) * LANES == barrier->expected
                    : !(machine->alive_warps & ~barrier->arrived);
    if (full && barrier->arrived)
        release(machine, barrier);
}

void barriers_note_exit(Machine *machine)
{
    for (unsigned i = 0; i < BARRIER_COUNT; i++)
        release_if_full(machine, &machine->barriers[i]);
}

static void check_arrival(const Warp *warp, const Barrier *barrier, unsigned expected)
{
    unsigned lane = __builtin_ctz(warp->active);
    if (barrier->arrived >> warp->number & 1)
        warp_fault(warp, lane, FAULT_DIVERGENCE,
                   "divergent barrier: the warp arrives again before the barrier has opened");
    if (barrier->expected != expected)
        warp_fault(warp, lane, FAULT_DIVERGENCE,
                   "divergent barrier: an earlier warp gave another count, at PTX line %u",
                   barrier->first->line);
    if (warp->instruction->immediate == BARRIER_SYNC_THREADS && barrier->first != warp->instruction)
        warp_fault(warp, lane, FAULT_DIVERGENCE,
                   "divergent barrier: an earlier warp waits at PTX line %u instead",
                   barrier->first->line);
}

void run_barrier(Warp *warp, const Instruction *instruction)
{
    Machine *machine = warp->machine;
    unsigned lane = __builtin_ctz(warp->active);
    unsigned number = ROW(uint32_t, warp, instruction->b)[lane];
    unsigned expected = ROW(uint32_t, warp, instruction->c)[lane];
    if (number >= BARRIER_COUNT || expected % LANES)
        warp_fault(warp, lane, FAULT_ILLEGAL,
                   "illegal barrier %u for %u threads: there are 16, each for whole warps", number,
                   expected);
    if (expected == machine->warp_count * LANES)
        expected = 0;

    Barrier *barrier = &machine->barriers[number];
    if (barrier->arrived) {
        check_arrival(warp, barrier, expected);
    } else {
        barrier->first = instruction;
        barrier->expected = expected;
    }
    if (machine->kernel->is_asynchronous) {
        if (!barrier->known)
            barrier->known = NEW(machine->arena, Knowledge);
        if (!barrier->arrived)
            memset(barrier->known, 0, sizeof *barrier->known);
        order_release(warp, barrier->known);
    }
    barrier->arrived |= 1U << warp->number;
    barrier->threads += __builtin_popcount(warp->active);
    barrier->votes += __builtin_popcount(PREDICATE(warp, instruction->a) & warp->active);
    if (instruction->immediate != BARRIER_ARRIVE) {
        barrier->waiting |= 1U << warp->number;
        warp->state = WARP_WAITING;
    }
    machine->idle_rounds = 0;
    release_if_full(machine, barrier);
}
