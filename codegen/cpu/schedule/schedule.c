// Picks the kind of schedule for a stage, and cuts axes into pieces.
#include "codegen/cpu/schedule/schedule.h"

Split split_axes(SymbolList axes, int64_t points, const Symbol *stepped, int64_t step)
{
    for (size_t position = axes.count; position-- > 0;) {
        const Symbol *axis = axes.items[position];
        int64_t unit = axis == stepped ? step : 1;
        int64_t steps = size_upper_bound(size_over_up(axis->extent, unit));
        if (steps > points) {
            // The axes before the split go point by point, which the stepped one cannot.
            for (size_t outer = 0; outer < position; outer++)
                if (axes.items[outer] == stepped)
                    return (Split){axes, outer, step};
            // Equal pieces, where the extent is known.
            if (size_is_constant(axis->extent)) {
                int64_t pieces = (steps + points - 1) / points;
                points = (steps + pieces - 1) / pieces;
            }
            return (Split){axes, position, points * unit};
        }
        points /= steps < 1 ? 1 : steps;
    }
    return (Split){axes, 0, 0};
}

const Size *split_count(SizePool *pool, const Split *split)
{
    if (!split->block)
        return size_constant(pool, 1);
    const Size *count = size_over_up(split->axes.items[split->position]->extent, split->block);
    for (size_t i = 0; i < split->position; i++)
        count = size_multiply(count, split->axes.items[i]->extent);
    return count;
}

static const Size *product_items(SizePool *pool, const ProductSchedule *product)
{
    const Size *row_items = size_over_up(product_blocks(pool, product), product->item_blocks);
    const Size *column_items = size_over_up(product->column->extent, product->item_columns);
    return size_multiply(axes_count(pool, product->outer), size_multiply(row_items, column_items));
}

Schedule choose_schedule(Arena *arena, const Module *module, const Stage *stage,
                         const Processor *processor, bool optimize, Arithmetic arithmetic)
{
    const Nest *nest =
        optimize ? nest_for_groups(arena, module, stage, processor_lanes(processor, module->real))
                 : NULL;
    if (!nest)
        nest = nest_create(arena, module, stage);
    SizePool *pool = nest->pool;
    Schedule schedule = {.nest = nest, .lanes = processor_lanes(processor, nest->real)};
    if (stage->anchor == ANCHOR_ATTEND) {
        schedule.kind = SCHEDULE_ATTENTION;
        schedule.attention = schedule_attention(nest, processor);
        schedule.items =
            size_multiply(axes_count(pool, nest->stage.axes),
                          size_multiply(schedule.attention.blocks, schedule.attention.group_items));
        schedule.work = stage_flops(pool, &nest->stage);
        return schedule;
    }
    const Size *points =
        size_multiply(axes_count(pool, nest->stage.axes), axes_count(pool, nest->stage.reduced));
    if (optimize && (schedule_packed(nest, processor, arithmetic, &schedule.packed) ||
                     schedule_halves(nest, processor, arithmetic, &schedule.packed))) {
        schedule.kind = SCHEDULE_PACKED;
        schedule.items = packed_items(pool, &schedule.packed);
        schedule.work = size_times(points, 2);
        return schedule;
    }
    if (optimize && schedule_filter(nest, schedule.lanes, &schedule.filter)) {
        schedule.kind = SCHEDULE_FILTER;
        schedule.items = split_count(pool, &schedule.filter.items);
        schedule.work = size_times(points, 4);
        return schedule;
    }
    if (optimize && schedule_product(nest, processor, &schedule.product)) {
        schedule.kind = SCHEDULE_PRODUCT;
        schedule.items = product_items(pool, &schedule.product);
        schedule.work = size_times(points, 2);
        return schedule;
    }
    schedule.loops = optimize ? schedule_vectors(nest, schedule.lanes) : schedule_generic(nest);
    schedule.items = split_count(pool, &schedule.loops.items);
    // Beside a microkernel's, each of these operations is slow.
    schedule.work = size_times(points, 4 * (int64_t)nest->scalars.count);
    return schedule;
}

const char *schedule_summary(const Schedule *schedule)
{
    const Nest *nest = schedule->nest;
    if (schedule->kind == SCHEDULE_ATTENTION)
        return sweep_name(stage_sweep(&nest->stage));
    if (schedule->kind == SCHEDULE_PACKED)
        return packed_summary(nest->arena, &schedule->packed);
    if (schedule->kind == SCHEDULE_FILTER)
        return arena_format(nest->arena, "sliding filter %d×%d", schedule->filter.results,
                            schedule->lanes);
    if (schedule->kind == SCHEDULE_PRODUCT) {
        const ProductSchedule *product = &schedule->product;
        const char *kind = product->block_rows == 1 ? "matrix-vector"
                           : product->walk.row_step ? "microkernel"
                                                    : "direct convolution";
        return arena_format(nest->arena, "%s %d×%d", kind, product->block_rows,
                            product->block_vectors * schedule->lanes);
    }
    const Symbol *axis = schedule->loops.vector_axis;
    if (!axis)
        return "scalar loops";
    if (schedule->loops.turn_axis)
        return "vector transposition";
    if (!symbols_contain(nest->stage.reduced, axis))
        return "vector loops";
    return nest->stage.anchor == ANCHOR_CONTRACT ? "vector dot products" : "vector reduction";
}
