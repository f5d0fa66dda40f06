// The least time that a kernel can take: that of the unit to which it gives the most work, if the
// unit ran at its published rate and waited for nothing.
#include "codegen/cuda/cost/rates.h"
#include "codegen/cuda/schedule.h"

#include <math.h>

typedef struct {
    double tensor, ordinary; // cycles of one processor
} Arithmetic;

static OperandFormat schedule_format(const Schedule *schedule)
{
    return schedule->kind == SCHEDULE_ATTENTION  ? schedule->attention.format
           : schedule->kind == SCHEDULE_RESIDENT ? schedule->resident.format
                                                 : schedule->shape.format;
}

// The part's arithmetic is shared among its stages as it is in a full tile.
static void add_part(Arithmetic *total, const PartSchedule *part, Scenario sizes)
{
    SizePool *pool = part->blocks->pool;
    Arithmetic tile = {0};
    double tile_flops = 0;
    FOR_EACH (schedule, part->stages) {
        double flops =
            size_in_scenario(stage_flops(pool, part->part->stages.items[schedule_index]), sizes);
        OperandFormat format = schedule_format(&schedule);
        int bytes = element_bytes(schedule.stage->stores.items[0].value->element);
        double rate = schedule.draft.mapping.by_warpgroups || schedule.attention.by_warpgroups
                          ? warpgroup_products_per_cycle(format)
                          : multiply_adds_per_cycle(format, bytes == 8 ? 8 : 4);
        rate *= multiplies_bytes(schedule.stage) ? BYTES_IN_WORD : 1;
        *(format == FORMAT_FULL ? &tile.ordinary : &tile.tensor) += flops / 2 / rate;
        tile_flops += flops;
    }
    double tiles = size_in_scenario(part->part->flops, sizes) / tile_flops;
    total->tensor += tiles * tile.tensor;
    total->ordinary += tiles * tile.ordinary;
}

Floor higher_floor(Floor left, Floor right)
{
    return left.cycles >= right.cycles ? left : right;
}

Floor memory_floor(const Gpu *gpu, double bytes)
{
    return higher_floor((Floor){bytes / BYTES_PER_CYCLE / gpu->processors, "L2 cache"},
                        (Floor){memory_cycles(gpu, bytes), "device memory"});
}

Floor arithmetic_floor(const Gpu *gpu, const Launch *launch, Scenario sizes)
{
    Arithmetic total = {0};
    FOR_EACH (part, launch->parts)
        add_part(&total, &part, sizes);
    return higher_floor((Floor){total.ordinary / gpu->processors, "ordinary arithmetic"},
                        (Floor){total.tensor / gpu->processors, "tensor cores"});
}
