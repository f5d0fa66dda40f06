#include "ir/tensor/builder.h"

#include "ir/text/text.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

static Node *append(Builder *builder, Node model, Node *const *operands)
{
    Arena *arena = builder->module->arena;
    model.origin = builder->origin;
    if (primitives[model.opcode].arity != VARIADIC)
        model.operand_count = primitives[model.opcode].arity;
    Node *node = function_append(builder->module, builder->function, &model, operands);
    const char *problem = node_problem(arena, node);
    if (problem)
        internal_error("%s in %s: %s", primitives[node->opcode].spelling,
                       node->origin.layer ? node->origin.layer : "the model", problem);
    return node;
}

Node *build_load(Builder *builder, Variable *variable)
{
    Node model = {OP_LOAD, variable->element, variable->shape, .variable = variable};
    return append(builder, model, NULL);
}

void build_assign(Builder *builder, Variable *variable, Node *value)
{
    assert(value->element == variable->element && shape_equal(&value->shape, &variable->shape));
    LIST_PUSH(builder->module->arena, builder->function->assignments,
              (Assignment){.variable = variable, .value = value});
}

Node *build_number(Builder *builder, Element element, Number number)
{
    return append(builder, (Node){OP_CONSTANT, element, .number = number}, NULL);
}

Node *build_constant(Builder *builder, Element element, double value)
{
    return build_number(builder, element, number_from(element, value));
}

Node *build_index(Builder *builder, Element element, Shape shape, const Size *index)
{
    return append(builder, (Node){OP_INDEX, element, shape, .index = index}, NULL);
}

Shape broadcast_shape(Node *const *operands, int count)
{
    Shape shape = {0};
    for (int i = 0; i < count; i++) {
        const Shape *other = &operands[i]->shape;
        for (int d = 0; d < other->rank; d++)
            if (d >= shape.rank || size_is(shape.extents[d], 1))
                shape.extents[d] = other->extents[d];
        if (other->rank > shape.rank)
            shape.rank = other->rank;
    }
    return shape;
}

static Node *build_pointwise(Builder *builder, Opcode opcode, Node *const *operands, int count)
{
    assert(opcode_is_pointwise(opcode) && primitives[opcode].arity == count);
    Typing typing = primitives[opcode].typing;
    Element element = typing == TYPING_COMPARISON  ? ELEMENT_BOOL
                      : typing == TYPING_FROM_BITS ? ELEMENT_F32
                      : typing == TYPING_TO_BITS   ? ELEMENT_I32
                                                   : operands[count - 1]->element;
    return append(builder, (Node){opcode, element, .shape = broadcast_shape(operands, count)},
                  operands);
}

Node *build_unary(Builder *builder, Opcode opcode, Node *operand)
{
    return build_pointwise(builder, opcode, &operand, 1);
}

Node *build_binary(Builder *builder, Opcode opcode, Node *left, Node *right)
{
    return build_pointwise(builder, opcode, (Node *[]){left, right}, 2);
}

Node *build_select(Builder *builder, Node *condition, Node *if_true, Node *if_false)
{
    return build_pointwise(builder, OP_SELECT, (Node *[]){condition, if_true, if_false}, 3);
}

Node *build_cast(Builder *builder, Node *operand, Element element)
{
    if (operand->element == element)
        return operand;
    return append(builder, (Node){OP_CAST, element, .shape = operand->shape}, &operand);
}

// One spelling for each map, so that equal maps have equal bytes.
static IndexMap tidy(IndexMap map)
{
    IndexMap tidied = {.rank = map.rank};
    for (int d = 0; d < map.rank; d++) {
        tidied.index[d] = map.index[d];
        tidied.divisor[d] = map.divisor[d] > 1 ? map.divisor[d] : 0;
    }
    return tidied;
}

Node *build_view(Builder *builder, Node *operand, Shape shape, IndexMap map, double fill)
{
    Node model = {OP_VIEW, operand->element, shape, .maps = {tidy(map)},
                  .number = number_from(operand->element, fill)};
    return append(builder, model, &operand);
}

Node *build_reshape(Builder *builder, Node *operand, Shape shape)
{
    if (shape_equal(&operand->shape, &shape))
        return operand;
    return append(builder, (Node){OP_RESHAPE, operand->element, .shape = shape}, &operand);
}

Node *build_copy(Builder *builder, Node *operand, Layout layout)
{
    Node model = {OP_COPY, operand->element, operand->shape, .layout = layout};
    return append(builder, model, &operand);
}

Node *build_concat(Builder *builder, Node *const *operands, int count, int axis)
{
    Node model = {OP_CONCAT, operands[0]->element, operands[0]->shape, count, .axis = axis};
    for (int i = 1; i < count; i++)
        model.shape.extents[axis] =
            size_add(model.shape.extents[axis], operands[i]->shape.extents[axis]);
    return append(builder, model, operands);
}

Node *build_reduce(Builder *builder, Combiner combiner, Node *operand, unsigned axes)
{
    Node model = {OP_REDUCE, operand->element, operand->shape, .combiner = combiner, .axes = axes};
    for (int d = 0; d < model.shape.rank; d++)
        if (axes >> d & 1)
            model.shape.extents[d] = size_constant(builder->module->sizes, 1);
    return append(builder, model, &operand);
}

Node *build_contract(Builder *builder, Node *left, IndexMap left_map, Node *right,
                     IndexMap right_map, Shape shape, Shape summed)
{
    Node model = {OP_CONTRACT, left->element, shape, .maps = {tidy(left_map), tidy(right_map)},
                  .summed = summed};
    return append(builder, model, (Node *[]){left, right});
}

static Node *build_indexed(Builder *builder, Opcode opcode, Node *data, IndexMap table_map,
                           int axis, Node *indices, IndexMap indices_map, Shape shape)
{
    Node model = {opcode, data->element, shape, .maps = {tidy(table_map), tidy(indices_map)},
                  .axis = axis};
    return append(builder, model, (Node *[]){data, indices});
}

Node *build_gather(Builder *builder, Node *table, IndexMap table_map, int axis, Node *indices,
                   IndexMap indices_map, Shape shape)
{
    return build_indexed(builder, OP_GATHER, table, table_map, axis, indices, indices_map, shape);
}

Node *build_scatter_add(Builder *builder, Node *updates, IndexMap table_map, int axis,
                        Node *indices, IndexMap indices_map, Shape table_shape)
{
    return build_indexed(builder, OP_SCATTER_ADD, updates, table_map, axis, indices, indices_map,
                         table_shape);
}

Node *build_overwrite(Builder *builder, Node *ring, Node *steps, Node *start, int axis)
{
    Node model = {OP_OVERWRITE, ring->element, ring->shape, .axis = axis};
    return append(builder, model, (Node *[]){ring, steps, start});
}

Node *build_scan(Builder *builder, Node *initial, Shape shape, int axis, bool reverse)
{
    Node model = {OP_SCAN, initial->element, shape, .axis = axis, .reverse = reverse};
    return append(builder, model, (Node *[]){initial, NULL});
}

void scan_set_next(Node *scan, Node *next)
{
    assert(next->element == scan->element && shape_equal(&next->shape, &scan->shape));
    scan->operands[1] = next;
}

Node *build_like(Builder *builder, const Node *model, Node *const *operands)
{
    Node node = *model;
    if (opcode_is_pointwise(node.opcode))
        node.shape = broadcast_shape(operands, node.operand_count);
    if (node.shape.rank != model->shape.rank)
        node.layout = (Layout){0};
    return append(builder, node, operands);
}
