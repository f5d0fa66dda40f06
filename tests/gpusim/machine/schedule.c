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

// The next kernel starts only once every block has signalled or ended. If one of them waits first,
// the kernels before this one are over by then.
static void end_block(Machine *machine)
{
    bulk_copies_end_block(machine);
    if (machine->waited && !machine->signalled_early)
        machine->outcome->overlap_time = machine->launch_time;
}

static void take_turn(Warp *warp)
{
    if (warp->state != WARP_YIELDING)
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
    Warp *warp = &machine->warps[machine->running_warp];
    for (; machine->alive_warps; machine->idle_rounds++, warp = machine->warps) {
        if (machine->idle_rounds == ROUNDS_UNTIL_DEADLOCK)
            report_deadlock(machine);
        for (; warp < machine->warps + machine->warp_count; warp++) {
            if (warp->alive && warp->state != WARP_WAITING)
                take_turn(warp);
            if (warp->state == WARP_YIELDING)
                return;
        }
    }
    end_block(machine);
}
