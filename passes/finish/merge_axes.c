// Leaves each stage as few axes as will do. Two neighbours are one if everywhere a step of the
// outer is a full sweep of the inner.
//
// Assumes offsets in place of indices.
#include "passes/planner.h"

static bool are_contiguous(SizeList sizes, const Symbol *outer, const Symbol *inner)
{
    FOR_EACH (size, sizes) {
        const Size *large = size_coefficient(size, outer), *small = size_coefficient(size, inner);
        if (!large || !small || large != size_multiply(small, inner->extent))
            return false;
    }
    return true;
}

typedef struct {
    const Symbol *outer, *inner, *merged;
} Merger;

static const Size *after_merging(const Symbol *symbol, void *context)
{
    const Merger *merger = context;
    return symbol == merger->inner   ? merger->merged->value
           : symbol == merger->outer ? size_constant(symbol->extent->pool, 0)
                                     : NULL;
}

static void merge_neighbours(Planner *planner, Stage *stage, SymbolList *axes)
{
    for (size_t i = axes->count; i > 1; i--) {
        Merger merger = {.outer = axes->items[i - 2], .inner = axes->items[i - 1]};
        if (!are_contiguous(stage_sizes(planner->scratch, stage), merger.outer, merger.inner))
            continue;
        merger.merged = symbol_create(planner->module->sizes, "axis",
                                      size_multiply(merger.outer->extent, merger.inner->extent));
        stage_map(&planner->scalars, stage, after_merging, &merger);
        *axes = axes_replace(planner->scratch, *axes, merger.outer, NULL, NULL);
        *axes = axes_replace(planner->arena, *axes, merger.inner, merger.merged, NULL);
    }
}

void merge_axes(Planner *planner)
{
    StageList stages = plan_stages(planner->scratch, planner->plan);
    FOR_EACH (stage, stages) {
        merge_neighbours(planner, stage, &stage->axes);
        if (stage->anchor != ANCHOR_ATTEND)
            merge_neighbours(planner, stage, &stage->reduced);
    }
}
