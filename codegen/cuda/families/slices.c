// Makes one part of the kernels of a recurrence's step, with a tile for each group and slice, and
// has it scheduled as any other persistent recurrence is.
#include "codegen/cuda/families/slices.h"

#include "codegen/cuda/families/family.h"
#include "ir/kernel/plan.h"

#include <math.h>

enum {
    MOST_SLICES = 128,
    FEWEST_UNITS = 8,        // in a slice: a sector of each gate
    LARGEST_BATCH = 1 << 16, // that is tried
};

typedef struct {
    const Scheduler *scheduler;
    Arena *arena;
    KernelList steps;
    StageList stages;    // each with its row first, if there is more than one sample
    const Size *samples; // the extent of the rows
    int64_t units;
} Recurrence;

static bool has_form(const Stage *stage)
{
    return stage->anchor == ANCHOR_NONE || stage->anchor == ANCHOR_CONTRACT;
}

static bool is_slice_count(int64_t units, int64_t slices)
{
    return units % slices == 0 && units / slices >= FEWEST_UNITS;
}

// The narrowest result's columns, if every result has whole gates of them; otherwise 0.
static int64_t count_units(StageList stages)
{
    int64_t units = INT64_MAX;
    FOR_EACH (stage, stages) {
        const Symbol *columns = innermost(stage->axes);
        if (!has_form(stage) || !columns || !size_is_constant(columns->extent))
            return 0;
        units = columns->extent->constant < units ? columns->extent->constant : units;
    }
    FOR_EACH (stage, stages)
        if (!units || innermost(stage->axes)->extent->constant % units)
            return 0;
    return units;
}

bool may_be_sliced(Arena *arena, const Chain *chain)
{
    bool has_weights = false;
    FOR_EACH (stage, chain->stages) {
        has_weights |= has_steady_weights(arena, stage, chain->stages);
        if (stage->axes.count > 2)
            return false;
    }
    int64_t units = count_units(chain->stages);
    for (int64_t slices = 4; slices <= MOST_SLICES && units && has_weights; slices++)
        if (is_slice_count(units, slices))
            return true;
    return false;
}

// ---- The samples ----

static const Symbol *row_of(const Recurrence *recurrence, const Stage *stage)
{
    return size_is(recurrence->samples, 1) ? NULL : stage->axes.items[0];
}

static Stage *with_rows(const Recurrence *recurrence, const Stage *stage)
{
    Stage *copy = stage_copy(recurrence->arena, stage);
    if (size_is(recurrence->samples, 1) || stage->axes.count != 1)
        return copy;
    const Symbol *merged = stage->axes.items[0];
    int64_t width = size_typical(merged->extent) / size_typical(recurrence->samples);
    if (width > 0 && size_times(recurrence->samples, width) == merged->extent)
        split_merged_axis(recurrence->arena, copy, merged, recurrence->samples, width);
    return copy;
}

// Whether the row is, as it stands, the index along one of the buffer's axes. No index leaves its
// axis unless a guard says so, and no other axis has the same stride and room for all the rows.
static bool keeps_to_its_sample(const Access *access, SizeList guards, const Symbol *row)
{
    SizePool *pool = row->extent->pool;
    const Buffer *buffer = access->buffer;
    if (access->displacement || sizes_depend_on(guards, row) || buffer->layout.panel)
        return false;
    const Size *stride = size_constant(pool, 1), *own = size_coefficient(access->offset, row);
    for (int position = buffer->shape.rank - 1; position >= 0; position--) {
        const Size *extent = buffer->shape.extents[layout_axis(&buffer->layout, position)];
        if (stride == own && extent == row->extent)
            return true;
        stride = size_multiply(stride, extent);
    }
    return false;
}

// Groups never wait for each other, so each sample must have its own elements of what the loop
// stores, along the same axis throughout.
static bool samples_are_apart(const Recurrence *recurrence)
{
    Table strides = {.arena = recurrence->arena};
    FOR_EACH (stage, recurrence->stages) {
        const Symbol *row = row_of(recurrence, stage);
        if (!row)
            return true;
        ScalarList accesses = stage_loads(recurrence->arena, stage);
        FOR_EACH (store, stage->stores)
            LIST_PUSH(
                recurrence->arena, accesses,
                arena_copy(recurrence->arena, &(Scalar){.access = store.access}, sizeof(Scalar)));
        FOR_EACH (scalar, accesses) {
            const Buffer *buffer = scalar->access.buffer;
            if (!stored_in_loop(buffer, stage->loop, recurrence->stages))
                continue;
            const Size *stride = size_coefficient(scalar->access.offset, row);
            const Size *known = table_get_pointer(&strides, buffer);
            if (sizes_depend_on(stage->guards, row) || (known && known != stride) ||
                !keeps_to_its_sample(&scalar->access, scalar->guards, row))
                return false;
            table_put_pointer(&strides, buffer, stride);
        }
    }
    return true;
}

