// Plans an ensemble of small members as one part whose tiles are the members, so that a thread
// block or a worker takes a member through the whole function while it is on chip.
//
// Assumes that no stage mixes members. What a member computes then depends on neither its number
// nor how many there are, so a share of an ensemble gives the same bits as the whole.
#include "passes/group/members.h"

#include "passes/group/chain.h"
#include "passes/rewrite.h"

// The weights, their gradients and two moments then take 32 KB in single precision, as much as a
// first-level cache. Larger members are better off in batched contractions. For 16 of 2,833 weights
// or more, tiles take a fifth more instructions on the CPU, and at batch 500 at least twice the
// modelled time on CUDA, where each has only one block.
enum { MOST_WEIGHTS = 2048 };

static bool has_small_members(const Planner *planner)
{
    const Module *module = planner->module;
    int64_t weights =
        count_elements(module, ROLE_PARAMETER) + count_elements(module, ROLE_STATISTIC);
    // A sequence or an image has enough work in one member to spread over the device.
    return module->ensemble.has_axis && module->ensemble.members > 1 &&
           module->ensemble.members + module->ensemble.elsewhere >=
               planner->target->fewest_tiled_members &&
           module->symbols.count == 1 && weights <= MOST_WEIGHTS * module->ensemble.members;
}

AccessList stage_reads(Arena *arena, const Stage *stage)
{
    AccessList reads = {0};
    ScalarList loads = stage_loads(arena, stage);
    FOR_EACH (load, loads)
        LIST_PUSH(arena, reads, &load->access);
    return reads;
}

static bool is_members_own(const Table *written, const Buffer *buffer)
{
    const Variable *variable = buffer->variable;
    if (variable && variable->role != ROLE_DERIVED)
        return !variable->shared && variable->role != ROLE_CONSTANT;
    return table_get_pointer(written, buffer) != NULL;
}

// Sets `axis` to the one that picks the member in every access, or to NULL if the stage works on
// shared data alone. False if there is no such axis, as when a reshape has merged it with another.
static bool find_member_axis(const Planner *planner, Table *written, const Stage *stage,
                             const Symbol **axis)
{
    AccessList accesses = stage_reads(written->arena, stage);
    for (size_t i = 0; i < stage->stores.count; i++)
        LIST_PUSH(written->arena, accesses, &stage->stores.items[i].access);
    *axis = NULL;
    FOR_EACH (access, accesses) {
        if (!is_members_own(written, access->buffer))
            continue;
        const Symbol *own = size_as_symbol(access->index[0]);
        if (!own || (*axis && own != *axis) || !symbols_contain(stage->axes, own) ||
            !size_is(own->extent, planner->module->ensemble.members))
            return false;
        *axis = own;
    }
    FOR_EACH (store, stage->stores) {
        if (*axis && store.access.index[0] != (*axis)->value)
            return false;
        if (*axis)
            table_put_pointer(written, store.access.buffer, stage);
    }
    return true;
}

// Work on shared data is done once, in the parts before the members'.
static bool sort_stages(Planner *planner, StageList stages, StageList *shared, StageList *own,
                        SymbolList *axes)
{
    Arena *arena = planner->scratch;
    Table written = {.arena = arena};
    FOR_EACH (stage, stages) {
        const Symbol *axis;
        if (stage->anchor == ANCHOR_ATTEND || !find_member_axis(planner, &written, stage, &axis) ||
            (stage->loop && !axis))
            return false;
        if (axis) {
            LIST_PUSH(arena, *own, stage);
            LIST_PUSH(arena, *axes, axis);
        } else {
            LIST_PUSH(arena, *shared, stage);
        }
    }
    return own->count > 0;
}

static bool has_samples(const Planner *planner, StageList stages)
{
    FOR_EACH (stage, stages)
        if (sample_axis(planner, stage))
            return true;
    return false;
}

void tile_members(Planner *planner)
{
    Module *module = planner->module;
    StageList stages = plan_stages(planner->scratch, planner->plan), shared = {0}, own = {0};
    SymbolList axes = {0};
    if (!has_small_members(planner) || !has_samples(planner, stages) ||
        !sort_stages(planner, stages, &shared, &own, &axes))
        return;
    planner->plan->kernels = (KernelList){0};
    FOR_EACH (stage, shared)
        plan_add_kernel(planner->arena, planner->plan, plain_part(planner->arena, stage));

    Part *part = NEW(planner->arena, Part);
    part->of_members = true;
    const Symbol *member = symbol_create(module->sizes, "tile0", axes.items[0]->extent);
    LIST_PUSH(planner->arena, part->tiles, member);
    part->flops = size_constant(module->sizes, 0);
    FOR_EACH (stage, own) {
        part->flops = size_add(part->flops, stage_flops(module->sizes, stage));
        restrict_to_tile(&planner->scalars, stage, axes.items[stage_index], member, 1);
        split_stage_axes(planner, stage);
    }
    part->stages = loop_over_samples(planner, own, member);
    plan_add_kernel(planner->arena, planner->plan, part);
}
