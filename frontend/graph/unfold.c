// Parts the steps from the samples again, where a function has an axis that counts both.
//
// A recurrence and a stream need time as an axis of its own. Each node is rebuilt with two axes for
// such a one, so the reshapes that folded and unfolded it cancel. A node that reads the axis in a
// way that cannot be split stays as it was, between two reshapes.
#include "frontend/graph/lowering.h"
#include "ir/tensor/attention.h"

typedef struct {
    Builder *builder;
    SizePool *sizes;
    const Size *batch, *time, *rows;
    Node **parted; // by the old node's id
} Unfolder;

// Bit d is set if axis d is folded.
static unsigned folded_axes(const Unfolder *unfolder, const Shape *shape)
{
    unsigned axes = 0;
    for (int d = 0; d < shape->rank; d++)
        axes |= (unsigned)(shape->extents[d] == unfolder->rows) << d;
    return shape->rank + __builtin_popcount(axes) < MAX_RANK ? axes : 0;
}

// Where axis d begins once the axes are split.
static int place_of(unsigned axes, int d)
{
    return d + __builtin_popcount(axes & ((1U << d) - 1));
}

// An axis of extent 1 splits into two such.
static Shape split_shape(const Unfolder *unfolder, const Shape *shape, unsigned axes)
{
    Shape split = {0};
    for (int d = 0; d < shape->rank; d++) {
        bool is_folded = axes >> d & 1 && shape->extents[d] == unfolder->rows;
        shape_append(&split, is_folded ? unfolder->batch : shape->extents[d]);
        if (axes >> d & 1)
            shape_append(&split, is_folded ? unfolder->time : shape->extents[d]);
    }
    return split;
}

static Shape parted_shape(const Unfolder *unfolder, const Shape *shape)
{
    return split_shape(unfolder, shape, folded_axes(unfolder, shape));
}

static Node *with_split(const Unfolder *unfolder, const Node *old, unsigned axes)
{
    return build_reshape(unfolder->builder, unfolder->parted[old->id],
                         split_shape(unfolder, &old->shape, axes));
}

// What each old axis of a node is in the new ones. Its summed axes are the higher bits.
static void restate_axes(const Unfolder *unfolder, unsigned axes, int count, const Size **values)
{
    for (int d = 0; d < count; d++) {
        values[d] = size_axis(unfolder->sizes, place_of(axes, d));
        if (axes >> d & 1)
            values[d] = size_add(size_multiply(values[d], unfolder->time),
                                 size_axis(unfolder->sizes, place_of(axes, d) + 1));
    }
}

// Fails unless folded axes are read at folded axes, and nothing else is.
static bool split_map(const Unfolder *unfolder, const Node *old, int side, IndexMap *split)
{
    const IndexMap *map = &old->maps[side];
    unsigned own = folded_axes(unfolder, &old->shape) | folded_axes(unfolder, &old->summed)
                                                            << old->shape.rank;
    unsigned read = folded_axes(unfolder, &old->operands[side]->shape);
    int count = old->shape.rank + old->summed.rank;
    const Size *values[2 * MAX_RANK];
    restate_axes(unfolder, own, count, values);
    *split = (IndexMap){0};
    for (int d = 0; d < map->rank; d++) {
        int axis = index_map_plain_axis(map, d);
        if (read >> d & 1) {
            if (axis < 0 || !(own >> axis & 1))
                return false;
            for (int part = 0; part < 2; part++)
                split->index[split->rank++] =
                    size_axis(unfolder->sizes, place_of(own, axis) + part);
            continue;
        }
        for (axis = 0; axis < count; axis++)
            if (own >> axis & 1 &&
                size_depends_on(map->index[d], size_as_symbol(size_axis(unfolder->sizes, axis))))
                return false;
        split->divisor[split->rank] = map->divisor[d];
        split->index[split->rank++] = size_apply(map->index[d], values);
    }
    return true;
}

