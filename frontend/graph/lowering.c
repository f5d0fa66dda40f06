// The pieces that the layers' `lower` functions share: axes, masks and statistics.
#include "frontend/graph/lowering.h"

#include <math.h>

Node *optional_operand(const Lowering *at, size_t position)
{
    return position < at->operands.count ? at->operands.items[position] : NULL;
}

const Size *axis_index(const Lowering *at, int axis)
{
    return size_axis(at->sizes, axis);
}

const Size *fixed_index(const Lowering *at, int64_t value)
{
    return size_constant(at->sizes, value);
}

Node *lower_positions(Lowering *at, Element element, int rank, int axis, const Size *extent)
{
    Shape shape = {0};
    for (int d = 0; d < rank; d++)
        shape_append(&shape, d == axis ? extent : fixed_index(at, 1));
    return build_index(at->builder, element, shape, axis_index(at, axis));
}

Node *lower_unchanged(Lowering *at)
{
    return at->operands.items[0];
}

static Node *load_named(Lowering *at, const char *name)
{
    return build_load(at->builder, module_find_variable(at->builder->module, name));
}

Node *lower_port(Lowering *at)
{
    const Port *port = at->layer->port;
    Node *load = load_named(at, port->name);
    return port->channels_last ? lower_channels_first(at, load) : load;
}

// A statistic is read as the earlier layers that share it have left it.
Node *lower_parameter(Lowering *at)
{
    Node *load = load_named(at, at->layer->parameter->name);
    Node *update = table_get_pointer(&at->updates, load->variable);
    return update ? build_unary(at->builder, OP_STOP_GRADIENT, update) : load;
}

// ---- Axes ----

Node *lower_channels_last(Lowering *at, Node *x)
{
    int order[MAX_RANK] = {AXIS_BATCH};
    for (int d = 1; d < x->shape.rank; d++)
        order[d] = d + 1 < x->shape.rank ? d + 1 : AXIS_FEATURES;
    return build_permute(at->builder, x, order);
}

Node *lower_channels_first(Lowering *at, Node *x)
{
    int order[MAX_RANK] = {AXIS_BATCH};
    for (int d = 1; d < x->shape.rank; d++)
        order[d] = d == AXIS_FEATURES ? x->shape.rank - 1 : d - 1;
    return build_permute(at->builder, x, order);
}

Node *lower_to_rank(Lowering *at, Node *x, int rank)
{
    if (x->shape.rank == rank)
        return x;
    Shape shape = {0};
    for (int d = 0; d < rank; d++)
        shape_append(&shape, d < x->shape.rank ? x->shape.extents[d] : fixed_index(at, 1));
    IndexMap map = index_map_identity(at->sizes, x->shape.rank);
    for (int d = rank; d < map.rank; d++)
        map.index[d] = fixed_index(at, 0);
    return build_view(at->builder, x, shape, map, 0);
}

Node *lower_merged(Lowering *at, size_t position, const Shape *shape)
{
    Node *x = at->operands.items[position];
    Shape agreed = x->shape;
    bool is_data = kind_is_data(at->layer->operands.items[position]->type.kind);
    for (int d = is_data ? AXIS_TIME : 0; d < agreed.rank; d++)
        if (!size_is(agreed.extents[d], 1))
            agreed.extents[d] = shape->extents[d];
    if (shape_equal(&agreed, &x->shape))
        return x;
    return build_view(at->builder, x, agreed, index_map_identity(at->sizes, agreed.rank), 0);
}

// ---- Masks and indices ----

Node *lower_lengths(Lowering *at, const Mask *mask)
{
    Node *lengths = table_get_pointer(&at->lengths, mask);
    if (lengths)
        return lengths;
    Builder *builder = at->builder;
    if (mask->parent) {
        lengths = lower_lengths(at, mask->parent);
        lengths = build_with_constant(builder, OP_ADD, lengths, (double)mask->offset);
        lengths = build_with_constant(builder, OP_DIVIDE, lengths, (double)mask->stride);
        lengths = build_with_constant(builder, OP_MULTIPLY, lengths, (double)mask->factor);
    } else {
        lengths = lower_to_rank(at, at->nodes[mask->lengths->id], AXIS_TIME + 1);
    }
    table_put_pointer(&at->lengths, mask, lengths);
    return lengths;
}

