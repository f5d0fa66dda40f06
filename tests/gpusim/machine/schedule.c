// Gives the warps of a block their turns, in order, until all have exited or none can go on.
#include "support/writer.h"
#include "tests/gpusim/machine/memory.h"

// A loop may poll an mbarrier a few times and then do something else, but not as often as this.
enum { ROUNDS_UNTIL_DEADLOCK = 1000 };

static bool waits_alike(const Warp *warp, const Warp *other)
{
    return other && warp->instruction == other->instruction && warp->awaited == other->awaited;
}

static _Noreturn void report_deadlock(Machine *machine)
{
    Writer waits = {.arena = machine->arena};
    const Warp *first = NULL, *previous = NULL;
    FOR_EACH_WARP (warp, machine) {
        if (!warp->alive || waits_alike(warp, previous))
            continue;
        writer_print(&waits, "\n  warp %u waits at PTX line %u", warp->number,
                     warp->instruction->line);
        if (warp->awaited)
            writer_print(&waits, " for %s", mbarrier_describe(machine, warp->awaited));
        first = first ? first : warp;
        previous = warp;
    }
    first = first ? first : machine->warps;
    warp_fault(first, __builtin_ctz(first->alive), FAULT_DIVERGENCE,
               "deadlock: no warp can go on%s", writer_text(&waits));
}

static void take_turn(Warp *warp)
{
    order_start_turn(warp);
    warp_run(warp);
    if (!warp->alive) {
        warp->machine->alive_warps &= ~(1U << warp->number);
        warp->machine->idle_rounds = 0;
        barriers_note_exit(warp->machine);
    }
}

void schedule_block(Machine *machine)
{
    machine->alive_warps = ALL_LANES >> (MAX_WARPS - machine->warp_count);
    for (machine->idle_rounds = 0; machine->alive_warps; machine->idle_rounds++) {
        if (machine->idle_rounds == ROUNDS_UNTIL_DEADLOCK)
            report_deadlock(machine);
        FOR_EACH_WARP (warp, machine)
            if (warp->alive && warp->state != WARP_WAITING)
                take_turn(warp);
    }
}
