// Lets a contraction share rows with the pooling of its result. A pool whose windows do not overlap
// reads at s·i + k, so the contraction's axis becomes s·window + line, and its windows are the
// pool's rows. If the two are not chained after all, the axes merge again in merge-axes.
#include "passes/group/chain.h"

static void split_axis(ScalarPool *pool, Stage *stage, const Symbol *axis, const Size *windows,
                       int64_t height)
{
    SymbolList unused = {0};
    const Size *window = axes_add(pool->sizes, &unused, windows);
    const Size *line = axes_add(pool->sizes, &unused, size_constant(pool->sizes, height));
    stage->axes =
        axes_replace(pool->arena, stage->axes, axis, size_as_symbol(window), size_as_symbol(line));
    stage_substitute(pool, stage, axis, size_add(size_times(window, height), line));
}

// Splits the outermost axis that the pool reads in windows, and returns whether there was one.
static bool split_for_pool(ScalarPool *scalars, Stage *producer, const Access *stored,
                           const Stage *pool, const Access *read)
{
    FOR_EACH (axis, producer->axes)
        for (int d = 0; d < read->buffer->shape.rank; d++) {
            int64_t height = 0;
            const Symbol *row =
                stored->index[d] == axis->value ? window_axis(read->index[d], &height) : NULL;
            if (row && height > 1 && axis != LIST_LAST(producer->axes) &&
                symbols_contain(pool->axes, row) &&
                size_times(row->extent, height) == axis->extent) {
                split_axis(scalars, producer, axis, row->extent, height);
                return true;
            }
        }
    return false;
}

void split_for_pools(Planner *planner)
{
    if (!planner->target->launches_are_costly)
        return;
    Arena *arena = planner->scratch;
    PartList parts = plan_parts(arena, planner->plan);
    Table producers = {.arena = arena};
    FOR_EACH (part, parts) {
        if (part->tiles.count)
            continue;
        Stage *stage = part->stages.items[0];
        ScalarList loads = stage_loads(arena, stage);
        FOR_EACH (load, loads) {
            Stage *producer = table_get_pointer(&producers, load->access.buffer);
            if (!producer)
                continue;
            if (stage->anchor == ANCHOR_REDUCE && !stage->loop)
                FOR_EACH (store, producer->stores)
                    if (store.access.buffer == load->access.buffer &&
                        split_for_pool(&planner->scalars, producer, &store.access, stage,
                                       &load->access))
                        break;
            // Only for the first reader: a split would cut an earlier one off from the rows.
            table_put_pointer(&producers, load->access.buffer, NULL);
        }
        if (stage->anchor == ANCHOR_CONTRACT && !stage->loop)
            FOR_EACH (store, stage->stores)
                table_put_pointer(&producers, store.access.buffer, stage);
    }
}
