// Describes a loop nest to the cost model, which deals its points to threads.
#include "codegen/cuda/families/gemm.h"

#include "codegen/cuda/cost/questions.h"

const Symbol *innermost(SymbolList axes)
{
    return axes.count ? LIST_LAST(axes) : NULL;
}

double points_at(const Scheduler *scheduler, SymbolList axes, int scenario)
{
    return size_in_scenario(axes_count(scheduler->pool, axes), scheduler->scenarios.at[scenario]);
}

const Access *widest_load(const Scheduler *scheduler, const Stage *stage, ScalarList scalars)
{
    Arena *arena = size_pool_arena(scheduler->pool);
    const Access *widest = NULL;
    double most = 0;
    FOR_EACH (scalar, scalars) {
        if (scalar->kind != SCALAR_LOAD)
            continue;
        SymbolList used = {0};
        FOR_EACH (axis, stage->axes)
            if (scalar_depends_on(arena, scalar, axis))
                LIST_PUSH(arena, used, axis);
        FOR_EACH (axis, stage->reduced)
            if (scalar_depends_on(arena, scalar, axis))
                LIST_PUSH(arena, used, axis);
        double points = points_at(scheduler, used, 1);
        if (points > most) {
            most = points;
            widest = &scalar->access;
        }
    }
    return widest;
}

const Symbol *axis_to_coalesce(const Scheduler *scheduler, const Access *load, SymbolList parallel,
                               SymbolList reduced)
{
    const Symbol *across = load ? contiguous_axis(load, parallel) : NULL;
    const Symbol *along = load ? contiguous_axis(load, reduced) : NULL;
    if (!across || !along)
        return across ? across : along;
    Scenario sizes = scheduler->scenarios.at[1];
    return size_in_scenario(along->extent, sizes) > size_in_scenario(across->extent, sizes)
               ? along
               : across;
}

// Puts the work's operands in the order that the GEMM has them. Returns whether that swapped them.
static bool describe_operands(Work *work, const Schedule *gemm)
{
    bool swapped = gemm->operands[0].value != gemm->stage->accumulators.items[0].term->operands[0];
    if (swapped) {
        Effort left = work->operands[0];
        work->operands[0] = work->operands[1];
        work->operands[1] = left;
        bool plain = work->plain_loads[0];
        work->plain_loads[0] = work->plain_loads[1];
        work->plain_loads[1] = plain;
        bool narrow = work->narrow_loads[0];
        work->narrow_loads[0] = work->narrow_loads[1];
        work->narrow_loads[1] = narrow;
    }
    for (int side = 0; side < 2; side++) {
        work->operand_widths[side] = gemm->operands[side].lanes.width;
        const Operand *operand = &gemm->operands[side];
        work->direct =
            work->direct && (operand->along_depth || !work->on_bytes) &&
            operand_has_vectors(operand, gemm->reduced, chunk_lanes(operand->value->access.buffer));
    }
    return swapped;
}

Draft draft_nest(const Scheduler *scheduler, const Stage *stage, Setting setting)
{
    SizePool *pool = scheduler->pool;
    Arena *arena = size_pool_arena(pool);
    Schedule teams = outline_teams(scheduler, stage);
    Work *work = NEW(arena, Work);
    *work = stage_work(arena, stage, NULL);
    work->along = teams.kind == SCHEDULE_REDUCE_ALONG;
    work->width = teams.lanes.width;
    work->one_block = setting.one_block;
    work->spare_bytes = scheduler->gpu->shared_bytes - scratch_offset(setting.part);
    work->format = work_format(work, scheduler->format, scheduler->generation);
    work->has_warpgroups = scheduler->generation >= warpgroup_family.first_arch;
    work->direct &= scheduler->generation >= direct_family.first_arch;
    work->streams = function_streams(scheduler->function);
    Draft draft = {stage, setting, work, stage_roles(arena, stage), {.team = teams.team}};
    if (scheduler->optimize && work->anchor == ANCHOR_CONTRACT) {
        Schedule gemm = outline_gemm(scheduler, stage);
        if (!describe_operands(work, &gemm) && setting.spare_bytes && !draft.roles.groups.count)
            give_room(arena, work, stage, setting.part->stages, setting.spare_bytes);
        draft.roles = (Roles){gemm.axes, gemm.operands[0].axes, gemm.operands[1].axes};
    }
    for (int scenario = 0; scenario < SCENARIO_COUNT; scenario++)
        work->extents[scenario] =
            nest_extents(pool, draft.roles, stage->reduced, setting.part->tiles,
                         scheduler->scenarios.at[scenario]);
    if (!scheduler->optimize || !stage->accumulators.count)
        return draft;

    if (scheduler->function == FUNCTION_STREAM_STEP && work->anchor == ANCHOR_CONTRACT &&
        work->along && !setting.one_block)
        draft.mapping.team = row_team(scheduler, &teams);
    else
        draft.mapping = setting.mapping ? *setting.mapping : best_mapping(scheduler->gpu, work);
    if (scheduler->tuning)
        draft.mapping = tuned_mapping(scheduler, &draft);
    return draft;
}

bool mapping_is_hungry(const Draft *draft)
{
    return mapping_cost(draft->work, draft->mapping, 0).resident < 3;
}

Cost mapped_cost(SizePool *pool, const Schedule *schedule, Scenario sizes)
{
    return draft_cost(pool, &schedule->draft, schedule->draft.mapping, sizes);
}
