// The rule by which each primitive takes a new first axis. Nodes that depend on nothing mapped stay
// as they are, so work on shared data is done once.
#include "passes/train/copy.h"

#include "ir/tensor/attention.h"

Copier copier_create(Builder *builder, const Size *extent)
{
    return (Copier){builder, extent, .bindings.arena = builder->module->arena};
}

void copier_bind(Copier *copier, const char *name, Node *value)
{
    table_put_string(&copier->bindings, name, value);
}

Shape shape_with_first_axis(const Size *extent, const Shape *shape)
{
    Shape longer = SHAPE(extent);
    for (int d = 0; d < shape->rank; d++)
        shape_append(&longer, shape->extents[d]);
    return longer;
}

static const Size *next_axis(const Symbol *symbol, void *pool)
{
    return symbol->position < 0 ? NULL : size_axis(pool, symbol->position + 1);
}

// The map in a node that has the new axis, into an operand that may have it too.
static IndexMap shift_map(SizePool *pool, const IndexMap *map, bool mapped)
{
    IndexMap shifted = {.rank = map->rank + mapped, .index = {mapped ? size_axis(pool, 0) : NULL}};
    for (int d = 0; d < map->rank; d++) {
        shifted.index[d + mapped] = size_map(map->index[d], next_axis, pool);
        shifted.divisor[d + mapped] = map->divisor[d];
    }
    return shifted;
}

Layout layout_with_first_axis(Layout layout, int rank)
{
    for (int position = rank; layout.permuted && position >= 0; position--)
        layout.order[position] = position ? layout.order[position - 1] + 1 : 0;
    return layout;
}

static Node *spread(Copier *copier, Copy copy)
{
    if (copy.mapped || !copier->extent)
        return copy.node;
    SizePool *pool = copier->builder->module->sizes;
    IndexMap identity = index_map_identity(pool, copy.node->shape.rank);
    return build_view(copier->builder, copy.node,
                      shape_with_first_axis(copier->extent, &copy.node->shape),
                      shift_map(pool, &identity, false), 0);
}

Node *copy_of(Copier *copier, const Node *original)
{
    return spread(copier, copier->copies[original->id]);
}

// The operand in a shape that broadcasts to a mapped node of this rank.
static Node *align(Copier *copier, Copy copy, int rank)
{
    const Size *one = size_constant(copier->builder->module->sizes, 1);
    Shape shape = copy.node->shape;
    if (!copy.mapped && shape.rank)
        shape = shape_with_first_axis(one, &shape);
    while (copy.mapped && shape.rank < rank)
        shape_append(&shape, one);
    return build_reshape(copier->builder, copy.node, shape);
}

// Adapts `node`, a copy of `original` that already has the new shape, and its operand `which`.
static Node *map_operand(Copier *copier, const Node *original, Node *node, int which)
{
    SizePool *pool = copier->builder->module->sizes;
    Copy operand = copier->copies[original->operands[which]->id];
    switch (node->opcode) {
        POINTWISE_CASES
        return align(copier, operand, node->shape.rank);
    case OP_SCAN:
        node->axis++;
        return align(copier, operand, node->shape.rank);
    case OP_ATTEND:
        return attend_operand_is_matrix(node->yield, which)
                   ? spread(copier, operand)
                   : align(copier, operand, node->shape.rank);
    case OP_OVERWRITE:
        node->axis = original->axis + 1;
        return which < 2 ? spread(copier, operand) : align(copier, operand, node->shape.rank);
    case OP_CONCAT:
        node->axis = original->axis + 1;
        break;
    case OP_REDUCE:
        node->axes <<= 1;
        break;
    case OP_SCATTER_ADD:
        node->axis = original->axis + 1;
        node->maps[which] = shift_map(pool, &original->maps[which], which == 0 || operand.mapped);
        return which == 0 ? spread(copier, operand) : operand.node;
    case OP_GATHER:
        node->axis += which == 0 && operand.mapped;
        __attribute__((fallthrough));
    case OP_VIEW:
    case OP_CONTRACT:
        node->maps[which] = shift_map(pool, &original->maps[which], operand.mapped);
        return operand.node;
    case OP_RESHAPE:
    case OP_COPY:
    case OP_LOAD:
    case OP_CONSTANT:
    case OP_INDEX:
        break;
    }
    return spread(copier, operand);
}

static Node *copy_node(Copier *copier, const Node *original, bool mapped)
{
    Node node = *original;
    if (mapped) {
        node.shape = shape_with_first_axis(copier->extent, &original->shape);
        node.layout = layout_with_first_axis(node.layout, original->shape.rank);
    }
    Node **operands = NEW_ARRAY(copier->builder->module->arena, Node *, node.operand_count);
    for (int i = 0; i < (node.opcode == OP_SCAN ? 1 : node.operand_count); i++)
        operands[i] = mapped ? map_operand(copier, original, &node, i)
                             : copier->copies[original->operands[i]->id].node;
    return build_like(copier->builder, &node, operands);
}

static Copy copy_load(Copier *copier, const Node *load)
{
    const char *name = load->variable->name;
    Node *value = table_get_string(&copier->bindings, name);
    if (!value)
        value = build_load(copier->builder, module_find_variable(copier->builder->module, name));
    return (Copy){value, value->shape.rank > load->shape.rank};
}

static void find_mapped_nodes(Copy *copies, NodeList nodes)
{
    for (bool changed = true; changed;) { // more than twice only for scans
        changed = false;
        FOR_EACH (node, nodes)
            for (int i = 0; i < node->operand_count && !copies[node->id].mapped; i++)
                changed |= copies[node->id].mapped = copies[node->operands[i]->id].mapped;
    }
}

void copy_function(Copier *copier, const Function *source)
{
    Builder *builder = copier->builder;
    Origin origin = builder->origin;
    Copy *copies = copier->copies = NEW_ARRAY(builder->module->arena, Copy, source->nodes.count);
    FOR_EACH (node, source->nodes)
        if (node->opcode == OP_LOAD)
            copies[node->id] = copy_load(copier, node);
    find_mapped_nodes(copies, source->nodes);
    FOR_EACH (node, source->nodes) {
        builder->origin = node->origin;
        if (node->opcode != OP_LOAD)
            copies[node->id].node = copy_node(copier, node, copies[node->id].mapped);
    }
    FOR_EACH (node, source->nodes) {
        if (node->opcode != OP_SCAN)
            continue;
        builder->origin = node->origin;
        Copy scan = copies[node->id], next = copies[node->operands[1]->id];
        scan_set_next(scan.node, scan.mapped ? spread(copier, next) : next.node);
    }
    builder->origin = origin;
}
