// The families of direct GEMMs, for large products of operands that are stored in 16 bits.
#include "codegen/cuda/families/gemm.h"

static bool has_narrow_access(Arena *arena, const Stage *stage)
{
    ScalarList scalars = epilogue_scalars(arena, stage);
    FOR_EACH (scalar, scalars)
        if (scalar->kind == SCALAR_LOAD && buffer_is_narrow(scalar->access.buffer))
            return true;
    FOR_EACH (store, stage->stores)
        if (buffer_is_narrow(store.access.buffer))
            return true;
    return false;
}

static bool matches(const Scheduler *scheduler, const Draft *draft)
{
    (void)scheduler;
    return draft->mapping.kind == MAPPING_DIRECT;
}

static Schedule complete(const Scheduler *scheduler, const Draft *draft)
{
    Schedule schedule = outline_gemm(scheduler, draft->stage);
    schedule.shape = draft->mapping.shape;
    schedule.jobs = gemm_jobs(scheduler->pool, &schedule);
    schedule.scratch_bytes = direct_scratch_bytes(draft->mapping);
    schedule.hungry = mapping_cost(draft->work, draft->mapping, 0).resident < 2;
    // Four neighbouring threads fill a sector with the pairs of floats that they have.
    if (schedule.lanes.width > 2 &&
        !has_narrow_access(size_pool_arena(scheduler->pool), draft->stage))
        schedule.lanes.width = 2;
    return schedule;
}

static const char *text(Arena *arena, const Schedule *schedule)
{
    GemmShape shape = schedule->shape;
    return arena_format(arena, "direct GEMM %d×%d×%d%s", shape.rows, shape.columns, shape.depth,
                        format_text(shape.format));
}

static DeviceFiles files(const Schedule *schedule)
{
    (void)schedule;
    return FILE_COPIES | FILE_FORMATS | FILE_DIRECT | FILE_DIRECT_WARPS;
}

const Family direct_family = {80, matches, complete, mapped_cost, emit_direct_job, text, files};
