// mbarriers. A phase ends when all its arrivals and all its bytes have come. Copies land at once,
// so a count that is too small ends a phase too early, and the race checks see what that lets in.
#include "tests/gpusim/machine/handlers.h"
#include "tests/gpusim/machine/memory.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_COUNT = (1 << 20) - 1 };

// The state is kept apart. Shared memory holds this, to show an overwritten barrier.
static const uint64_t signature = 0x7265697272616266;

// A whole round of turns has changed nothing, so try_wait reaches its time limit.
enum { ROUNDS_UNTIL_TIME_LIMIT = 2 };

const char *mbarrier_describe(const Machine *machine, const Mbarrier *barrier)
{
    return arena_format(machine->arena,
                        "the mbarrier at %s, whose phase %u lacks %u of %u arrivals and %" PRId64
                        " bytes",
                        shared_describe(machine, barrier->address), barrier->phase,
                        barrier->pending, barrier->count, barrier->bytes);
}

static Mbarrier *find(Machine *machine, uint32_t address)
{
    for (size_t i = 0; i < machine->mbarriers.count; i++)
        if (machine->mbarriers.items[i].address == address)
            return &machine->mbarriers.items[i];
    return NULL;
}

Mbarrier *mbarrier_at(Warp *warp, unsigned lane, const Address *operand)
{
    Machine *machine = warp->machine;
    uint32_t address = shared_address(warp, lane, operand, sizeof signature);
    Mbarrier *barrier = find(machine, address);
    if (!barrier || memcmp(machine->shared.data + address, &signature, sizeof signature) != 0)
        warp_fault(warp, lane, FAULT_UNINITIALISED,
                   "there is no mbarrier at %s (or a barrier is missing after mbarrier.init)",
                   shared_describe(machine, address));
    shared_atomic(warp, lane, address, sizeof signature);
    return barrier;
}

static uint32_t write_signature(Warp *warp, unsigned lane, uint64_t value)
{
    Request request = {.lanes = 1U << lane, .size = sizeof value};
    request.address[lane] =
        shared_address(warp, lane, &warp->instruction->details->address, sizeof value);
    memcpy(request.data + lane * sizeof value, &value, sizeof value);
    shared_write(warp, &request);
    return request.address[lane];
}

static uint32_t count_of(const Warp *warp, unsigned lane, Row row, uint32_t least)
{
    uint32_t count = ROW(uint32_t, warp, row)[lane];
    if (count < least || count > MAX_COUNT)
        warp_fault(warp, lane, FAULT_ILLEGAL, "illegal count for an mbarrier: %u", count);
    return count;
}

void run_mbarrier_init(Warp *warp, const Instruction *instruction)
{
    Machine *machine = warp->machine;
    FOR_EACH_LANE (lane, warp->active) {
        uint32_t address = write_signature(warp, lane, signature);
        uint32_t count = count_of(warp, lane, instruction->a, 1);
        if (!machine->mbarriers.items)
            machine->mbarriers.items = NEW_ARRAY(machine->arena, Mbarrier, MAX_MBARRIERS);
        Mbarrier *barrier = find(machine, address);
        if (!barrier && machine->mbarriers.count == MAX_MBARRIERS)
            warp_fault(warp, lane, FAULT_ILLEGAL, "over %d mbarriers are not simulated",
                       MAX_MBARRIERS);
        if (!barrier)
            barrier = &machine->mbarriers.items[machine->mbarriers.count++];
        *barrier = (Mbarrier){.number = barrier - machine->mbarriers.items,
                              .address = address,
                              .count = count,
                              .pending = count,
                              .is_seen = true};
    }
}

void run_mbarrier_invalidate(Warp *warp, const Instruction *instruction)
{
    FOR_EACH_LANE (lane, warp->active) {
        mbarrier_at(warp, lane, &instruction->details->address);
        write_signature(warp, lane, 0);
    }
}