static bool describe(Recurrence *recurrence)
{
    Arena *arena = recurrence->arena;
    StageList stages = {0};
    FOR_EACH (kernel, recurrence->steps) {
        const Part *part = kernel->parts.items[0];
        if (kernel->excess || kernel->parts.count > 1 || part->stages.count > 1)
            return false;
        LIST_PUSH(arena, stages, part->stages.items[0]);
    }
    FOR_EACH (stage, stages)
        if (!recurrence->samples && has_steady_weights(arena, stage, stages))
            recurrence->samples =
                axes_count(recurrence->scheduler->pool, stage_roles(arena, stage).rows);
    if (!recurrence->samples || size_lower_bound(recurrence->samples) < 1) // groups divide by them
        return false;
    FOR_EACH (stage, stages) {
        Stage *copy = with_rows(recurrence, stage);
        bool single = size_is(recurrence->samples, 1);
        if (copy->axes.count != (single ? 1U : 2U) ||
            (!single && copy->axes.items[0]->extent != recurrence->samples))
            return false;
        LIST_PUSH(arena, recurrence->stages, copy);
    }
    recurrence->units = count_units(recurrence->stages);
    return recurrence->units && samples_are_apart(recurrence);
}

// ---- One block's share ----

static const Symbol *add_axis(Arena *arena, Stage *stage, const char *name, const Size *extent)
{
    LIST_PUSH(arena, stage->axes, symbol_create(extent->pool, name, extent));
    return LIST_LAST(stage->axes);
}

static SlicedStages cut_stages(const Recurrence *recurrence, const Symbol *groups, int64_t slices)
{
    Arena *arena = recurrence->arena;
    SizePool *pool = recurrence->scheduler->pool;
    ScalarPool scalars = {arena, pool, {.arena = arena}};
    const Size *last = size_plus(recurrence->samples, -1);
    const Size *height = size_plus(size_divide(last, groups->value), 1);
    const Symbol *group = symbol_create(pool, "group", size_plus(size_divide(last, height), 1));
    const Symbol *slice = symbol_create(pool, "slice", size_constant(pool, slices));
    const Size *first = size_multiply(group->value, height);
    int64_t width = recurrence->units / slices;

    SlicedStages sliced = {.rows = NEW_ARRAY(arena, const Symbol *, recurrence->stages.count),
                           .units = NEW_ARRAY(arena, const Symbol *, recurrence->stages.count),
                           .slices = slices};
    LIST_PUSH(arena, sliced.tiles, group);
    LIST_PUSH(arena, sliced.tiles, slice);
    FOR_EACH (whole, recurrence->stages) {
        const Symbol *samples = row_of(recurrence, whole), *columns = LIST_LAST(whole->axes);
        Stage *stage = stage_copy(arena, whole);
        stage->axes = (SymbolList){0};
        if (samples) {
            const Size *rows = size_minimum(height, size_subtract(recurrence->samples, first));
            const Symbol *row = sliced.rows[whole_index] = add_axis(arena, stage, "i0", rows);
            stage_substitute(&scalars, stage, samples, size_add(first, row->value));
        }
        const Size *column = size_times(slice->value, width);
        int64_t gates = columns->extent->constant / recurrence->units;
        if (gates > 1) {
            const Symbol *gate = add_axis(arena, stage, "i1", size_constant(pool, gates));
            column = size_add(column, size_times(gate->value, recurrence->units));
        }
        sliced.units[whole_index] = add_axis(arena, stage, "i2", size_constant(pool, width));
        stage_substitute(&scalars, stage, columns,
                         size_add(column, sliced.units[whole_index]->value));
        LIST_PUSH(arena, sliced.stages, stage);
    }
    return sliced;
}

