#include "frontend/onnx/steps.h"

static size_t node_count(const Importer *importer)
{
    return importer->builder->function->nodes.count;
}

Steps open_steps(Importer *importer, const Size *count)
{
    return (Steps){importer, count, .begin = node_count(importer)};
}

// Its variable is not the module's, since all that reads it ends up dead.
Node *add_stand_in(const Steps *steps, const Node *model)
{
    Variable variable = {"stand-in", ROLE_INPUT, model->element, .shape = model->shape};
    return build_load(steps->importer->builder,
                      arena_copy(steps->importer->arena, &variable, sizeof variable));
}

Node *add_step_number(Steps *steps)
{
    steps->number = add_stand_in(steps, &(Node){.element = ELEMENT_I64});
    return steps->number;
}

void close_steps(Steps *steps)
{
    Importer *importer = steps->importer;
    steps->end = node_count(importer);
    steps->spread = NEW_ARRAY(importer->arena, Node *, steps->end - steps->begin);
    set_steps(steps, steps->number, build_positions(importer, ELEMENT_I64, SHAPE(steps->count), 0));
}

void set_steps(const Steps *steps, const Node *stand_in, Node *all)
{
    steps->spread[(size_t)stand_in->id - steps->begin] = all;
}

static Node *varying(const Steps *steps, const Node *node)
{
    return (size_t)node->id >= steps->begin ? steps->spread[(size_t)node->id - steps->begin] : NULL;
}

static Shape with_steps(const Steps *steps, const Shape *shape)
{
    check_rank(steps->importer, shape->rank + 1);
    Shape whole = SHAPE(steps->count);
    for (int d = 0; d < shape->rank; d++)
        shape_append(&whole, shape->extents[d]);
    check_shape(steps->importer, &whole);
    return whole;
}

Node *all_steps(const Steps *steps, Node *node)
{
    Node *all = varying(steps, node);
    return all ? all
               : build_broadcast(steps->importer->builder, insert_axes(steps->importer, node, 1),
                                 with_steps(steps, &node->shape));
}

static Node *pointwise_operand(const Steps *steps, Node *operand, int rank)
{
    Node *all = varying(steps, operand);
    if (operand->shape.rank)
        return all ? all : insert_axes(steps->importer, operand, 1);
    return all ? build_align(steps->importer->builder, all, rank + 1, 0) : operand;
}

static IndexMap spread_map(const Steps *steps, const Node *node, int which)
{
    const Size *shifted[2 * MAX_RANK];
    for (int d = 0; d < node->shape.rank + node->summed.rank; d++)
        shifted[d] = axis_size(steps->importer, d + 1);
    const IndexMap *map = &node->maps[which];
    IndexMap spread = {0};
    if (varying(steps, node->operands[which]))
        spread.index[spread.rank++] = axis_size(steps->importer, 0);
    for (int d = 0; d < map->rank; d++) {
        spread.divisor[spread.rank] = map->divisor[d];
        spread.index[spread.rank++] = size_apply(map->index[d], shifted);
    }
    return spread;
}

static Node *spread_node(const Steps *steps, const Node *node)
{
    Importer *importer = steps->importer;
    Node model = *node,
         **operands = NEW_ARRAY(importer->arena, Node *, (size_t)node->operand_count);
    model.shape = with_steps(steps, &node->shape);
    model.axes <<= 1;
    for (int i = 0; i < node->operand_count; i++) {
        Node *operand = node->operands[i], *all = varying(steps, operand);
        if (opcode_has_maps(node->opcode)) {
            model.maps[i] = spread_map(steps, node, i);
            operands[i] = all ? all : operand;
        } else {
            operands[i] = opcode_is_pointwise(node->opcode)
                              ? pointwise_operand(steps, operand, node->shape.rank)
                              : all_steps(steps, operand);
        }
    }
    model.axis += node->opcode == OP_CONCAT ||
                  (node->opcode == OP_GATHER && varying(steps, node->operands[0]));
    importer->builder->origin = node->origin;
    return build_like(importer->builder, &model, operands);
}

void spread_steps(const Steps *steps)
{
    Builder *builder = steps->importer->builder;
    Origin origin = builder->origin;
    for (size_t id = steps->begin; id < steps->end; id++) {
        const Node *node = builder->function->nodes.items[id];
        bool varies = false;
        for (int i = 0; i < node->operand_count; i++)
            varies |= varying(steps, node->operands[i]) != NULL;
        if (node->opcode == OP_SCAN ||
            (varies && (node->opcode == OP_ATTEND || node->opcode == OP_SCATTER_ADD)))
            refuse(steps->importer, "a recurrence cannot hold %s",
                   primitives[node->opcode].spelling);
        if (varies)
            set_steps(steps, node, spread_node(steps, node));
    }
    builder->origin = origin;
}
