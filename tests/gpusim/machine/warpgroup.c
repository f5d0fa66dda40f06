// The protocol of a warpgroup: when a wgmma is issued and when it is over, which registers may be
// touched meanwhile, and how many registers a warp has.
#include "tests/gpusim/machine/handlers.h"
#include "tests/gpusim/machine/memory.h"

#include <string.h>

enum { ROW_BYTES = LANES * WIDTH_NARROW };

static RegisterState *state_of(const Warp *warp, Row row)
{
    return &warp->products.registers[row / ROW_BYTES];
}

void warpgroups_start_block(Machine *machine)
{
    machine->spare_registers = 0;
    size_t rows = machine->kernel->register_bytes / ROW_BYTES;
    FOR_EACH_WARP (warp, machine) {
        warp->register_limit = machine->launch->registers;
        if (!machine->kernel->watches)
            continue;
        Products *products = &warp->products;
        if (!products->registers)
            products->registers = NEW_ARRAY(machine->arena, RegisterState, rows);
        for (size_t i = 0; i < rows; i++)
            products->registers[i] = (RegisterState){.is_written = true};
        products->groups.count = products->fences = 0;
        products->is_fenced = false;
        products->finished = machine->block_time;
    }
}

static bool is_in_flight(const Warp *warp, const RegisterState *state)
{
    return state->issued >= warp->products.finished;
}

static void forbid_in_flight(const Warp *warp, const RegisterState *state, const char *access)
{
    if (is_in_flight(warp, state) && !warp->machine->checks.allow_races)
        warp_fault(warp, __builtin_ctz(warp->active), FAULT_RACE,
                   "%s is %s before the wgmma at PTX line %u has been waited for",
                   state->is_accumulator ? "an accumulator" : "an operand's register", access,
                   state->line);
}

// Compilers copy accumulators from name to name, and ptxas gives all those names one register.
void run_watched(Warp *warp, const Instruction *instruction)
{
    const Kernel *kernel = warp->machine->kernel;
    const Watch *watch = kernel->watches[instruction - kernel->code.items];
    RegisterState result = {.is_written = true, .fences = warp->products.fences};
    FOR_EACH (row, watch->reads) {
        const RegisterState *state = state_of(warp, row);
        if (state->is_accumulator && watch->is_copy)
            result = *state;
        else if (state->is_accumulator)
            forbid_in_flight(warp, state, "read");
    }
    FOR_EACH (row, watch->writes) {
        if (!is_in_flight(warp, &result))
            forbid_in_flight(warp, state_of(warp, row), "overwritten");
        *state_of(warp, row) = result;
    }
    watch->run(warp, instruction);
}

// Compilers move arithmetic past a wgmma.fence, and ptxas puts that right. So a fence counts if it
// follows the write, or if it is among the instructions that lead up to this group.
static void claim_register(Warp *warp, Row row, bool is_accumulator)
{
    const Products *products = &warp->products;
    RegisterState *state = state_of(warp, row);
    if (state->is_accumulator != is_accumulator)
        forbid_in_flight(warp, state, is_accumulator ? "overwritten" : "read");
    if (state->is_written && state->fences == products->fences && !products->is_fenced &&
        !warp->machine->checks.allow_races)
        warp_fault(warp, 0, FAULT_RACE, "wgmma.fence is missing before the wgmma's registers");
    *state = (RegisterState){warp->machine->heap->clock, warp->instruction->line, is_accumulator,
                             .is_written = false};
}

static void check_descriptor(const Warp *warp, const Warp *other, Row row)
{
    for (unsigned lane = 0; lane < LANES; lane++)
        if (ROW(uint64_t, warp, row)[lane] != ROW(uint64_t, other, row)[0])
            warp_fault(warp, lane, FAULT_DIVERGENCE,
                       "divergent wgmma: the threads differ in a descriptor");
}

