// Restates a chain's stages for one tile, so that to an emitter they are ordinary stages.
#include "passes/group/chain.h"

// Whether the result is stored along the left operand's last axis. Partial results that lie the
// same way are then combined without a transposition.
static bool is_stored_transposed(const Stage *stage)
{
    const Access *stored = &stage->stores.items[0].access;
    const Buffer *buffer = stored->buffer;
    return stage->anchor == ANCHOR_CONTRACT && stage->axes.count >= 2 &&
           stored->index[layout_axis(&buffer->layout, buffer->shape.rank - 1)] ==
               stage->axes.items[stage->axes.count - 2]->value;
}

// The stage stores its accumulators, tile by tile, and returns a stage that combines them and takes
// over its epilogue.
static Stage *split_off_epilogue(Planner *planner, Stage *stage, SymbolList tiles)
{
    ScalarPool *pool = &planner->scalars;
    Stage *combining = NEW(pool->arena, Stage);
    *combining = (Stage){.anchor = ANCHOR_REDUCE,
                         .axes = stage->axes,
                         .guards = stage->guards,
                         .stores = stage->stores,
                         .layers = stage->layers};
    combining->axes.items =
        arena_copy(pool->arena, stage->axes.items, stage->axes.count * sizeof(Symbol *));
    combining->axes.capacity = combining->axes.count;
    if (planner->target->copies_operands && is_stored_transposed(stage)) {
        LIST_LAST(combining->axes) = stage->axes.items[stage->axes.count - 2];
        combining->axes.items[stage->axes.count - 2] = LIST_LAST(stage->axes);
    }

    Shape shape = {0};
    Access written = {0}, read = {0};
    FOR_EACH (tile, tiles) {
        written.index[shape.rank] = tile->value;
        read.index[shape.rank] = axes_add(pool->sizes, &combining->reduced, tile->extent);
        shape_append(&shape, tile->extent);
    }
    FOR_EACH (axis, combining->axes) {
        written.index[shape.rank] = read.index[shape.rank] = axis->value;
        shape_append(&shape, axis->extent);
    }
    const char *label =
        arena_format(pool->arena, "%s.tiles", stage->layers.count ? stage->layers.items[0] : "sum");
    stage->stores.items = NULL;
    stage->stores.count = 0;
    FOR_EACH (accumulator, stage->accumulators) {
        Element element = accumulator.term->element;
        written.buffer = read.buffer =
            buffer_create(planner->arena, label, element, shape, (Layout){0});
        const Scalar *partial = scalar_make(
            pool, (Scalar){SCALAR_ACCUMULATOR, element, .accumulator = (int)accumulator_index});
        LIST_PUSH(pool->arena, stage->stores, (Store){written, partial});
        LIST_PUSH(pool->arena, combining->accumulators,
                  (Accumulator){accumulator.combiner,
                                scalar_make(pool, (Scalar){SCALAR_LOAD, element, .access = read})});
    }
    split_stage_axes(planner, combining);
    return combining;
}

const Size *tile_number(const Symbol *tile)
{
    return size_is(tile->extent, 1) ? size_constant(tile->extent->pool, 0) : tile->value;
}

static void restrict_to_rows(ScalarPool *pool, Stage *stage, const Symbol *row, const Size *start,
                             const Size *extent)
{
    SymbolList unused = {0};
    const Size *within = axes_add(pool->sizes, &unused, extent);
    stage->axes = axes_replace(pool->arena, stage->axes, row, size_as_symbol(within), NULL);
    stage->reduced = axes_replace(pool->arena, stage->reduced, row, size_as_symbol(within), NULL);
    stage_substitute(pool, stage, row, size_add(start, within));
}

static void restrict_to_reach(ScalarPool *pool, Stage *stage, const Symbol *row, const Symbol *tile,
                              const Size *height, TileReach reach, bool may_be_empty)
{
    const Size *own = size_times(height, reach.scale);
    const Size *zero = size_constant(pool->sizes, 0);
    const Size *start = size_plus(size_multiply(tile_number(tile), own), -reach.before);
    const Size *absent = reach.before ? size_maximum(size_times(start, -1), zero) : zero;
    start = size_add(start, absent);
    const Size *extent =
        size_minimum(size_subtract(size_plus(own, reach.before + reach.after), absent),
                     size_subtract(row->extent, start));
    if (may_be_empty)
        extent = size_maximum(extent, zero);
    restrict_to_rows(pool, stage, row, start, extent);
}

