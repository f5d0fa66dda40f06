#include "ir/tensor/views.h"

bool view_is_permutation(const Node *view, int *order)
{
    const Shape *from = &view->operands[0]->shape;
    for (int d = 0; d < view->shape.rank; d++)
        order[d] = -1;
    for (int d = 0; d < from->rank; d++) {
        int axis = index_map_plain_axis(&view->maps[0], d);
        if (axis >= 0 && order[axis] < 0 && view->shape.extents[axis] == from->extents[d])
            order[axis] = d;
        else if (!size_is(from->extents[d], 1) || !size_is(view->maps[0].index[d], 0))
            return false;
    }
    for (int d = 0; d < view->shape.rank; d++)
        if (order[d] < 0 && !size_is(view->shape.extents[d], 1))
            return false;
    return true;
}

const Node *beneath_views(const Node *node)
{
    while (node->opcode == OP_VIEW || node->opcode == OP_RESHAPE)
        node = node->operands[0];
    return node;
}

const Size *index_extreme(const Node *node, const Size *index, bool greatest)
{
    SizePool *pool = index->pool;
    int rank = node->shape.rank;
    const Size *corner[2 * MAX_RANK];
    for (int axis = 0; axis < rank + node->summed.rank; axis++) {
        const Size *extent =
            axis < rank ? node->shape.extents[axis] : node->summed.extents[axis - rank];
        const Size *step = size_coefficient(index, size_as_symbol(size_axis(pool, axis)));
        corner[axis] =
            (step->constant > 0) == greatest ? size_plus(extent, -1) : size_constant(pool, 0);
    }
    return size_apply(index, corner);
}

bool view_is_whole(const Node *view)
{
    const IndexMap *map = &view->maps[0];
    for (int d = 0; d < map->rank; d++)
        if (map->divisor[d] || !size_is_nonnegative(index_extreme(view, map->index[d], false)) ||
            !size_is_below(index_extreme(view, map->index[d], true),
                           view->operands[0]->shape.extents[d]))
            return false;
    return true;
}

static int skip_units(const Shape *shape, int axis)
{
    while (axis < shape->rank && size_is(shape->extents[axis], 1))
        axis++;
    return axis;
}

// Ends the run as early as both sides hold the same number of elements.
static void close_run(SizePool *pool, const Shape *from, const Shape *to, AxisRun *run)
{
    const Size *taken = size_constant(pool, 1);
    for (run->from_end = run->from_begin; run->from_end < from->rank;) {
        taken = size_multiply(taken, from->extents[run->from_end++]);
        const Size *given = size_constant(pool, 1);
        for (run->to_end = run->to_begin; run->to_end < to->rank;) {
            given = size_multiply(given, to->extents[run->to_end++]);
            if (given == taken)
                return;
        }
    }
}

int reshape_runs(SizePool *pool, const Shape *from, const Shape *to, AxisRun *runs)
{
    int count = 0;
    for (AxisRun run = {0};; runs[count++] = run) {
        run.from_begin = skip_units(from, run.from_end);
        run.to_begin = skip_units(to, run.to_end);
        if (run.from_begin == from->rank)
            return count;
        close_run(pool, from, to, &run);
    }
}

void reshape_index(SizePool *pool, const Shape *from, const Size *const *index, const Shape *to,
                   const Size **result)
{
    const Size *zero = size_constant(pool, 0);
    for (int d = 0; d < to->rank; d++)
        result[d] = zero;
    if (size_is(shape_count(pool, to), 0))
        return;
    AxisRun runs[MAX_RANK];
    int count = reshape_runs(pool, from, to, runs);
    for (const AxisRun *run = runs; run < runs + count; run++) {
        const Size *position = zero;
        for (int d = run->from_begin; d < run->from_end; d++)
            position = size_add(size_multiply(position, from->extents[d]), index[d]);
        for (int d = run->to_end - 1; d > run->to_begin; d--) {
            result[d] = size_modulo(position, to->extents[d]);
            position = size_divide(position, to->extents[d]);
        }
        result[run->to_begin] = position;
    }
}
