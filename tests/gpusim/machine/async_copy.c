// cp.async. The bytes move at once, but touching them is a fault until their group is waited for.
#include "tests/gpusim/machine/handlers.h"
#include "tests/gpusim/machine/memory.h"

#include <string.h>

void run_async_copy(Warp *warp, const Instruction *instruction)
{
    const Details *details = instruction->details;
    const uint32_t *lengths = ROW(uint32_t, warp, instruction->a);
    unsigned size = details->element_bytes;
    Mask issuing = warp->active, whole = 0;

    // A lane that copies nothing reads nothing, whatever its address.
    FOR_EACH_LANE (lane, issuing) {
        if (lengths[lane] > size)
            warp_fault(warp, lane, FAULT_BOUNDS, "out of bounds: cp.async of %u bytes into %u",
                       lengths[lane], size);
        warp->active &= ~((Mask)(lengths[lane] == 0) << lane);
        whole |= (Mask)(lengths[lane] == size) << lane;
    }
    Mask reading = warp->active;
    Request request;
    request_start(&request, warp, &details->source, size);
    memset(request.data, 0, sizeof request.data);
    FOR_EACH_LANE (lane, reading & ~whole)
        global_read_bytes(warp, lane, request.address[lane], request.data + lane * size,
                          lengths[lane]);
    request.lanes = whole;
    if (whole)
        global_read(warp, &request);
    request.lanes = reading & ~whole;
    traffic_count_global(warp->machine, &request, false);

    warp->active = issuing;
    request_start(&request, warp, &details->address, size);
    shared_begin_copy(warp, &request);
    PendingCopy copy = {.lanes = issuing, .size = size};
    for (unsigned lane = 0; lane < LANES; lane++) {
        copy.address[lane] = request.address[lane];
        copy.group[lane] = warp->committed_groups[lane];
    }
    LIST_PUSH(warp->machine->arena, warp->copies, copy);
}

void run_commit_copies(Warp *warp, const Instruction *instruction)
{
    (void)instruction;
    FOR_EACH_LANE (lane, warp->active)
        warp->committed_groups[lane]++;
}

void run_wait_for_copies(Warp *warp, const Instruction *instruction)
{
    size_t kept = 0;
    for (size_t i = 0; i < warp->copies.count; i++) {
        PendingCopy *copy = &warp->copies.items[i];
        FOR_EACH_LANE (lane, copy->lanes & warp->active) {
            if (warp->committed_groups[lane] - copy->group[lane] > instruction->immediate) {
                shared_end_copy(warp, lane, copy->address[lane], copy->size);
                copy->lanes &= ~(1U << lane);
            }
        }
        if (copy->lanes)
            warp->copies.items[kept++] = *copy;
    }
    warp->copies.count = kept;
}

void copies_hand_over(Warp *warp, unsigned lane, const Mbarrier *barrier)
{
    size_t kept = 0;
    for (size_t i = 0; i < warp->copies.count; i++) {
        PendingCopy *copy = &warp->copies.items[i];
        if (copy->lanes >> lane & 1)
            shared_hand_over(warp, (Extent){copy->address[lane], copy->size}, barrier);
        copy->lanes &= ~(1U << lane);
        if (copy->lanes && kept++ != i)
            warp->copies.items[kept - 1] = *copy;
    }
    warp->copies.count = kept;
}
