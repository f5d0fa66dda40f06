// The family for a step of a recurrence: a few rows at a time, times weights that stay on chip.
#include "codegen/cuda/families/family.h"

static bool matches(const Scheduler *scheduler, const Draft *draft)
{
    (void)scheduler;
    return draft->mapping.kind == MAPPING_RESIDENT;
}

static Schedule complete(const Scheduler *scheduler, const Draft *draft)
{
    SizePool *pool = scheduler->pool;
    const Stage *stage = draft->stage;
    ResidentShape shape = draft->mapping.resident;
    const Scalar *product = stage->accumulators.items[0].term;
    Arena *arena = size_pool_arena(pool);
    Roles roles = stage_roles(arena, stage);
    Lanes lanes = {.width = 1};
    if (shape.format != FORMAT_FULL &&
        shape.rows * shape.across * shape.breadth >= MIN_VECTOR_POINTS)
        lanes = widest_lanes(innermost(roles.columns), stage->guards,
                             epilogue_scalars(arena, stage), stage);
    return (Schedule){.kind = SCHEDULE_RESIDENT,
                      .stage = stage,
                      .reduced = stage->reduced,
                      .lanes = lanes,
                      .operands = {{.value = product->operands[0], .axes = roles.rows},
                                   {.value = product->operands[1], .axes = roles.columns}},
                      .resident = shape,
                      .gains_on_hopper = shape.in_registers + shape.in_shared < shape.steps,
                      .hungry = mapping_is_hungry(draft),
                      .jobs = size_over_up(axes_count(pool, roles.rows), shape.rows),
                      .scratch_bytes =
                          resident_scratch_bytes(shape, element_bytes(product->element))};
}

static const char *text(Arena *arena, const Schedule *schedule)
{
    return arena_format(arena, "weights on chip%s", format_text(schedule->resident.format));
}

static DeviceFiles files(const Schedule *schedule)
{
    return FILE_RESIDENT |
           (schedule->resident.format == FORMAT_FULL ? 0 : FILE_FORMATS | FILE_MMA_ROWS);
}

const Family resident_family = {0, matches, complete, mapped_cost, emit_resident_job, text, files};