void restrict_to_tile(ScalarPool *pool, Stage *stage, const Symbol *row, const Symbol *tile,
                      int64_t height)
{
    restrict_to_reach(pool, stage, row, tile, size_constant(pool->sizes, height),
                      (TileReach){.scale = 1}, false);
}

void add_to_earlier_blocks(ScalarPool *pool, Stage *stage)
{
    SizeList not_first = guards_with(pool->arena, (SizeList){0}, size_plus(stage->loop->value, -1));
    FOR_EACH (accumulator, stage->accumulators) {
        Store *store = &stage->stores.items[accumulator_index];
        Element element = store->value->element;
        const Scalar *earlier = scalar_make(
            pool, (Scalar){SCALAR_LOAD, element, .guards = not_first, .access = store->access});
        if (accumulator.combiner != COMBINE_SUM)
            earlier = scalar_guarded(
                pool, not_first, earlier,
                scalar_constant(pool, element, combiner_identity(accumulator.combiner, element)));
        store->value =
            scalar_binary(pool, combiner_opcode(accumulator.combiner), earlier, store->value);
    }
}

// The loop over a tile's strips, if it has any.
static const Symbol *strips_loop(const Symbol *tile, const Size *length, const Size *height,
                                 int64_t strip)
{
    const Size *rows =
        size_minimum(height, size_subtract(length, size_multiply(tile_number(tile), height)));
    return strip ? symbol_create(length->pool, "block", size_over_up(rows, strip)) : NULL;
}

static void restrict_to_strip(ScalarPool *pool, Stage *stage, const Symbol *row, const Size *start,
                              int64_t strip)
{
    if (symbols_contain(stage->reduced, row))
        add_to_earlier_blocks(pool, stage);
    start = size_add(start, size_times(stage->loop->value, strip));
    restrict_to_rows(
        pool, stage, row, start,
        size_minimum(size_constant(pool->sizes, strip), size_subtract(row->extent, start)));
}

static const Size *tile_height(SizePool *sizes, const Chain *chain, Tiling tiling)
{
    if (tiling.tallest <= tiling.height)
        return size_constant(sizes, tiling.height);
    Shape rows = chain->rows;
    rows.rank = tiling.depth;
    const Size *needed = size_over_up(shape_count(sizes, &rows), tiling.height * tiling.most_tiles);
    needed = size_maximum(needed, size_constant(sizes, 1));
    return size_times(size_minimum(needed, size_constant(sizes, tiling.tallest / tiling.height)),
                      tiling.height);
}

Part *tile_chain(Planner *planner, const Chain *chain, Tiling tiling, StageList *combining)
{
    ScalarPool *pool = &planner->scalars;
    Part *part = NEW(pool->arena, Part);
    part->flops = size_constant(pool->sizes, 0);
    int last = tiling.depth - 1;
    const Size *height = tile_height(pool->sizes, chain, tiling),
               *length = chain->rows.extents[last];
    for (int row = 0; row <= last; row++) {
        const Size *count = row < last
                                ? chain->rows.extents[row]
                                : size_divide(size_add(length, size_plus(height, -1)), height);
        LIST_PUSH(
            pool->arena, part->tiles,
            symbol_create(pool->sizes, arena_format(planner->module->arena, "tile%d", row), count));
    }
    const Symbol *tile = LIST_LAST(part->tiles);
    const Symbol *strips = strips_loop(tile, length, height, tiling.strip);
    bool scaled = chain->reaches && tiling.depth == chain->rows.rank;
    if (scaled)
        keep_halos_private(planner, chain, tile, height);
    FOR_EACH (stage, chain->stages) {
        LIST_PUSH(pool->arena, part->stages, stage);
        part->flops = size_add(part->flops, stage_flops(pool->sizes, stage));
        if (chain->reduces_rows[stage_index])
            LIST_PUSH(pool->arena, *combining, split_off_epilogue(planner, stage, part->tiles));
        const Symbol **rows = chain->row_axes[stage_index].items;
        for (int row = 0; row < last; row++)
            restrict_to_tile(pool, stage, rows[row], part->tiles.items[row], 1);
        TileReach reach = scaled ? chain->reaches[stage_index] : (TileReach){.scale = 1};
        part->has_halos |= has_halo(reach);
        if (strips) {
            stage->loop = strips;
            restrict_to_strip(pool, stage, rows[last], size_multiply(tile_number(tile), height),
                              tiling.strip);
        } else {
            restrict_to_reach(pool, stage, rows[last], tile, height, reach,
                              size_over_up(rows[last]->extent, reach.scale) != length);
        }
        split_stage_axes(planner, stage);
    }
    return part;
}
