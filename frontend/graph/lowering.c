// The pieces that the layers' `lower` functions share: axes, masks and statistics.
#include "frontend/graph/lowering.h"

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

Node *lower_parameter(Lowering *at)
{
    return load_named(at, at->layer->parameter->name);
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
    for (int d = AXIS_TIME; d < agreed.rank; d++)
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
    Node *steps =
        lower_positions(at, ELEMENT_I32, AXIS_TIME + 1, AXIS_TIME, type->shape.extents[AXIS_TIME]);
    return build_binary(at->builder, OP_LESS, steps, lower_lengths(at, type->mask));
}

void lower_index_check(Lowering *at, Node *indices, int64_t count, const char *meaning)
{
    Builder *builder = at->builder;
    Node *below = build_with_constant(builder, OP_LESS, indices, 0);
    Node *above = build_not(builder, build_with_constant(builder, OP_LESS, indices, (double)count));
    build_fault(
        builder, build_binary(builder, OP_MAXIMUM, below, above),
        arena_format(builder->module->arena, "has a %s outside 0 to %d", meaning, (int)count - 1));
}

// ---- Statistics ----

Node *lower_statistic(const Lowering *at, Node *load)
{
    Node *update = table_get_pointer(&at->updates, load->variable);
    return update ? update : load;
}

void lower_update(Lowering *at, const Node *load, Node *value)
{
    table_put_pointer(&at->updates, load->variable, value);
}
