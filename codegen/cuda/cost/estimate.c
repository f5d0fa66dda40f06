// The modelled time of a launch that is scheduled, at any sizes.
#include "codegen/cuda/families/family.h"
#include "codegen/cuda/families/slices.h"
#include "codegen/cuda/families/warp_chain.h"

#include <math.h>

Extents nest_extents(SizePool *pool, Roles roles, SymbolList reduced, SymbolList tiles,
                     Scenario sizes)
{
    return (Extents){.groups = size_in_scenario(axes_count(pool, roles.groups), sizes),
                     .rows = size_in_scenario(axes_count(pool, roles.rows), sizes),
                     .columns = size_in_scenario(axes_count(pool, roles.columns), sizes),
                     .depth = size_in_scenario(axes_count(pool, reduced), sizes),
                     .tiles = size_in_scenario(axes_count(pool, tiles), sizes)};
}

Cost draft_cost(SizePool *pool, const Draft *draft, Mapping mapping, Scenario sizes)
{
    Work work = *draft->work;
    work.extents[0] =
        nest_extents(pool, draft->roles, draft->stage->reduced, draft->setting.part->tiles, sizes);
    return mapping_cost(&work, mapping, 0);
}

static Cost strips_cost(const PartSchedule *part, Scenario sizes)
{
    const StripStage *first = part->warp_chain->stages.items;
    return warp_chain_cost(part->warp_chain, size_in_scenario(part->blocks, sizes),
                           size_in_scenario(first->stage->loop->extent, sizes) *
                               size_in_scenario(first->row->extent, sizes));
}

static Cost part_cost(const Kernel *kernel, const PartSchedule *part, Scenario sizes)
{
    if (part->warp_chain)
        return strips_cost(part, sizes);
    Cost total = {0};
    FOR_EACH (schedule, part->stages) {
        Cost cost = schedule.family->cost(schedule.jobs->pool, &schedule, sizes);
        const Symbol *loop = schedule.stage->loop;
        if (part->spread)
            return cost;
        cost.latency += schedule.cooperative ? SLICE_BARRIER_CYCLES : 0;
        total = cost_then(total, cost,
                          loop && loop != kernel->loop ? size_in_scenario(loop->extent, sizes) : 1);
    }
    return total;
}

// The parts share the processors, and all have the registers of the hungriest.
double running_cycles(const Gpu *gpu, const Launch *launch, Scenario sizes)
{
    Cost costs[launch->parts.count];
    double resident = INFINITY;
    FOR_EACH (part, launch->parts) {
        costs[part_index] = part_cost(launch->kernel, &part, sizes);
        if (part_index > 0 && launch->parts.items[0].part->common)
            costs[part_index] = cost_then(costs[0], costs[part_index], 1);
        resident = fmin(resident, costs[part_index].resident);
    }
    double longest = 0, busy = 0, waiting = 0;
    for (size_t i = 0; i < launch->parts.count; i++) {
        costs[i].resident = resident;
        longest = fmax(longest, elapsed_cycles(gpu, costs[i]));
        busy += costs[i].blocks * costs[i].busy;
        waiting += costs[i].blocks * costs[i].latency / resident;
    }
    const Symbol *loop = launch->kernel->loop; // its bytes are those of all the steps
    double steps = loop ? size_in_scenario(loop->extent, sizes) : 1;
    return fmax(fmax(longest, fmax(busy, waiting) / gpu->processors),
                memory_cycles(gpu, size_in_scenario(launch->bytes, sizes)) / steps);
}

double launch_price(const Gpu *gpu, const Launch *launch, Scenario sizes)
{
    return LAUNCH_PRICE + running_cycles(gpu, launch, sizes);
}
