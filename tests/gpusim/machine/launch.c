// Sets up the warps of a kernel and takes them through every block of the grid.
#include "tests/gpusim/machine/memory.h"

#include <fenv.h>
#include <string.h>

static void fill_special(Warp *warp, unsigned special, uint32_t value)
{
    for (unsigned lane = 0; lane < LANES; lane++)
        ROW(uint32_t, warp, SPECIAL_ROW(special))[lane] = value;
}

static void fill_constant(Warp *warp, Constant constant)
{
    if (constant.parameter_bytes) {
        const unsigned char *parameter = warp->machine->launch->parameters + constant.bits;
        constant.bits = 0;
        memcpy(&constant.bits, parameter, constant.parameter_bytes);
    }
    if (constant.width == WIDTH_PREDICATE)
        PREDICATE(warp, constant.row) = constant.bits ? ALL_LANES : 0;
    if (constant.width == WIDTH_NARROW)
        for (unsigned lane = 0; lane < LANES; lane++)
            ROW(uint32_t, warp, constant.row)[lane] = constant.bits;
    if (constant.width == WIDTH_WIDE)
        for (unsigned lane = 0; lane < LANES; lane++)
            ROW(uint64_t, warp, constant.row)[lane] = constant.bits;
}

// Fills the rows that are the same in every block.
static void prepare_warp(Warp *warp, const Launch *launch)
{
    FOR_EACH (constant, launch->kernel->constants)
        fill_constant(warp, constant);
    for (unsigned lane = 0; lane < LANES; lane++) {
        unsigned thread = warp->first_thread + lane;
        for (unsigned axis = 0; axis < 3; axis++) {
            uint32_t *coordinates = ROW(uint32_t, warp, SPECIAL_ROW(SPECIAL_THREAD + axis));
            coordinates[lane] = thread % launch->block[axis];
            thread /= launch->block[axis];
        }
        ROW(uint32_t, warp, SPECIAL_ROW(SPECIAL_LANE))[lane] = lane;
    }
    for (unsigned axis = 0; axis < 3; axis++) {
        fill_special(warp, SPECIAL_BLOCK_SIZE + axis, launch->block[axis]);
        fill_special(warp, SPECIAL_GRID_SIZE + axis, launch->grid[axis]);
    }
    fill_special(warp, SPECIAL_WARP, warp->first_thread / LANES);
    fill_special(warp, SPECIAL_DYNAMIC_SHARED_START, launch->kernel->dynamic_shared_start);
    fill_special(warp, SPECIAL_DYNAMIC_SHARED_SIZE, launch->dynamic_shared_bytes);
}

static unsigned thread_count(const Launch *launch)
{
    return launch->block[0] * launch->block[1] * launch->block[2];
}

static unsigned warp_count(const Launch *launch)
{
    return (thread_count(launch) + LANES - 1) / LANES;
}

static size_t warp_bytes(const Kernel *kernel)
{
    return align_up(kernel->register_bytes + LANES * kernel->local_bytes, 64);
}

static void create_warps(Machine *machine, unsigned char *storage)
{
    machine->warp_count = warp_count(machine->launch);
    machine->warps = NEW_ARRAY(machine->arena, Warp, machine->warp_count);
    for (unsigned i = 0; i < machine->warp_count; i++) {
        Warp *warp = &machine->warps[i];
        warp->machine = machine;
        warp->number = i;
        warp->first_thread = i * LANES;
        warp->registers = storage + i * warp_bytes(machine->kernel);
        warp->local = warp->registers + machine->kernel->register_bytes;
        prepare_warp(warp, machine->launch);
    }
}

// As on hardware, registers and local memory start with whatever the last kernel left.
static Machine *create_machines(Machine first, size_t count)
{
    size_t bytes = warp_count(first.launch) * warp_bytes(first.kernel);
    unsigned char *storage = heap_register_files(first.heap, count * bytes + 64);
    storage += -(uintptr_t)storage % 64;
    Machine *machines = NEW_ARRAY(first.arena, Machine, count);
    for (size_t i = 0; i < count; i++) {
        machines[i] = first;
        create_warps(&machines[i], storage + i * bytes);
        shared_create(&machines[i]);
    }
    return machines;
}

static void start_block(Machine *machine, size_t number)
{
    machine->block_number = number;
    for (unsigned axis = 0; axis < 3; axis++) {
        machine->block[axis] = number % machine->launch->grid[axis];
        number /= machine->launch->grid[axis];
    }
    machine->alive_warps = ALL_LANES >> (MAX_WARPS - machine->warp_count);
    machine->running_warp = machine->idle_rounds = 0;
    FOR_EACH_WARP (warp, machine) {
        unsigned threads = thread_count(machine->launch) - warp->first_thread;
        warp->alive = threads >= LANES ? ALL_LANES : (1U << threads) - 1;
        warp->paths[0] = (Path){.lanes = warp->alive};
        warp->path_count = 1;
        warp->state = WARP_RUNNING;
        warp->awaited = NULL;
        warp->copies.count = warp->stores.count = 0;
        for (unsigned axis = 0; axis < 3; axis++)
            fill_special(warp, SPECIAL_BLOCK + axis, machine->block[axis]);
    }
    machine->mbarriers.count = 0;
    order_start_block(machine);
    shared_start_block(machine);
    barriers_start_block(machine);
    warpgroups_start_block(machine);
}

static void run_in_order(Machine *machine)
{
    if (setjmp(machine->on_fault))
        return;
    for (size_t number = 0; number < launch_blocks(machine->launch); number++) {
        start_block(machine, number);
        schedule_block(machine);
    }
}

static void run_together(Machine *machines, size_t count)
{
    for (size_t number = 0; number < count; number++)
        start_block(&machines[number], number);
    grid_run_together(machines, count);
}

void launch_run(const Launch *launch, Heap *heap, int device, Checks checks, Outcome *outcome)
{
    // The caller's rounding and flushing modes must neither matter nor change.
    fenv_t environment;
    fegetenv(&environment);
    fesetenv(FE_DFL_ENV);

    Time now = heap_start_work(heap);
    *outcome = (Outcome){.overlap_time = launch->overlap_time ? launch->overlap_time : now};
    Machine first = {.launch = launch,
                     .kernel = launch->kernel,
                     .arena = arena_create(),
                     .heap = heap,
                     .device = device,
                     .checks = checks,
                     .outcome = outcome,
                     .grid = &(Grid){.idle_rounds = 0},
                     .overlap_time = outcome->overlap_time,
                     .launch_time = now};
    size_t count = launch->cooperative ? launch_blocks(launch) : 1;
    Machine *machines = create_machines(first, count);
    if (launch->cooperative)
        run_together(machines, count);
    else
        run_in_order(machines);
    for (size_t i = 0; i < count; i++) {
        traffic_finish(&machines[i]);
        shared_destroy(&machines[i]);
    }
    arena_destroy(first.arena);
    fesetenv(&environment);
}