// Changes `node`, a copy of `old`, and says which axes of each operand to split. Returns false if
// that cannot be done.
static bool split_node(const Unfolder *unfolder, const Node *old, Node *node,
                       unsigned *operand_axes)
{
    unsigned own = folded_axes(unfolder, &old->shape);
    node->shape = split_shape(unfolder, &old->shape, own);
    for (int i = 0; i < old->operand_count; i++)
        operand_axes[i] = own;
    switch (old->opcode) {
        POINTWISE_CASES
        return true;
    case OP_CONCAT:
    case OP_SCAN:
        node->axis = place_of(own, old->axis);
        return !(own >> old->axis & 1);
    case OP_ATTEND:
        return (own & ~1U) == 0 && old->shape.rank + GROUP_AXIS > 0;
    case OP_INDEX: {
        const Size *values[MAX_RANK];
        restate_axes(unfolder, own, old->shape.rank, values);
        node->index = size_apply(old->index, values);
        return true;
    }
    case OP_REDUCE:
        operand_axes[0] = folded_axes(unfolder, &old->operands[0]->shape);
        node->shape = split_shape(unfolder, &old->shape, operand_axes[0]);
        node->axes = 0;
        for (int d = 0; d < old->shape.rank; d++)
            if (old->axes >> d & 1)
                node->axes |= (operand_axes[0] >> d & 1 ? 3U : 1U) << place_of(operand_axes[0], d);
        return true;
    case OP_VIEW:
    case OP_CONTRACT:
    case OP_GATHER:
        node->summed = parted_shape(unfolder, &old->summed);
        for (int i = 0; i < old->operand_count; i++) {
            operand_axes[i] = folded_axes(unfolder, &old->operands[i]->shape);
            if (!split_map(unfolder, old, i, &node->maps[i]))
                return false;
        }
        node->axis = place_of(operand_axes[0], old->axis);
        return true;
    case OP_LOAD:
    case OP_CONSTANT:
    case OP_RESHAPE:
    case OP_COPY:
    case OP_SCATTER_ADD:
    case OP_OVERWRITE:
        break;
    }
    return false;
}

static Node *rebuild(const Unfolder *unfolder, const Node *old)
{
    Arena *arena = unfolder->builder->module->arena;
    if (old->opcode == OP_RESHAPE)
        return unfolder->parted[old->operands[0]->id];
    Node node = *old, **operands = NEW_ARRAY(arena, Node *, old->operand_count);
    unsigned *operand_axes = NEW_ARRAY(arena, unsigned, old->operand_count);
    bool splits = split_node(unfolder, old, &node, operand_axes);
    for (int i = 0; i < (old->opcode == OP_SCAN ? 1 : old->operand_count); i++)
        operands[i] = with_split(unfolder, old->operands[i], splits ? operand_axes[i] : 0);
    return build_like(unfolder->builder, splits ? &node : old, operands);
}

void unfold_steps(Builder *builder, const Size *batch, const Size *time)
{
    if (size_is(batch, 1) || size_is(time, 1))
        return;
    Module *module = builder->module;
    Function *function = builder->function;
    NodeList old = function->nodes;
    function->nodes = (NodeList){0};
    Node **rebuilt = NEW_ARRAY(module->arena, Node *, old.count);
    Unfolder unfolder = {builder,
                         module->sizes,
                         batch,
                         time,
                         size_multiply(batch, time),
                         NEW_ARRAY(module->arena, Node *, old.count)};
    FOR_EACH (node, old) {
        builder->origin = node->origin;
        rebuilt[node->id] = rebuild(&unfolder, node);
        unfolder.parted[node->id] =
            build_reshape(builder, rebuilt[node->id], parted_shape(&unfolder, &node->shape));
    }
    FOR_EACH (node, old) {
        Node *scan = rebuilt[node->id];
        if (node->opcode == OP_SCAN)
            scan_set_next(
                scan, build_reshape(builder, unfolder.parted[node->operands[1]->id], scan->shape));
    }
    for (size_t i = 0; i < function->assignments.count; i++) {
        Node **value = &function->assignments.items[i].value;
        *value = with_split(&unfolder, *value, 0);
    }
    function_drop_dead_nodes(function);
}
