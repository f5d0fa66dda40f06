// Lays a kernel's parts out over the grid and over shared memory.
#include "codegen/cuda/schedule.h"

#include "support/writer.h"

#include <assert.h>
#include <math.h>

// Parameters may take 4096 bytes. This leaves room for the sizes.
enum { MAX_ARGUMENTS = 480 };
enum { ARGUMENTS_PER_MAP = 16 };
enum { LARGE_TILE = 64 };

// A lone stage needs no barrier, so its jobs can go to different blocks if each tile has as many.
static bool can_spread(const Kernel *kernel, const Part *part)
{
    const Stage *stage = part->stages.items[0];
    if (part->stages.count > 1 || part->locals.count || part->steps || stage->loop != kernel->loop)
        return false;
    FOR_EACH (axis, stage->axes)
        if (size_depends_on_any(axis->extent, part->tiles))
            return false;
    return true;
}

int64_t scratch_offset(const Part *part)
{
    return (part->local_bytes + 127) / 128 * 128;
}

static void schedule_stages(const Scheduler *scheduler, const Kernel *kernel, PartSchedule *part,
                            int64_t spare_bytes)
{
    Setting setting = {.part = part->part,
                       .one_block = !part->spread,
                       .alone = part->spread && kernel->parts.count == 1,
                       .takes_maps = kernel->arguments.count +
                                         ARGUMENTS_PER_MAP * (2 * kernel->parts.count + 1) <=
                                     MAX_ARGUMENTS,
                       .spare_bytes = spare_bytes};
    part->stages.count = 0;
    FOR_EACH (stage, part->part->stages) {
        Schedule schedule = schedule_stage(scheduler, stage, setting);
        schedule.number = (int)stage_index;
        LIST_PUSH(size_pool_arena(scheduler->pool), part->stages, schedule);
    }
}

// A GEMM needs the registers and the shared memory that resident weights would hold.
static bool loop_is_crowded(const PartSchedule *part)
{
    FOR_EACH (one, part->stages)
        FOR_EACH (other, part->stages)
            if (one.kind == SCHEDULE_RESIDENT && other.kind == SCHEDULE_GEMM &&
                one.stage->loop == other.stage->loop)
                return true;
    return false;
}

// Shared memory holds the locals, then the scratch memory, then one loop's resident weights.
static void lay_out_shared_memory(PartSchedule *part)
{
    const Symbol *loop = NULL;
    int64_t storage_end = 0;
    for (Schedule *stage = part->stages.items; stage < part->stages.items + part->stages.count;
         stage++) {
        int64_t end = part->scratch_offset + stage->scratch_bytes;
        if (stage->kind == SCHEDULE_RESIDENT && resident_storage_bytes(stage->resident)) {
            stage->storage_offset = stage->stage->loop == loop
                                        ? storage_end
                                        : part->scratch_offset + LOOP_SCRATCH_BYTES;
            end = storage_end = stage->storage_offset + resident_storage_bytes(stage->resident);
            loop = stage->stage->loop;
        }
        part->shared_bytes = end > part->shared_bytes ? end : part->shared_bytes;
    }
}

static void schedule_stage_by_stage(const Scheduler *scheduler, const Kernel *kernel,
                                    PartSchedule *part)
{
    bool may_persist = !part->spread && !kernel->loop;
    schedule_stages(scheduler, kernel, part,
                    may_persist ? scheduler->gpu->shared_bytes - part->scratch_offset : 0);
    if (loop_is_crowded(part))
        schedule_stages(scheduler, kernel, part, 0);
    schedule_recurrences(scheduler->pool, part);
    lay_out_shared_memory(part);
}

static PartSchedule schedule_part(const Scheduler *scheduler, const Kernel *kernel,
                                  const Part *part)
{
    PartSchedule schedule = {
        .part = part, .spread = can_spread(kernel, part), .scratch_offset = scratch_offset(part)};
    if (!schedule_warp_chain(scheduler, &schedule))
        schedule_stage_by_stage(scheduler, kernel, &schedule);
    assert(schedule.shared_bytes <= scheduler->gpu->shared_bytes);

    const Size *tiles = axes_count(scheduler->pool, part->tiles);
    schedule.blocks = part->common ? size_constant(scheduler->pool, 0) : tiles;
    FOR_EACH (stage, schedule.stages)
        if (schedule.spread)
            schedule.blocks = size_multiply(tiles, stage.jobs);
    return schedule;
}

