// How blocks hand data to one another: one fences and then writes with an atomic, and another reads
// with one. In a cooperative launch a block yields after each such access, so all of them reach a
// barrier of the grid before any passes it, and what a block does too soon or too late shows.
#include "tests/gpusim/machine/handlers.h"
#include "tests/gpusim/machine/memory.h"

// A block may read its data by ordered loads, but not as many as this without telling the others.
enum { ROUNDS_UNTIL_DEADLOCK = 20000 };

void grid_start_spell(Machine *machine)
{
    Grid *grid = machine->grid;
    size_t first_tick = machine->warps_by_time.count;
    machine->spell_time = order_tick(machine);
    LIST_PUSH(machine->arena, machine->private_spells, grid->spells.count);
    LIST_PUSH(machine->arena, grid->spells,
              (Spell){machine->block_number, machine->spell_time, first_tick, 0});
}

const Spell *grid_spell_at(const Grid *grid, Time time)
{
    size_t low = 0, high = grid->spells.count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(grid->spells.items[middle].start <= time ? &low : &high) = middle;
    }
    return &grid->spells.items[low];
}

static void publish(Machine *machine)
{
    Grid *grid = machine->grid;
    FOR_EACH (number, machine->private_spells)
        grid->spells.items[number].published = machine->heap->clock;
    if (!machine->launch->cooperative) // or else the spell ends here
        return;
    machine->private_spells.count = 0;
    while (grid->first_private < grid->spells.count &&
           grid->spells.items[grid->first_private].published)
        grid->first_private++;
}

// The quick checks pass over whatever is older than `settled`, so they remember newer readers.
static void acquire(Warp *warp)
{
    const Machine *machine = warp->machine;
    const Grid *grid = machine->grid;
    warp->known.acquired = machine->heap->clock;
    if (machine->launch->cooperative && warp->known.settled >= machine->launch_time &&
        grid->first_private < grid->spells.count)
        warp->known.settled = grid->spells.items[grid->first_private].start;
}

void grid_synchronise(Warp *warp, bool writes, bool reads)
{
    if (reads)
        acquire(warp);
    if (writes)
        warp->machine->grid->idle_rounds = 0;
    if (writes && warp->machine->fenced)
        publish(warp->machine);
    warp->yields |= (writes || reads) && warp->machine->launch->cooperative;
}

void run_yield(Warp *warp, const Instruction *instruction)
{
    (void)instruction;
    if (warp->yields)
        warp->state = WARP_YIELDING;
    warp->yields = false;
}

static void run_spell(Machine *machine)
{
    if (setjmp(machine->on_fault))
        return;
    const Warp *warp = &machine->warps[machine->running_warp];
    if (machine->grid->idle_rounds > ROUNDS_UNTIL_DEADLOCK)
        warp_fault(warp, __builtin_ctz(warp->active), FAULT_DIVERGENCE,
                   "deadlock: every block that is left waits for another");
    grid_start_spell(machine);
    schedule_block(machine);
}

void grid_run_together(Machine *machines, size_t count)
{
    for (bool running = true; running; machines->grid->idle_rounds++) {
        running = false;
        for (Machine *machine = machines; machine < machines + count; machine++) {
            if (machine->alive_warps && !machine->outcome->fault)
                run_spell(machine);
            running |= machine->alive_warps && !machine->outcome->fault;
        }
    }
}
