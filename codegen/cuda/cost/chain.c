// Estimates a chain's stages before they have offsets, from their axes and their indices.
#include "codegen/cuda/cost/chain.h"

#include "codegen/cuda/families/warp_chain.h"

#include <math.h>

enum { LEAST_APART = 1 << 30 }; // multiplications, in a stage that is reckoned as a direct GEMM

typedef struct Member {
    Roles roles;
    SymbolList reduced;       // as it will be scheduled
    Work apart, together;     // with the chain's own buffers in global memory, and on chip
    unsigned contiguous_rows; // bit r: tiles that are narrow along row r would waste memory sectors
} Member;

Time add_times(Time left, Time right)
{
    for (int scenario = 0; scenario < SCENARIO_COUNT; scenario++)
        left.cycles[scenario] += right.cycles[scenario];
    return left;
}

Time plus_cycles(Time time, double cycles)
{
    for (int scenario = 0; scenario < SCENARIO_COUNT; scenario++)
        time.cycles[scenario] += cycles;
    return time;
}

bool has_partials(const Chain *chain, Range range)
{
    for (size_t index = range.begin; index < range.end; index++)
        if (chain->reduces_rows[index])
            return true;
    return false;
}

static Mapping mapping_for(const Model *model, const Work *work)
{
    const Mapping *known = table_get(model->mappings, work, sizeof *work);
    if (known)
        return *known;
    Mapping mapping = best_mapping(model->gpu, work);
    table_put(model->mappings, work, sizeof *work,
              arena_copy(model->mappings->arena, &mapping, sizeof mapping));
    return mapping;
}

// ---- Extents under a tiling; depth 0 stands for no tiling ----

// With the height that a call at these sizes takes.
static Tiling tiling_at(const Chain *chain, Tiling tiling, Scenario sizes)
{
    if (!tiling.most_tiles)
        return tiling;
    double rows = 1;
    for (int row = 0; row < tiling.depth; row++)
        rows *= size_in_scenario(chain->rows.extents[row], sizes);
    double height = (double)tiling.height;
    height *= ceil(rows / (height * (double)tiling.most_tiles));
    return (Tiling){tiling.depth, .height = (int64_t)fmin(height, (double)tiling.tallest)};
}

static double tiled_extent(double extent, int row, Tiling tiling)
{
    return row + 1 < tiling.depth    ? 1
           : row + 1 == tiling.depth ? fmin(extent, (double)tiling.height)
                                     : extent;
}

double tile_count(const Chain *chain, Tiling tiling, Scenario sizes)
{
    tiling = tiling_at(chain, tiling, sizes);
    double count = 1;
    for (int row = 0; row < tiling.depth; row++) {
        double extent = size_in_scenario(chain->rows.extents[row], sizes);
        count *= ceil(extent / tiled_extent(extent, row, tiling));
    }
    return count;
}

static bool has_halos(const Chain *chain, Tiling tiling)
{
    return chain->reaches && tiling.depth == chain->rows.rank;
}

static double points_in_tile(const Chain *chain, size_t index, SymbolList axes, Tiling tiling,
                             Scenario sizes)
{
    SymbolList rows = chain->row_axes[index];
    double points = 1;
    FOR_EACH (axis, axes) {
        double extent = size_in_scenario(axis->extent, sizes);
        if (has_halos(chain, tiling) && axis == LIST_LAST(rows)) {
            TileReach reach = chain->reaches[index];
            points *=
                fmin(extent, (double)(reach.before + reach.scale * tiling.height + reach.after));
            continue;
        }
        FOR_EACH (row, rows)
            if (row == axis)
                extent = tiled_extent(extent, (int)row_index, tiling);
        points *= extent;
    }
    return points;
}

static double local_bytes(const Chain *chain, Tiling tiling)
{
    double bytes = (double)chain->local_bytes_per_row *
                   (double)(tiling.most_tiles ? tiling.tallest : tiling.height);
    for (int row = tiling.depth; row < chain->rows.rank; row++)
        bytes *= (double)size_upper_bound(chain->rows.extents[row]);
    return bytes + (has_halos(chain, tiling) ? (double)chain->halo_bytes : 0);
}

bool locals_fit(const Model *model, Tiling tiling)
{
    return local_bytes(model->chain, tiling) <=
           (double)(model->gpu->shared_bytes - PART_SCRATCH_BYTES);
}