static Kernel *joint_kernel(const Recurrence *recurrence, const SlicedStages *sliced,
                            const Symbol *groups)
{
    Arena *arena = recurrence->arena;
    SizePool *pool = recurrence->scheduler->pool;
    Part *part = NEW(arena, Part);
    *part = (Part){sliced->tiles, sliced->stages, .flops = size_constant(pool, 0)};
    Kernel *kernel = NEW(arena, Kernel);
    LIST_PUSH(arena, kernel->parts, part);
    FOR_EACH (step, recurrence->steps) {
        part->flops = size_add(part->flops, kernel_flops(pool, step));
        FOR_EACH (argument, step->arguments)
            kernel_add_argument(arena, kernel, argument);
        FOR_EACH (size, step->sizes)
            if (size != step->loop && !symbols_contain(kernel->sizes, size))
                LIST_PUSH(arena, kernel->sizes, size);
    }
    LIST_PUSH(arena, kernel->sizes, groups);
    return kernel;
}

// It is scheduled for the smaller scenarios, since large calls do better without it.
static SlicedLoop with_slices(const Recurrence *recurrence, int slices)
{
    Scheduler scheduler = *recurrence->scheduler;
    scheduler.scenarios.at[SCENARIO_COUNT - 1] = scheduler.scenarios.at[1];
    Symbol *groups = symbol_create(scheduler.pool, "nnc_groups", NULL);
    groups->expected.low = groups->expected.high = scheduler.gpu->processors / slices;
    SlicedStages sliced = cut_stages(recurrence, groups, slices);
    VariantList variants = schedule_kernel(&scheduler, joint_kernel(recurrence, &sliced, groups));
    Launch launch = LIST_LAST(variants).launches.items[0];
    const bool *waits = place_slice_barriers(recurrence->arena, &sliced);
    for (size_t i = 0; i < sliced.stages.count; i++)
        launch.parts.items[0].stages.items[i].cooperative = waits[i];
    launch.cooperative = true;
    return (SlicedLoop){launch, slices, groups, NULL};
}

// ---- The choice ----

// At the kernels' quickest variants.
static double price_from_host(const Recurrence *recurrence, const VariantList *variants,
                              Scenario sizes)
{
    double step = 0;
    for (size_t i = 0; i < recurrence->steps.count; i++) {
        double least = INFINITY;
        FOR_EACH (variant, variants[i])
            least = fmin(least,
                         launch_price(recurrence->scheduler->gpu, variant.launches.items, sizes));
        step += least;
    }
    return step * size_in_scenario(recurrence->steps.items[0]->loop->extent, sizes);
}

// It is used from the smallest scenario up, for as long as it is the quicker. NULL means never.
static const Size *paying_condition(const Recurrence *recurrence, const Launch *launch)
{
    const Scheduler *scheduler = recurrence->scheduler;
    VariantList *variants = NEW_ARRAY(recurrence->arena, VariantList, recurrence->steps.count);
    FOR_EACH (kernel, recurrence->steps)
        variants[kernel_index] = schedule_kernel(scheduler, kernel);
    const Size *condition = NULL;
    for (Scenario sizes = scheduler->scenarios.at[0];
         sizes.batch <= LARGEST_BATCH &&
         launch_price(scheduler->gpu, launch, sizes) < price_from_host(recurrence, variants, sizes);
         sizes.batch *= 2)
        condition = size_plus(size_times(recurrence->samples, -1),
                              (int64_t)(M_SQRT2 * size_in_scenario(recurrence->samples, sizes)));
    return condition;
}

SlicedLoop slice_loop(const Scheduler *scheduler, KernelList steps)
{
    // Fewer slices fit more GPUs, so each further one must earn its place.
    static const double gain = 1.1;
    Recurrence recurrence = {scheduler, size_pool_arena(scheduler->pool), .steps = steps};
    SlicedLoop best = {0};
    if (!scheduler->optimize || scheduler->generation < FIRST_SLICING_ARCH ||
        function_streams(scheduler->function) || !describe(&recurrence))
        return best;
    double least = INFINITY;
    for (int slices = 2; slices <= MOST_SLICES && slices <= scheduler->gpu->processors; slices++) {
        if (!is_slice_count(recurrence.units, slices))
            continue;
        SlicedLoop loop = with_slices(&recurrence, slices);
        double score = launch_price(scheduler->gpu, &loop.launch, scheduler->scenarios.at[0]) *
                       launch_price(scheduler->gpu, &loop.launch, scheduler->scenarios.at[1]);
        if (gain * score < least) {
            best = loop;
            least = score;
        }
    }
    if (best.slices)
        best.condition = paying_condition(&recurrence, &best.launch);
    return best.condition ? best : (SlicedLoop){0};
}
