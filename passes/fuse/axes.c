// Orders a stage's axes as its data lies in memory, outermost first.
#include "passes/planner.h"

#include <stdlib.h>

static int64_t stride_along(SizePool *sizes, const Access *access, const Symbol *axis)
{
    if (!access)
        return 0;
    const Size *offset =
        layout_offset(sizes, &access->buffer->layout, &access->buffer->shape, access->index);
    return llabs(size_typical(size_substitute(offset, axis, size_plus(axis->value, 1))) -
                 size_typical(offset));
}

// The first of the loads that vary along the most axes.
static const Access *leading_load(Planner *planner, const Stage *stage, const Scalar *root)
{
    Arena *arena = planner->scratch;
    ScalarList scalars = {0};
    scalar_collect(arena, root, &scalars);
    const Access *leading = NULL;
    int most = -1;
    FOR_EACH (scalar, scalars) {
        if (scalar->kind != SCALAR_LOAD)
            continue;
        int count = 0;
        FOR_EACH (axis, stage->axes)
            count += scalar_depends_on(arena, scalar, axis);
        FOR_EACH (axis, stage->reduced)
            count += scalar_depends_on(arena, scalar, axis);
        if (count > most) {
            most = count;
            leading = &scalar->access;
        }
    }
    return leading;
}

// A stable sort of the first `count` axes, by falling stride.
static void sort_axes(SizePool *sizes, SymbolList axes, size_t count, const Access *access)
{
    int64_t strides[count + 1];
    for (size_t i = 0; i < count; i++) {
        const Symbol *axis = axes.items[i];
        int64_t stride = stride_along(sizes, access, axis);
        size_t place = i;
        for (; place > 0 && strides[place - 1] < stride; place--) {
            strides[place] = strides[place - 1];
            axes.items[place] = axes.items[place - 1];
        }
        strides[place] = stride;
        axes.items[place] = axis;
    }
}

void order_stage_axes(Planner *planner, Stage *stage)
{
    SizePool *sizes = planner->module->sizes;
    // The order of a scatter's terms is part of its result, and an attention's axes have roles.
    if (stage->anchor == ANCHOR_SCATTER || stage->anchor == ANCHOR_ATTEND)
        return;
    if (stage->anchor == ANCHOR_NONE) {
        sort_axes(sizes, stage->axes, stage->axes.count, &stage->stores.items[0].access);
        return;
    }
    const Scalar *term = stage->accumulators.items[0].term;
    bool contraction = stage->anchor == ANCHOR_CONTRACT;
    const Access *leading = leading_load(planner, stage, contraction ? term->operands[0] : term);
    sort_axes(sizes, stage->reduced, stage->reduced.count, leading);
    // A contraction keeps its vector axis last; the rows before it follow the left operand.
    if (contraction && stage->axes.count)
        sort_axes(sizes, stage->axes, stage->axes.count - 1, leading);
    else
        sort_axes(sizes, stage->axes, stage->axes.count, &stage->stores.items[0].access);
}

void order_axes(Planner *planner)
{
    StageList stages = plan_stages(planner->scratch, planner->plan);
    FOR_EACH (stage, stages)
        order_stage_axes(planner, stage);
}