static Work tiled_work(const Model *model, size_t index, Tiling tiling, bool one_block)
{
    const Chain *chain = model->chain;
    const Member *member = &model->members[index];
    Work work = one_block && locals_fit(model, tiling) ? member->together : member->apart;
    work.one_block = one_block;
    work.has_warpgroups = (work.narrow_loads[0] || work.on_bytes) && model->gpu->arch == 90;
    if (!one_block)
        work.spare_bytes =
            (work.has_warpgroups ? gpu_for_arch(NNC_SM_90A) : *model->gpu).shared_bytes;
    work.streams = chain->function == FUNCTION_STREAM;
    for (int scenario = 0; scenario < SCENARIO_COUNT; scenario++) {
        Scenario sizes = model->scenarios.at[scenario];
        Tiling own = tiling_at(chain, tiling, sizes);
        work.extents[scenario] =
            (Extents){.groups = points_in_tile(chain, index, member->roles.groups, own, sizes),
                      .rows = points_in_tile(chain, index, member->roles.rows, own, sizes),
                      .columns = points_in_tile(chain, index, member->roles.columns, own, sizes),
                      .depth = points_in_tile(chain, index, member->reduced, own, sizes),
                      .tiles = tile_count(chain, own, sizes)};
    }
    // What is small at the usual sizes must not leave its chain for the sake of the largest.
    const Extents *usual = &work.extents[1];
    work.direct &=
        model->gpu->arch >= 80 &&
        usual->tiles * usual->groups * usual->rows * usual->columns * usual->depth >= LEAST_APART;
    return work;
}

// ---- Times ----

static double repeats(const Model *model, size_t index, int scenario)
{
    const Symbol *loop = model->chain->stages.items[index]->loop;
    return loop ? size_in_scenario(loop->extent, model->scenarios.at[scenario]) : 1;
}

static double partial_bytes(const Work *split, int scenario)
{
    const Extents *extents = &split->extents[scenario];
    return extents->tiles * extents->groups * extents->rows * extents->columns *
           split->element_bytes;
}

// The later stage that adds up the tiles' partial results, without its launch.
static Time combining_time(const Model *model, const Work *split)
{
    Effort one_access = {3, split->element_bytes};
    Work work = {.anchor = ANCHOR_REDUCE, .term = one_access, .epilogue = one_access, .width = 1};
    for (int scenario = 0; scenario < SCENARIO_COUNT; scenario++) {
        work.extents[scenario] = split->extents[scenario];
        work.extents[scenario].depth = split->extents[scenario].tiles;
        work.extents[scenario].tiles = 1;
    }
    Mapping mapping = mapping_for(model, &work);
    Time time;
    for (int scenario = 0; scenario < SCENARIO_COUNT; scenario++)
        time.cycles[scenario] =
            fmax(elapsed_cycles(model->gpu, mapping_cost(&work, mapping, scenario)),
                 memory_cycles(model->gpu, partial_bytes(split, scenario)));
    return time;
}

static double spread_cycles(const Model *model, const Work *work, Mapping mapping, int scenario)
{
    return LAUNCH_PRICE + elapsed_cycles(model->gpu, mapping_cost(work, mapping, scenario));
}

static bool may_have_variant(const Model *model, int scenario, double cycles)
{
    return model->chain->function != FUNCTION_STREAM && cycles >= VARIANT_GAIN * LAUNCH_PRICE &&
           (scenario == SCENARIO_COUNT - 1 || model->scenarios.at[scenario].batch == 1);
}

static Mapping mapping_for_scenario(const Model *model, Work work, int scenario)
{
    for (int other = 0; other < SCENARIO_COUNT; other++)
        work.extents[other] = work.extents[scenario];
    return mapping_for(model, &work);
}

// With the variant that the kernel would get for the scenario, if any.
static double variant_cycles(const Model *model, const Work *work, Mapping general, int scenario)
{
    double cycles = spread_cycles(model, work, general, scenario);
    if (!may_have_variant(model, scenario, cycles))
        return cycles;
    Mapping special = mapping_for_scenario(model, *work, scenario);
    double own = spread_cycles(model, work, special, scenario);
    double gain = scenario && special.kind == MAPPING_DIRECT ? DIRECT_VARIANT_GAIN : VARIANT_GAIN;
    return gain * own <= cycles ? own : cycles;
}

static Time spread_time(const Model *model, size_t index, Tiling tiling)
{
    Work work = tiled_work(model, index, tiling, false);
    Mapping mapping = mapping_for(model, &work);
    Time time;
    for (int scenario = 0; scenario < SCENARIO_COUNT; scenario++)
        time.cycles[scenario] = repeats(model, index, scenario) *
                                (tiling.depth ? spread_cycles(model, &work, mapping, scenario)
                                              : variant_cycles(model, &work, mapping, scenario));
    return tiling.depth
               ? plus_cycles(add_times(time, combining_time(model, &work)), SHARED_LAUNCH_PRICE)
               : time;
}

