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

// As on hardware, registers and local memory start with whatever the last kernel left.
static void create_warps(Machine *machine)
{
    const Kernel *kernel = machine->kernel;
    size_t warp_bytes = align_up(kernel->register_bytes + LANES * kernel->local_bytes, 64);
    machine->warp_count = (thread_count(machine->launch) + LANES - 1) / LANES;
    machine->warps = NEW_ARRAY(machine->arena, Warp, machine->warp_count);
    unsigned char *storage =
        heap_register_files(machine->heap, machine->warp_count * warp_bytes + 64);
    unsigned char *aligned = storage + -(uintptr_t)storage % 64;
    for (unsigned i = 0; i < machine->warp_count; i++) {
        Warp *warp = &machine->warps[i];
        warp->machine = machine;
        warp->number = i;
        warp->first_thread = i * LANES;
        warp->registers = aligned + i * warp_bytes;
        warp->local = warp->registers + kernel->register_bytes;
        prepare_warp(warp, machine->launch);
    }
}

static void start_block(Machine *machine)
{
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

static void run_block(Machine *machine)
{
    start_block(machine);
    schedule_block(machine);
    bulk_copies_end_block(machine);
    // The next kernel starts only once every block has signalled or ended. If one of them waits
    // first, the kernels before this one are over by then.
    if (machine->waited && !machine->signalled_early)
        machine->outcome->overlap_time = machine->launch_time;
}

static void run_grid(Machine *machine)
{
    const uint32_t *grid = machine->launch->grid;
    uint32_t *block = machine->block;
    for (block[2] = 0; block[2] < grid[2]; block[2]++)
        for (block[1] = 0; block[1] < grid[1]; block[1]++)
            for (block[0] = 0; block[0] < grid[0]; block[0]++)
                run_block(machine);
}

static void run_until_fault(Machine *machine)
{
    if (!setjmp(machine->on_fault))
        run_grid(machine);
}

void launch_run(const Launch *launch, Heap *heap, int device, Checks checks, Outcome *outcome)
{
    // The caller's rounding and flushing modes must neither matter nor change.
    fenv_t environment;
    fegetenv(&environment);
    fesetenv(FE_DFL_ENV);

    Time now = heap_start_work(heap);
    *outcome = (Outcome){.overlap_time = launch->overlap_time ? launch->overlap_time : now};
    Machine machine = {.launch = launch,
                       .kernel = launch->kernel,
                       .arena = arena_create(),
                       .heap = heap,
                       .device = device,
                       .checks = checks,
                       .outcome = outcome,
                       .overlap_time = outcome->overlap_time,
                       .launch_time = now};
    create_warps(&machine);
    shared_create(&machine);
    run_until_fault(&machine);
    traffic_finish(&machine);
    shared_destroy(&machine);
    arena_destroy(machine.arena);
    fesetenv(&environment);
}
