#include "ir/tensor/window_text.h"

#include "support/writer.h"

#include <stdlib.h>

// Before the axes along which a window slides come at least the batch and the channels.
enum { FIRST_SPATIAL = 2 };
enum { KERNEL, STRIDE, DILATION, MEASURE_COUNT };

// An index is stride × position + dilation × tap, or in a transposed convolution, that solved for
// the position. The tap is the later axis.
static bool measure_window(const Node *node, int d, int64_t *measures)
{
    const IndexMap *map = &node->maps[0];
    int count = 0, rank = node->shape.rank;
    for (int axis = 0; axis < rank + node->summed.rank; axis++) {
        const Symbol *symbol = size_as_symbol(size_axis(map->index[d]->pool, axis));
        if (!size_depends_on(map->index[d], symbol))
            continue;
        const Size *step = size_coefficient(map->index[d], symbol);
        const Size *extent =
            axis < rank ? node->shape.extents[axis] : node->summed.extents[axis - rank];
        if (!step || !size_is_constant(step) || (count && !size_is_constant(extent)))
            return false;
        measures[count ? DILATION : STRIDE] = llabs(step->constant);
        measures[KERNEL] = extent->constant;
        count++;
    }
    if (map->divisor[d])
        measures[STRIDE] = map->divisor[d];
    return count == 2;
}

const char *window_text(Arena *arena, const Node *node)
{
    static const char *const leads[] = {
        [KERNEL] = "kernel ", [STRIDE] = ", stride ", [DILATION] = ", dilation "};
    if (node->opcode != OP_CONTRACT && node->opcode != OP_VIEW)
        return NULL;
    int64_t measures[MAX_RANK][MEASURE_COUNT];
    int end = node->maps[0].rank, first = end;
    while (first > FIRST_SPATIAL && measure_window(node, first - 1, measures[first - 1]))
        first--;
    if (first == end)
        return NULL;
    Writer text = {.arena = arena};
    for (int which = 0; which < MEASURE_COUNT; which++) {
        bool is_even = which != KERNEL;
        for (int d = first; d < end; d++)
            is_even &= measures[d][which] == measures[first][which];
        if (is_even && measures[first][which] == 1)
            continue;
        for (int d = first; d < (is_even ? first + 1 : end); d++)
            writer_print(&text, "%s%lld", d == first ? leads[which] : "×",
                         (long long)measures[d][which]);
    }
    return writer_text(&text);
}