// The same for a tiled chain, which has a variant only for single samples and without a loop.
static double fused_variant_cycles(const Model *model, Range range, Tiling tiling, double cycles)
{
    if (!may_have_variant(model, 0, cycles))
        return cycles;
    Cost total = {0};
    for (size_t index = range.begin; index < range.end; index++) {
        if (model->chain->stages.items[index]->loop)
            return cycles;
        Work work = tiled_work(model, index, tiling, true);
        total = cost_then(total, mapping_cost(&work, mapping_for_scenario(model, work, 0), 0), 1);
    }
    double own = LAUNCH_PRICE + elapsed_cycles(model->gpu, total);
    return VARIANT_GAIN * own <= cycles ? own : cycles;
}

static Time fused_time(const Model *model, Range range, Tiling tiling)
{
    Cost totals[SCENARIO_COUNT] = {0};
    Time time, combining = {0};
    for (size_t index = range.begin; index < range.end; index++) {
        Work work = tiled_work(model, index, tiling, true);
        Mapping mapping = mapping_for(model, &work);
        for (int scenario = 0; scenario < SCENARIO_COUNT; scenario++)
            totals[scenario] = cost_then(totals[scenario], mapping_cost(&work, mapping, scenario),
                                         repeats(model, index, scenario));
        if (model->chain->reduces_rows[index])
            combining = add_times(combining, combining_time(model, &work));
    }
    for (int scenario = 0; scenario < SCENARIO_COUNT; scenario++)
        time.cycles[scenario] = LAUNCH_PRICE + elapsed_cycles(model->gpu, totals[scenario]);
    time.cycles[0] = fused_variant_cycles(model, range, tiling, time.cycles[0]);
    return plus_cycles(add_times(time, combining),
                       has_partials(model->chain, range) ? SHARED_LAUNCH_PRICE : 0);
}

static const WarpChain *as_warp_chain(const Model *model, Range range, int depth)
{
    const Chain *chain = model->chain;
    size_t count = range.end - range.begin;
    return warp_chain_of_stages(model->arena, model->gpu, model->format,
                                (StageList){chain->stages.items + range.begin, count, count},
                                chain->row_axes + range.begin, depth);
}

// Each tile stores its sums over the rows, so with those there is just one wave of blocks. Without,
// a second evens out the work on a GPU that has another number of processors.
Tiling warp_chain_tiling(const Model *model, Range range, int depth)
{
    enum { MOST_ROUNDS = 256 }; // of a warp's f32 sums, as in a plain reduction's pieces
    Tiling tiling = {depth, .height = STRIPS_AT_ONCE * STRIP, .strip = STRIP};
    const WarpChain *chain = as_warp_chain(model, range, depth);
    if (!chain || has_halos(model->chain, tiling) ||
        !locals_fit(model, (Tiling){depth, .height = STRIP}))
        return (Tiling){0};
    tiling.tallest = MOST_ROUNDS * tiling.height;
    tiling.most_tiles = (int64_t)model->gpu->processors * warp_chain_blocks(chain) *
                        (has_partials(model->chain, range) ? 1 : 2);
    return tiling;
}

static Time warp_chain_time(const Model *model, Range range, Tiling tiling)
{
    const Chain *chain = model->chain;
    const WarpChain *warp_chain = as_warp_chain(model, range, tiling.depth);
    Time time;
    for (int scenario = 0; scenario < SCENARIO_COUNT; scenario++) {
        Scenario sizes = model->scenarios.at[scenario];
        double rows = fmin(size_in_scenario(chain->rows.extents[tiling.depth - 1], sizes),
                           (double)tiling_at(chain, tiling, sizes).height);
        Cost cost = warp_chain_cost(warp_chain, tile_count(chain, tiling, sizes), rows);
        time.cycles[scenario] = LAUNCH_PRICE + elapsed_cycles(model->gpu, cost);
    }
    for (size_t index = range.begin; index < range.end; index++)
        if (chain->reduces_rows[index]) {
            Work work = tiled_work(model, index, tiling, true);
            time = add_times(time, combining_time(model, &work));
        }
    return plus_cycles(time, has_partials(chain, range) ? SHARED_LAUNCH_PRICE : 0);
}

bool is_split(const Model *model, Range range)
{
    return range.end == range.begin + 1 && model->chain->reduces_rows[range.begin] &&
           !model->chain->stages.items[range.begin]->loop;
}

bool wastes_sectors(const Model *model, Range range, Tiling tiling)
{
    for (int row = 0; row < tiling.depth; row++) {
        double extent =
            fmin(SECTOR_ELEMENTS, (double)size_upper_bound(model->chain->rows.extents[row]));
        for (size_t index = range.begin; index < range.end; index++)
            if (model->members[index].contiguous_rows >> row & 1 &&
                tiled_extent(extent, row, tiling) < extent)
                return true;
    }
    return false;
}