static void add_buffers(Arena *arena, const Part *part, Table *buffers)
{
    FOR_EACH (stage, part->stages) {
        ScalarList scalars = stage_scalars(arena, stage);
        FOR_EACH (scalar, scalars)
            if (scalar->kind == SCALAR_LOAD)
                table_put_pointer(buffers, scalar->access.buffer, part);
        FOR_EACH (store, stage->stores)
            table_put_pointer(buffers, store.access.buffer, part);
    }
}

static Launch schedule_launch(const Scheduler *scheduler, const Kernel *kernel, size_t *next_part)
{
    Arena *arena = size_pool_arena(scheduler->pool);
    Launch launch = {
        .kernel = kernel, .blocks = size_constant(scheduler->pool, 0), .threads = THREADS};
    Table buffers = {.arena = arena};
    for (; *next_part < kernel->parts.count; ++*next_part) {
        const Part *part = kernel->parts.items[*next_part];
        Table own = {.arena = arena};
        add_buffers(arena, part, &own);
        if (launch.parts.count && buffers.count + own.count > MAX_ARGUMENTS)
            break;
        add_buffers(arena, part, &buffers);

        PartSchedule schedule = schedule_part(scheduler, kernel, part);
        FOR_EACH (stage, schedule.stages) {
            schedule.stages.items[stage_index].first_map = launch.maps.count;
            FOR_EACH (map, stage.maps)
                LIST_PUSH(arena, launch.maps, map);
        }
        LIST_PUSH(arena, launch.parts, schedule);
        launch.blocks = size_add(launch.blocks, schedule.blocks);
        FOR_EACH (stage, schedule.stages) {
            launch.threads = stage.threads ? stage.threads : launch.threads;
            launch.cooperative |= stage.cooperative;
        }
        if (schedule.shared_bytes > launch.shared_bytes)
            launch.shared_bytes = schedule.shared_bytes;
    }
    FOR_EACH (argument, kernel->arguments)
        if (table_get_pointer(&buffers, argument.buffer))
            LIST_PUSH(arena, launch.arguments, argument);
    Kernel own = *kernel;
    own.arguments.items = launch.arguments.items;
    own.arguments.count = launch.arguments.count;
    launch.bytes = kernel_bytes(scheduler->pool, &own);
    return launch;
}

static LaunchList schedule_launches(const Scheduler *scheduler, const Kernel *kernel)
{
    LaunchList launches = {0};
    for (size_t next_part = 0; next_part < kernel->parts.count;)
        LIST_PUSH(size_pool_arena(scheduler->pool), launches,
                  schedule_launch(scheduler, kernel, &next_part));
    return launches;
}

// A measure of its size that rises with every run-time size.
static const Size *launch_points(SizePool *pool, const Launch *launch)
{
    const Size *points = size_constant(pool, 0);
    FOR_EACH (part, launch->parts)
        points = size_add(points, part.part->tiles.count
                                      ? part.part->flops
                                      : axes_count(pool, part.part->stages.items[0]->axes));
    return points;
}

// How much quicker the launch must be to earn its compile time. Narrow layers gain only at batches
// that nobody uses with them, and a direct GEMM is most of its model's time.
static double gain_for_large_calls(const Launch *launch)
{
    double gain = INFINITY;
    FOR_EACH (part, launch->parts)
        FOR_EACH (schedule, part.stages) {
            if (schedule.draft.mapping.kind == MAPPING_DIRECT)
                return DIRECT_VARIANT_GAIN;
            if (schedule.shape.rows >= LARGE_TILE && schedule.shape.columns >= LARGE_TILE)
                gain = VARIANT_GAIN;
        }
    return gain;
}

// The launch for the smallest or the largest scenario alone, if a variant pays there; else NULL.
static const Launch *special_launch(const Scheduler *scheduler, const Launch *general, int scenario)
{
    Scheduler special = *scheduler;
    Scenario sizes = scheduler->scenarios.at[scenario];
    special.scenarios = (Scenarios){{sizes, sizes, sizes}};
    const Size *points = launch_points(scheduler->pool, general);
    if (size_in_scenario(points, sizes) == size_in_scenario(points, scheduler->scenarios.at[1]))
        return NULL;
    LaunchList launches = schedule_launches(&special, general->kernel);
    assert(launches.count == 1);
    double gain = scenario == 0 ? VARIANT_GAIN : gain_for_large_calls(launches.items);
    bool pays = gain * launch_price(scheduler->gpu, launches.items, sizes) <=
                launch_price(scheduler->gpu, general, sizes);
    return pays ? launches.items : NULL;
}