static void end_phase_if_complete(Machine *machine, Mbarrier *barrier)
{
    machine->idle_rounds = 0;
    if (barrier->pending || barrier->bytes)
        return;
    barrier->gathered.copies[barrier->number] = order_tick(machine);
    barrier->completed = barrier->gathered;
    barrier->pending = barrier->count;
    barrier->phase++;
    barrier->is_seen = false;
}

// PTX requires that some wait succeeds in each phase, before anything arrives in the next.
static void arrive(Warp *warp, unsigned lane, Mbarrier *barrier, uint32_t count)
{
    if (count > barrier->pending)
        warp_fault(warp, lane, FAULT_RACE, "too many arrivals: %u at %s", count,
                   mbarrier_describe(warp->machine, barrier));
    if (!barrier->is_seen)
        warp_fault(warp, lane, FAULT_RACE,
                   "too many arrivals: nothing has waited for the last phase of %s",
                   mbarrier_describe(warp->machine, barrier));
    barrier->pending -= count;
    end_phase_if_complete(warp->machine, barrier);
}

void mbarrier_note_copy(Warp *warp, Mbarrier *barrier, uint32_t bytes)
{
    // What was copied came from memory, so any wait for earlier kernels was over.
    barrier->gathered.settled = later(barrier->gathered.settled, warp->known.settled);
    barrier->last_copy = (Issue){warp->machine->heap->clock, warp, warp->instruction};
    barrier->bytes -= bytes;
    end_phase_if_complete(warp->machine, barrier);
}

void run_mbarrier_arrive(Warp *warp, const Instruction *instruction)
{
    const Mbarrier *previous = NULL;
    FOR_EACH_LANE (lane, warp->active) {
        Mbarrier *barrier = mbarrier_at(warp, lane, &instruction->details->address);
        barrier->bytes += count_of(warp, lane, instruction->b, 0);
        uint32_t count = count_of(warp, lane, instruction->a, 0);
        if (!count)
            continue;
        // The first lane's release covers the warp, and the last lane's covers the others' visits.
        if (barrier != previous || warp->active >> lane == 1)
            order_release(warp, &barrier->gathered);
        arrive(warp, lane, barrier, count);
        previous = barrier;
    }
}

void run_mbarrier_after_copies(Warp *warp, const Instruction *instruction)
{
    FOR_EACH_LANE (lane, warp->active) {
        Mbarrier *barrier = mbarrier_at(warp, lane, &instruction->details->address);
        copies_hand_over(warp, lane, barrier);
        mbarrier_note_copy(warp, barrier, 0);
        if (instruction->immediate)
            arrive(warp, lane, barrier, 1);
    }
}

void run_mbarrier_wait(Warp *warp, const Instruction *instruction)
{
    Machine *machine = warp->machine;
    const Mbarrier *previous = NULL;
    Mask complete = 0;
    warp->awaited = NULL;
    FOR_EACH_LANE (lane, warp->active) {
        Mbarrier *barrier = mbarrier_at(warp, lane, &instruction->details->address);
        uint32_t parity = ROW(uint32_t, warp, instruction->a)[lane];
        if (parity > 1)
            warp_fault(warp, lane, FAULT_ILLEGAL, "illegal parity of a phase: %u", parity);
        if (parity == barrier->phase % 2) {
            warp->awaited = barrier;
            continue;
        }
        complete |= 1U << lane;
        barrier->is_seen = true;
        if (barrier != previous)
            order_acquire(warp, &barrier->completed);
        previous = barrier;
    }
    PREDICATE(warp, instruction->d) = (PREDICATE(warp, instruction->d) & ~warp->active) | complete;
    if (complete)
        order_tick(machine);
    if (warp->awaited)
        warp->state = instruction->immediate && machine->idle_rounds < ROUNDS_UNTIL_TIME_LIMIT
                          ? WARP_STALLED
                          : WARP_SPINNING;
}
