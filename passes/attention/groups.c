#include "passes/attention/groups.h"

#include "ir/interpret/estimate.h"
#include "ir/tensor/views.h"

#include <math.h>

// Bounds on the search. Past them attention is still right, but reads repeated keys and values.
enum {
    LARGEST_GROUP = 128, // of heads that share keys; each size up to it is tried
    LONGEST_TRAIL = 32,  // of views and scales before a matrix; an export makes about five
};

// An element of a matrix is `scale` times that of `node` at `index`.
typedef struct {
    Node *node;
    const Size *index[MAX_RANK];
    double scale;
} Trace;

// The last of the leading axes becomes [heads, group].
static Node *split_heads(Builder *builder, Node *x, int64_t group)
{
    const Size *members = size_constant(builder->module->sizes, group);
    Shape shape = x->shape;
    shape.rank += ROW_AXIS;
    if (shape.rank)
        shape.extents[shape.rank - 1] = size_over(shape.extents[shape.rank - 1], group);
    shape_append(&shape, members);
    shape_append(&shape, extent_from_end(x, ROW_AXIS));
    shape_append(&shape, extent_from_end(x, DEPTH_AXIS));
    return build_reshape(builder, x, shape);
}

Node *to_groups(Builder *builder, Node *mask, const Node *queries)
{
    if (!mask || !mask->shape.rank)
        return mask;
    bool by_head = mask->shape.rank > 2 && !size_is(extent_from_end(mask, GROUP_AXIS), 1);
    return split_heads(builder, mask, by_head ? extent_from_end(queries, GROUP_AXIS)->constant : 1);
}

static bool step_through_view(const Module *module, const Trace *trace, Trace *next)
{
    const Node *view = trace->node;
    for (int d = 0; d < next->node->shape.rank; d++) {
        const Size *index = next->index[d] = size_apply(view->maps[0].index[d], trace->index);
        const Size *last = size_plus(next->node->shape.extents[d], -1);
        if (view->maps[0].divisor[d] > 1 || !is_surely_nonnegative(module, index) ||
            !is_surely_nonnegative(module, size_subtract(last, index)))
            return false;
    }
    return true;
}

// Goes past one node that only moves the elements, or multiplies them by a constant.
static bool step_back(const Module *module, Trace *trace)
{
    const Node *node = trace->node;
    if (!node->operand_count)
        return false;
    Trace next = *trace;
    next.node = node->operands[0];
    if (node->opcode == OP_RESHAPE) {
        reshape_index(module->sizes, &node->shape, trace->index, &next.node->shape, next.index);
    } else if (node->opcode == OP_MULTIPLY || node->opcode == OP_DIVIDE) {
        int side = node->opcode == OP_MULTIPLY && next.node->opcode == OP_CONSTANT;
        const Node *factor = node->operands[1 - side];
        if (factor->opcode != OP_CONSTANT || !isnormal(factor->number.real))
            return false;
        next.node = node->operands[side];
        next.scale *= node->opcode == OP_DIVIDE ? 1 / factor->number.real : factor->number.real;
    } else if (node->opcode != OP_VIEW || !step_through_view(module, trace, &next)) {
        return false;
    }
    *trace = next;
    return true;
}

static Trace start_trace(const Module *module, Node *matrix)
{
    Region region = whole_region(module->sizes, &matrix->shape);
    Trace trace = {matrix, .scale = 1};
    for (int d = 0; d < matrix->shape.rank; d++)
        trace.index[d] = region.index[d];
    return trace;
}

static bool varies_in_group(const Trace *trace, const Trace *start)
{
    const Symbol *member = size_as_symbol(start->index[start->node->shape.rank + GROUP_AXIS]);
    for (int d = 0; member && d < trace->node->shape.rank; d++)
        if (size_depends_on(trace->index[d], member))
            return true;
    return false;
}

static bool is_shared_by(Builder *builder, Node *matrix, int64_t group)
{
    Trace start = start_trace(builder->module, split_heads(builder, matrix, group)), trace = start;
    for (int i = 0; i < LONGEST_TRAIL && step_back(builder->module, &trace); i++)
        if (!varies_in_group(&trace, &start))
            return true;
    return false;
}

static int64_t find_group(Builder *builder, Node *keys, Node *values)
{
    for (int64_t group = LARGEST_GROUP; group > 1 && keys->shape.rank > 2; group--)
        if (size_is_multiple(extent_from_end(keys, GROUP_AXIS), group) &&
            is_shared_by(builder, keys, group) && is_shared_by(builder, values, group))
            return group;
    return 1;
}

// The map from a matrix of this shape to the traced node, if a view can have it.
static bool find_map(const Trace *trace, const Trace *start, const Shape *shape, IndexMap *map)
{
    *map = (IndexMap){.rank = trace->node->shape.rank};
    for (int d = 0; d < map->rank; d++) {
        const Size *index = trace->index[d];
        for (int axis = 0; axis < shape->rank; axis++) {
            const Symbol *symbol = size_as_symbol(start->index[axis]);
            if (!symbol || !size_depends_on(index, symbol))
                continue;
            const Size *step = size_coefficient(index, symbol);
            if (!step || !size_is_constant(step))
                return false;
            index =
                size_substitute(index, symbol,
                                size_is(shape->extents[axis], 1) ? size_constant(index->pool, 0)
                                                                 : size_axis(index->pool, axis));
        }
        map->index[d] = index;
    }
    return true;
}

// Goes no further back than gains something, since reshapes have cheaper gradients than views.
static Node *read_directly(Builder *builder, Node *matrix, AttendOperand which, double *scale)
{
    Trace start = start_trace(builder->module, matrix), trace = start, best = start;
    Shape shape = matrix->shape;
    if (which != ATTEND_QUERIES)
        shape.extents[shape.rank + GROUP_AXIS] = size_constant(builder->module->sizes, 1);
    IndexMap map;
    for (int i = 0; i < LONGEST_TRAIL && step_back(builder->module, &trace); i++) {
        bool gains = trace.scale != best.scale ||
                     varies_in_group(&trace, &start) != varies_in_group(&best, &start);
        if (gains && (which != ATTEND_VALUES || trace.scale == 1) &&
            find_map(&trace, &start, &shape, &map))
            best = trace;
    }
    *scale *= best.scale;
    find_map(&best, &start, &shape, &map);
    return build_view(builder, best.node, shape, map, 0);
}

double form_groups(Builder *builder, Node **operands)
{
    int64_t group = find_group(builder, operands[ATTEND_KEYS], operands[ATTEND_VALUES]);
    double scale = 1;
    for (int i = ATTEND_QUERIES; i <= ATTEND_VALUES; i++)
        operands[i] = read_directly(builder, split_heads(builder, operands[i], group), i, &scale);
    return scale;
}