Node *lower_presence(Lowering *at, const Type *type)
{
    if (!type->mask)
        return NULL;
    int rank = type->shape.rank, axis = kind_time_axis(type->kind);
    Node *steps = lower_positions(at, ELEMENT_I32, rank, axis, type->shape.extents[axis]);
    return build_binary(at->builder, OP_LESS, steps,
                        lower_to_rank(at, lower_lengths(at, type->mask), rank));
}

Node *lower_own_presence(Lowering *at)
{
    const Fold *fold = at->layer->fold;
    if (at->layer->type.mask || !fold || !fold->mask)
        return lower_presence(at, &at->layer->type);
    Type steps = {
        KIND_TENSOR,
        SHAPE(graph_resolve(at->graph, fold->batch), graph_resolve(at->graph, fold->time)),
        .mask = fold->mask};
    const Size *rows = shape_count(at->sizes, &steps.shape);
    if (at->shape.extents[AXIS_BATCH] != rows)
        return NULL;
    Node *present = build_reshape(at->builder, lower_presence(at, &steps), SHAPE(rows));
    return lower_to_rank(at, present, at->shape.rank);
}

void lower_fault(Lowering *at, Node *is_bad, const char *message)
{
    Builder *builder = at->builder;
    const Size *batch = at->graph->batch->value;
    for (int d = 0; d < is_bad->shape.rank; d++) {
        const Size *rows = is_bad->shape.extents[d], *each = size_divide(rows, batch);
        if (size_multiply(each, batch) != rows)
            continue;
        unsigned others = ((1U << is_bad->shape.rank) - 1) & ~(1U << d);
        if (d > 0 || rows != batch)
            is_bad = build_reshape(builder, build_reduce(builder, COMBINE_MAXIMUM, is_bad, others),
                                   SHAPE(batch, each));
        build_fault(builder, is_bad, message);
        return;
    }
    build_fault(builder, build_total(builder, COMBINE_MAXIMUM, is_bad), message);
}

// NULL if the node was not made from integers.
static Node *integers_behind(Builder *builder, const Node *x, int depth)
{
    enum { LONGEST_CHAIN = 16 };
    if (x->opcode == OP_CONSTANT)
        return build_constant(
            builder, fabs(x->number.real) <= INT32_MAX ? ELEMENT_I32 : ELEMENT_I64, x->number.real);
    if (x->opcode == OP_INDEX)
        return build_index(builder, ELEMENT_I64, x->shape, x->index);
    if (x->opcode == OP_CAST && x->operands[0]->element == ELEMENT_BOOL)
        return build_cast(builder, x->operands[0], ELEMENT_I32);
    if (x->opcode == OP_CAST && !element_is_float(x->operands[0]->element))
        return x->operands[0];

    bool is_masking = x->opcode == OP_SELECT && x->operands[2]->opcode == OP_CONSTANT;
    bool moves = x->opcode == OP_VIEW || x->opcode == OP_RESHAPE || is_masking;
    Node *moved = moves && depth < LONGEST_CHAIN
                      ? integers_behind(builder, x->operands[is_masking], depth + 1)
                      : NULL;
    if (moved && is_masking)
        return build_where_present(builder, x->operands[0], moved, x->operands[2]->number.real);
    if (moved && x->opcode == OP_VIEW)
        return build_view(builder, moved, x->shape, x->maps[0], x->number.real);
    return moved ? build_reshape(builder, moved, x->shape) : NULL;
}

Node *lower_whole(Lowering *at, Node *x)
{
    if (!element_is_float(x->element))
        return x;
    Node *integers = integers_behind(at->builder, x, 0);
    return integers ? integers : build_cast(at->builder, x, ELEMENT_I64);
}

void lower_index_check(Lowering *at, Node *indices, const Size *count, const char *meaning)
{
    Builder *builder = at->builder;
    Node *below = build_with_constant(builder, OP_LESS, indices, 0);
    Node *above = build_not(
        builder, build_binary(builder, OP_LESS, indices, build_size(builder, ELEMENT_I32, count)));
    lower_fault(at, build_binary(builder, OP_MAXIMUM, below, above),
                arena_format(builder->module->arena, "has a %s outside 0 to %s", meaning,
                             size_text(size_plus(count, -1))));
}