bool spoils_large_product(const Model *model, Range range, Tiling tiling)
{
    if (!is_split(model, range) || model->members[range.begin].reduced.count > 1)
        return false;
    Work work = tiled_work(model, range.begin, tiling, false);
    return work.plain_loads[0] && work.plain_loads[1] &&
           partial_bytes(&work, SCENARIO_COUNT - 1) > (double)model->gpu->cache_bytes;
}

Time tiled_time(const Model *model, Range range, Tiling tiling)
{
    if (tiling.strip)
        return warp_chain_time(model, range, tiling);
    return is_split(model, range) ? spread_time(model, range.begin, tiling)
                                  : fused_time(model, range, tiling);
}

Time untiled_time(const Model *model, size_t index)
{
    return spread_time(model, index, (Tiling){0});
}

// ---- The stages ----

// There are no offsets yet. Returns the index that is contiguous in memory, or NULL.
static const Size *innermost_index(const Access *access)
{
    const Buffer *buffer = access->buffer;
    for (int position = buffer ? buffer->shape.rank - 1 : -1; position >= 0; position--) {
        int axis = layout_axis(&buffer->layout, position);
        if (!size_is(buffer->shape.extents[axis], 1))
            return access->index[axis];
    }
    return NULL;
}

static bool reduces_innermost(Arena *arena, const Stage *stage)
{
    ScalarList scalars = term_scalars(arena, stage);
    FOR_EACH (scalar, scalars) {
        const Size *index = innermost_index(&scalar->access);
        if (index)
            return size_depends_on_any(index, stage->reduced);
    }
    return false;
}

// Notes a row that the access walks contiguously, over and over as another axis moves.
static void note_contiguous_row(Member *member, const Access *access, const Stage *stage,
                                SymbolList rows)
{
    const Size *index = innermost_index(access);
    bool repeats = false;
    for (int d = 0; index && d < access->buffer->shape.rank; d++)
        repeats |=
            access->index[d] != index && (size_depends_on_any(access->index[d], stage->axes) ||
                                          size_depends_on_any(access->index[d], stage->reduced));
    FOR_EACH (row, rows)
        if (repeats && size_depends_on(index, row))
            member->contiguous_rows |= 1U << row_index;
}

static void find_contiguous_rows(Arena *arena, Member *member, const Stage *stage, SymbolList rows)
{
    ScalarList scalars = stage_scalars(arena, stage);
    FOR_EACH (scalar, scalars)
        note_contiguous_row(member, &scalar->access, stage, rows);
    FOR_EACH (store, stage->stores)
        note_contiguous_row(member, &store.access, stage, rows);
}

static Work describe_stage(Arena *arena, const Stage *stage, const Table *on_chip)
{
    Work work = stage_work(arena, stage, on_chip);
    work.along = stage->anchor == ANCHOR_REDUCE && reduces_innermost(arena, stage);
    SymbolList axes = work.along ? stage->reduced : stage->axes;
    work.width = axes.count && size_is_multiple(LIST_LAST(axes)->extent, 4) ? 4 : 1;
    return work;
}

// Only then can its results be local.
static bool has_constant_rows(const Stage *stage, SymbolList rows)
{
    FOR_EACH (axis, stage->axes)
        if (!size_is_constant(axis->extent) && !symbols_contain(rows, axis))
            return false;
    return true;
}

Model describe_chain(Arena *arena, const Gpu *gpu, OperandFormat format, Table *mappings,
                     const Chain *chain)
{
    Table produced = {.arena = arena};
    FOR_EACH (stage, chain->stages)
        if (!chain->reduces_rows[stage_index] &&
            has_constant_rows(stage, chain->row_axes[stage_index]))
            FOR_EACH (store, stage->stores)
                table_put_pointer(&produced, store.access.buffer, stage);
    Model model = {arena,
                   gpu,
                   format,
                   mappings,
                   chain,
                   typical_scenarios(chain->function),
                   NEW_ARRAY(arena, Member, chain->stages.count)};
    FOR_EACH (stage, chain->stages) {
        Member *member = &model.members[stage_index];
        const Stage *scheduled = stage_in_words(arena, stage);
        *member = (Member){stage_roles(arena, stage), scheduled->reduced,
                           describe_stage(arena, scheduled, NULL),
                           describe_stage(arena, scheduled, &produced), 0};
        find_contiguous_rows(arena, member, stage, chain->row_axes[stage_index]);
        member->apart.format = member->together.format =
            work_format(&member->apart, format, gpu->arch);
        give_room(arena, &member->apart, stage, chain->stages, gpu->shared_bytes);
        give_room(arena, &member->together, stage, chain->stages, gpu->shared_bytes);
        // A recurrence's tiles cannot grow with the call. Making them taller for the tensor cores
        // would help the largest batches, and leave most of the GPU idle at the usual ones.
        member->apart.room.most_rows = member->together.room.most_rows = 1;
    }
    return model;
}
