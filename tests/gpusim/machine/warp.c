// Runs one warp. Lanes that branch apart form paths; the path of lowest rank runs, and paths that
// reach the same instruction merge. A path waits at a collective until its members have come.
#include "tests/gpusim/machine/machine.h"

#include <string.h>

static void unblock_paths(Warp *warp)
{
    for (unsigned i = 0; i < warp->path_count; i++)
        warp->paths[i].blocked = false;
}

static void park(Warp *warp, Path path)
{
    if (!path.lanes)
        return;
    for (unsigned i = 0; i < warp->path_count; i++) {
        if (warp->paths[i].position == path.position) {
            warp->paths[i].lanes |= path.lanes;
            warp->paths[i].blocked = false;
            return;
        }
    }
    warp->paths[warp->path_count++] = path;
}

// The path of lowest rank that is free to run, or NULL.
static Path *first_ready(Warp *warp, const Instruction *code)
{
    Path *first = NULL;
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++)
        if (!path->blocked && (!first || code[path->position].rank < code[first->position].rank))
            first = path;
    return first;
}

static void run_some_lanes(Warp *warp, const Instruction *instruction, Mask active)
{
    _Alignas(64) uint64_t kept[LANES];
    void *result = ROW(void, warp, instruction->d);
    switch ((Width)instruction->kept_width) {
    case WIDTH_NONE:
        instruction->run(warp, instruction);
        break;
    case WIDTH_PREDICATE: {
        Mask idle = *(Mask *)result & ~active;
        instruction->run(warp, instruction);
        *(Mask *)result = (*(Mask *)result & active) | idle;
        break;
    }
    case WIDTH_NARROW:
        memcpy(kept, result, LANES * WIDTH_NARROW);
        instruction->run(warp, instruction);
        blend_narrow(result, (const uint32_t *)kept, ~active);
        break;
    case WIDTH_WIDE:
        memcpy(kept, result, LANES * WIDTH_WIDE);
        instruction->run(warp, instruction);
        blend_wide(result, kept, ~active);
        break;
    }
}

ALWAYS_INLINE void execute(Warp *warp, const Instruction *instruction, Mask active)
{
    warp->instruction = instruction;
    warp->active = active;
    if (active == ALL_LANES)
        instruction->run(warp, instruction);
    else if (active)
        run_some_lanes(warp, instruction, active);
}

static bool members_have_arrived(Warp *warp, const Instruction *instruction, Mask active)
{
    const Mask *members = ROW(Mask, warp, instruction->members);
    Mask wanted = 0, strangers = 0;
    VECTORISED
    for (unsigned lane = 0; lane < LANES; lane++) {
        wanted |= members[lane] & -(active >> lane & 1);
        strangers |= ~members[lane] & active & (1U << lane);
    }
    if (strangers) {
        unsigned lane = __builtin_ctz(strangers);
        warp->instruction = instruction;
        warp_fault(warp, lane, FAULT_DIVERGENCE,
                   "divergent warp operation: the member mask 0x%08x leaves out this thread",
                   members[lane]);
    }
    return !(wanted & warp->alive & ~active);
}

// Runs a path until its rank reaches `limit` or it can go no further. Returns whether the warp's
// turn is over.
static bool run_path(Warp *warp, const Instruction *code, Path path, uint32_t limit, bool *spins)
{
    uint64_t *counts = warp->machine->outcome->counters.instructions;
    const unsigned char *registers = warp->registers;
    const Instruction *next = code + path.position;
    while (next->rank < limit) {
        const Instruction *instruction = next++;
        Mask guard = *(const Mask *)(registers + instruction->guard) ^ instruction->guard_flip;
        Mask active = path.lanes & guard;
        counts[instruction->category]++;
        if (__builtin_expect(instruction->flow == FLOW_NEXT, true)) {
            execute(warp, instruction, active);
            continue;
        }
        if (!active)
            continue;
        Path rest = {next - code, path.lanes & ~active, false};
        bool arrived = true;
        switch ((Flow)instruction->flow) {
        case FLOW_NEXT:
        case FLOW_COLLECTIVE:
            arrived = members_have_arrived(warp, instruction, active);
            if (arrived)
                execute(warp, instruction, active);
            break;
        case FLOW_BRANCH:
            next = code + instruction->immediate;
            if (!rest.lanes)
                break;
            park(warp, rest);
            park(warp, (Path){instruction->immediate, active, false});
            return false;
        case FLOW_EXIT:
            warp->alive &= ~active;
            unblock_paths(warp);
            park(warp, rest);
            return false;
        case FLOW_BARRIER:
            arrived = active == warp->alive;
            if (!arrived)
                break;
            execute(warp, instruction, active);
            counts[instruction->category] -= warp->state == WARP_STALLED;
            warp->path_count = 0;
            park(warp, (Path){next - code - (warp->state == WARP_STALLED), active, false});
            return true;
        case FLOW_POLL:
            execute(warp, instruction, active);
            if (warp->state == WARP_RUNNING)
                break;
            if (warp->state == WARP_YIELDING) {
                park(warp, (Path){next - code, path.lanes, false});
                return true;
            }
            if (warp->state == WARP_SPINNING) {
                park(warp, (Path){next - code, path.lanes, true});
                *spins = true;
                return false;
            }
            counts[instruction->category]--;
            park(warp, (Path){instruction - code, path.lanes, false});
            return true;
        }
        if (!arrived) {
            counts[instruction->category]--;
            park(warp, rest);
            park(warp, (Path){instruction - code, active, true});
            return false;
        }
    }
    park(warp, (Path){next - code, path.lanes, false});
    return false;
}

static _Noreturn void report_deadlock(Warp *warp, const Instruction *code)
{
    const Path *path = &warp->paths[0], *other = &warp->paths[warp->path_count - 1];
    warp->instruction = &code[path->position];
    warp_fault(warp, __builtin_ctz(path->lanes), FAULT_DIVERGENCE,
               "divergent %s: lanes 0x%08x of the warp wait here, and lanes 0x%08x at PTX line %u",
               warp->instruction->flow == FLOW_BARRIER ? "barrier" : "warp operation", path->lanes,
               other->lanes, code[other->position].line);
}

void warp_run(Warp *warp)
{
    const Instruction *code = warp->machine->kernel->code.items;
    bool spins = false;
    unblock_paths(warp);
    while (warp->path_count) {
        Path *first = first_ready(warp, code);
        if (!first && spins)
            return;
        if (!first)
            report_deadlock(warp, code);
        Path path = *first;
        *first = warp->paths[--warp->path_count];
        const Path *second = first_ready(warp, code);
        uint32_t limit = second ? code[second->position].rank : UINT32_MAX;
        warp->state = WARP_RUNNING;
        if (run_path(warp, code, path, limit, &spins))
            return;
    }
}