static void check_agreement(const Warp *warp, const Warp *other)
{
    const Instruction *instruction = warp->instruction;
    if (other->instruction != instruction)
        warp_fault(warp, 0, FAULT_DIVERGENCE,
                   "divergent wgmma: warp %u of the warpgroup is at PTX line %u", other->number,
                   other->instruction->line);
    check_descriptor(warp, other, instruction->b);
    if (!instruction->product->left_is_in_registers)
        check_descriptor(warp, other, instruction->a);
}

// The warps meet here, and the last to come does the work. Meeting orders none of their accesses.
void run_warpgroup_product(Warp *warp, const Instruction *instruction)
{
    Machine *machine = warp->machine;
    const WarpgroupProduct *product = instruction->product;
    unsigned group = warp->number / GROUP_WARPS;
    Warp *warps = &machine->warps[group * GROUP_WARPS];
    Mask *arrived = &machine->arrived_at_products[group];
    if (warp->active != ALL_LANES || (group + 1) * GROUP_WARPS > machine->warp_count)
        warp_fault(warp, __builtin_ctz(warp->active), FAULT_DIVERGENCE,
                   "divergent wgmma: it needs all 128 threads of a warpgroup");
    check_agreement(warp, *arrived ? &warps[__builtin_ctz(*arrived)] : warp);
    for (unsigned i = 0; i < product->columns / 2; i++)
        claim_register(warp, product->sums[i], true);
    for (unsigned i = 0; i < MAX_VECTOR && product->left_is_in_registers; i++)
        claim_register(warp, product->left[i], false);

    machine->idle_rounds = 0;
    warp->state = WARP_WAITING;
    *arrived |= 1U << warp->number % GROUP_WARPS;
    if (__builtin_popcount(*arrived) < GROUP_WARPS)
        return;
    *arrived = 0;
    wgmma_multiply(warps, instruction);
    for (unsigned i = 0; i < GROUP_WARPS; i++)
        warps[i].state = WARP_RUNNING;
}

void run_fence_products(Warp *warp, const Instruction *instruction)
{
    (void)instruction;
    warp->products.fences++;
    warp->products.is_fenced = true;
}

void run_commit_products(Warp *warp, const Instruction *instruction)
{
    (void)instruction;
    warp->products.is_fenced = false;
    LIST_PUSH(warp->machine->arena, warp->products.groups, order_tick(warp->machine));
}

// One warp's wait vouches for the whole warpgroup's reads of shared memory: CUTLASS frees a stage
// with one thread's arrival.
void run_wait_for_products(Warp *warp, const Instruction *instruction)
{
    Products *products = &warp->products;
    size_t left = instruction->immediate;
    if (products->groups.count <= left)
        return;
    const Time *first_left = products->groups.items + products->groups.count - left;
    products->finished = first_left[-1];
    memmove(products->groups.items, first_left, left * sizeof *first_left);
    products->groups.count = left;
    Time *known = &warp->known.readers[READER_PRODUCTS + warp->number / GROUP_WARPS];
    *known = later(*known, products->finished);
}

// ptxas ignores setmaxnreg in a kernel whose registers have no bound at its entry.
void run_set_register_limit(Warp *warp, const Instruction *instruction)
{
    Machine *machine = warp->machine;
    int wanted = ROW(int32_t, warp, instruction->a)[0], change = wanted - warp->register_limit;
    if (!machine->kernel->register_limit)
        return;
    if (instruction->immediate ? change < 0 : change > 0)
        warp_fault(warp, __builtin_ctz(warp->active), FAULT_ILLEGAL,
                   "illegal setmaxnreg: a thread has %d registers, and cannot %s them to %d",
                   warp->register_limit, instruction->immediate ? "raise" : "lower", wanted);
    if (change > machine->spare_registers) {
        warp->state = WARP_STALLED;
        return;
    }
    machine->spare_registers -= change;
    machine->idle_rounds = 0;
    warp->register_limit = wanted;
}