// It is used from its own scenario towards the middle one, for as long as it is the quicker. The
// limit is a number of points, which also follows the run-time sizes other than the batch.
static Variant variant_for(const Scheduler *scheduler, const Launch *special, const Launch *general,
                           int scenario)
{
    Scenario sizes = scheduler->scenarios.at[scenario], next = sizes;
    while (next.batch != scheduler->scenarios.at[1].batch &&
           launch_price(scheduler->gpu, special, next) <=
               launch_price(scheduler->gpu, general, next)) {
        sizes = next;
        next.batch = scenario == 0 ? 2 * next.batch : next.batch / 2;
    }
    const Size *points = launch_points(scheduler->pool, general);
    double limit = sqrt(size_in_scenario(points, sizes) * size_in_scenario(points, next));
    Scenario own = scheduler->scenarios.at[scenario];
    Variant variant = {.scenarios = {{own, own, own}},
                       .name = scenario == 0 ? ", in small calls" : ", in large calls",
                       .condition =
                           size_times(size_plus(points, -(int64_t)limit), scenario == 0 ? -1 : 1)};
    LIST_PUSH(size_pool_arena(scheduler->pool), variant.launches, *special);
    return variant;
}

VariantList schedule_kernel(const Scheduler *scheduler, const Kernel *kernel)
{
    Arena *arena = size_pool_arena(scheduler->pool);
    VariantList variants = {0};
    LaunchList general = schedule_launches(scheduler, kernel);
    bool may_vary = scheduler->varies && general.count == 1, spread = true;
    FOR_EACH (launch, general)
        FOR_EACH (part, launch.parts) {
            spread &= part.spread || part.part->common;
            FOR_EACH (stage, part.part->stages)
                may_vary &= stage->loop == kernel->loop || part.warp_chain;
        }
    const Launch *small = may_vary && scheduler->scenarios.at[0].batch == 1
                              ? special_launch(scheduler, general.items, 0)
                              : NULL;
    Scheduler upper = *scheduler;
    if (small) { // the general one is rid of single samples
        upper.scenarios.at[0] = upper.scenarios.at[1];
        general = schedule_launches(&upper, kernel);
        LIST_PUSH(arena, variants, variant_for(scheduler, small, general.items, 0));
    }
    enum { LARGEST = SCENARIO_COUNT - 1 };
    const Launch *large =
        may_vary && spread ? special_launch(scheduler, general.items, LARGEST) : NULL;
    if (large)
        LIST_PUSH(arena, variants, variant_for(scheduler, large, general.items, LARGEST));
    LIST_PUSH(arena, variants, (Variant){general, NULL, upper.scenarios, ""});
    return variants;
}

bool has_persistent_grid(const Launch *launch)
{
    return launch->parts.items[0].stages.items[0].has_producer;
}

bool gains_on_hopper(VariantList variants)
{
    bool gains = false;
    FOR_EACH (variant, variants)
        FOR_EACH (launch, variant.launches)
            FOR_EACH (part, launch.parts)
                FOR_EACH (schedule, part.stages)
                    gains |= schedule.gains_on_hopper;
    return gains;
}

LaunchList tuned_launches(const Scheduler *scheduler, const Kernel *kernel, const Variant *variant,
                          Tuning *tuning, bool asks)
{
    Scheduler tuned = *scheduler;
    tuned.scenarios = variant->scenarios;
    tuned.tuning = tuning;
    tuned.variant = variant->name;
    tuned.asks = asks;
    return schedule_launches(&tuned, kernel);
}

// Names each schedule once, in order of appearance.
const char *launch_text(Arena *arena, const Launch *launch)
{
    Writer writer = {.arena = arena};
    Table named = {.arena = arena};
    FOR_EACH (part, launch->parts)
        FOR_EACH (schedule, part.stages) {
            bool persistent = schedule.stage->loop != launch->kernel->loop && !part.warp_chain;
            const char *text = arena_format(arena, "%s%s%s", persistent ? "persistent " : "",
                                            part.spread && part.part->tiles.count ? "split " : "",
                                            schedule_text(arena, &schedule));
            if (!table_get_string(&named, text))
                writer_print(&writer, "%s%s", named.count ? ", " : "", text);
            table_put_string(&named, text, text);
        }
    bool has_halos = false;
    FOR_EACH (part, launch->parts)
        has_halos |= part.part->has_halos;
    writer_append(&writer, has_halos ? "; tiles with halos" : "");
    if (launch->cooperative)
        writer_print(&writer, "; units in %s slices",
                     size_text(LIST_LAST(launch->parts.items[0].part->tiles)->extent));
    return writer_text(&writer);
}
