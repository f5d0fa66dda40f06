// The families of direct GEMMs, for large products of operands that need no prologue.
#include "codegen/cuda/families/gemm.h"

static bool has_narrow_access(Arena *arena, const Stage *stage)
{
    ScalarList scalars = epilogue_scalars(arena, stage);
    FOR_EACH (scalar, scalars)
        if (scalar->kind == SCALAR_LOAD && buffer_is_narrow(scalar->access.buffer))
            return true;
    FOR_EACH (store, stage->stores)
        if (store.access.buffer->layout.stored != STORED_FULL)
            return true;
    return false;
}

bool rounds_in_registers(const Schedule *schedule)
{
    return schedule->draft.mapping.by_warpgroups && schedule->shape.format == FORMAT_TF32 &&
           !schedule->maps.count;
}

// Tiles that wait in registers have no use for more than the fewest.
int direct_buffers(const Schedule *schedule)
{
    return rounds_in_registers(schedule) ? LEAST_DIRECT_BUFFERS : schedule->draft.mapping.buffers;
}

static Schedule complete(const Scheduler *scheduler, const Draft *draft)
{
    Schedule schedule = outline_gemm(scheduler, draft->stage);
    schedule.shape = draft->mapping.shape;
    schedule.jobs = gemm_jobs(scheduler->pool, &schedule);
    schedule.scratch_bytes = direct_scratch_bytes(draft->mapping);
    schedule.hungry = mapping_cost(draft->work, draft->mapping, 0).resident < 2;
    schedule.gains_on_hopper = schedule.shape.format != FORMAT_FULL;
    // Four neighbouring threads fill a sector with the pairs of floats that tensor cores give them.
    if (schedule.shape.format != FORMAT_FULL && schedule.lanes.width > 2 &&
        !has_narrow_access(size_pool_arena(scheduler->pool), draft->stage))
        schedule.lanes.width = 2;
    return schedule;
}

static const char *text(Arena *arena, const Schedule *schedule)
{
    const char *means = schedule->has_producer ? " by wgmma and TMA with a producer"
                        : schedule->maps.count ? " by wgmma and TMA"
                        : schedule->draft.mapping.by_warpgroups ? " by wgmma"
                                                                : "";
    return arena_format(arena, "direct GEMM %s%s", tile_text(arena, schedule), means);
}

static DeviceFiles files(const Schedule *schedule)
{
    return FILE_COPIES | FILE_FORMATS | FILE_DIRECT |
           (schedule->draft.mapping.by_warpgroups   ? FILE_WGMMA | FILE_DIRECT_WARPGROUPS
            : schedule->shape.format == FORMAT_FULL ? FILE_DIRECT_LANES
                                                    : FILE_DIRECT_WARPS) |
           (schedule->maps.count ? FILE_TENSOR_MAPS : 0);
}

// ---- By mma.sync, or by ordinary instructions ----

static bool matches(const Scheduler *scheduler, const Draft *draft)
{
    (void)scheduler;
    return draft->mapping.kind == MAPPING_DIRECT;
}

const Family direct_family = {80, matches, complete, mapped_cost, emit_direct_job, text, files};

// ---- By wgmma ----

static bool matches_warpgroups(const Scheduler *scheduler, const Draft *draft)
{
    return matches(scheduler, draft) && draft->mapping.by_warpgroups;
}

// Its buffer is NULL unless the operand is one plain matrix, which lies as wgmma can take it.
static TensorMap map_operand(SizePool *pool, const Schedule *schedule, int side)
{
    enum { PANEL = 64 };
    const Operand *operand = &schedule->operands[side];
    SymbolList along = operand->along_depth ? schedule->reduced : operand->axes;
    SymbolList across = operand->along_depth ? operand->axes : schedule->reduced;
    Matrix matrix =
        as_matrix(&operand->value->access, schedule->stage, schedule->axes, along, across);
    if (matrix.transposed || operand->value->guards.count ||
        (schedule->shape.format == FORMAT_TF32 && !operand->along_depth))
        return (TensorMap){0};
    return (TensorMap){matrix, axes_count(pool, along), axes_count(pool, across),
                       operand->along_depth ? tile_size(schedule, side) : PANEL};
}

// A map's edges are the whole product's, so it cannot serve groups or the tiles of a split.
static void add_maps(SizePool *pool, Schedule *schedule)
{
    Setting setting = schedule->draft.setting;
    if (!setting.takes_maps || setting.part->tiles.count || schedule->axes.count ||
        schedule->stage->guards.count)
        return;
    TensorMap maps[] = {map_operand(pool, schedule, 0), map_operand(pool, schedule, 1)};
    for (int side = 0; side < 2 && maps[0].matrix.buffer && maps[1].matrix.buffer; side++)
        LIST_PUSH(size_pool_arena(pool), schedule->maps, maps[side]);
}

// Where two blocks share a processor, one fetches during the other's epilogue. A block that has it
// to itself needs a producer for that, and so registers that its sums may not leave.
static Schedule complete_warpgroups(const Scheduler *scheduler, const Draft *draft)
{
    enum { WARPGROUP = 4 * WARP };
    Schedule schedule = complete(scheduler, draft);
    schedule.draft = *draft;
    add_maps(scheduler->pool, &schedule);
    Mapping mapping = draft->mapping;
    mapping.buffers = direct_buffers(&schedule);
    schedule.scratch_bytes = direct_scratch_bytes(mapping);
    schedule.has_producer = schedule.maps.count && schedule.hungry && draft->setting.alone &&
                            leaves_room_for_producer(draft->work, mapping);
    schedule.threads = schedule.has_producer ? THREADS + WARPGROUP : 0;
    return schedule;
}

const Family warpgroup_family = {
    NNC_SM_90A, matches_warpgroups, complete_warpgroups, mapped_cost, emit_direct_job, text, files};
