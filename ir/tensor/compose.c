// Common compositions of the primitives.
#include "ir/tensor/builder.h"

#include <math.h>
#include <string.h>

Node *build_add(Builder *builder, Node *left, Node *right)
{
    return build_binary(builder, OP_ADD, left, right);
}

Node *build_subtract(Builder *builder, Node *left, Node *right)
{
    return build_binary(builder, OP_SUBTRACT, left, right);
}

Node *build_multiply(Builder *builder, Node *left, Node *right)
{
    return build_binary(builder, OP_MULTIPLY, left, right);
}

Node *build_divide(Builder *builder, Node *left, Node *right)
{
    return build_binary(builder, OP_DIVIDE, left, right);
}

Node *build_with_constant(Builder *builder, Opcode opcode, Node *left, double right)
{
    return build_binary(builder, opcode, left, build_constant(builder, left->element, right));
}

Node *build_not(Builder *builder, Node *condition)
{
    return build_with_constant(builder, OP_EQUAL, condition, 0);
}

Node *build_size(Builder *builder, Element element, const Size *size)
{
    if (size_is_constant(size))
        return build_constant(builder, element, (double)size->constant);
    return build_index(builder, element, (Shape){0}, size);
}

Node *build_permute(Builder *builder, Node *operand, const int *order)
{
    Shape shape = {0};
    IndexMap map = {.rank = operand->shape.rank};
    for (int d = 0; d < map.rank; d++) {
        shape_append(&shape, operand->shape.extents[order[d]]);
        map.index[order[d]] = size_axis(builder->module->sizes, d);
    }
    return build_view(builder, operand, shape, map, 0);
}

Node *build_slice(Builder *builder, Node *operand, int axis, const Size *start, const Size *extent)
{
    Shape shape = operand->shape;
    IndexMap map = index_map_identity(builder->module->sizes, shape.rank);
    shape.extents[axis] = extent;
    map.index[axis] = size_add(map.index[axis], start);
    return build_view(builder, operand, shape, map, 0);
}

Node *build_broadcast(Builder *builder, Node *operand, Shape shape)
{
    if (shape_equal(&operand->shape, &shape))
        return operand;
    IndexMap map = index_map_identity(builder->module->sizes, operand->shape.rank);
    for (int d = 0; d < map.rank; d++)
        if (size_is(operand->shape.extents[d], 1))
            map.index[d] = size_constant(builder->module->sizes, 0);
    return build_view(builder, operand, shape, map, 0);
}

Node *build_align(Builder *builder, Node *vector, int rank, int axis)
{
    Shape shape = {0};
    for (int d = 0; d < rank; d++)
        shape_append(&shape, d == axis ? vector->shape.extents[0]
                                       : size_constant(builder->module->sizes, 1));
    return build_reshape(builder, vector, shape);
}

Node *build_sum_to(Builder *builder, Node *operand, Shape shape)
{
    unsigned axes = 0;
    for (int d = 0; d < operand->shape.rank; d++)
        if (!size_is(operand->shape.extents[d], 1) && (!shape.rank || size_is(shape.extents[d], 1)))
            axes |= 1U << d;
    return build_reshape(builder,
                         axes ? build_reduce(builder, COMBINE_SUM, operand, axes) : operand, shape);
}

Node *build_mean(Builder *builder, Node *operand, unsigned axes)
{
    const Size *count = size_constant(builder->module->sizes, 1);
    for (int d = 0; d < operand->shape.rank; d++)
        if (axes >> d & 1)
            count = size_multiply(count, operand->shape.extents[d]);
    Node *sum = build_reduce(builder, COMBINE_SUM, operand, axes);
    return build_divide(builder, sum, build_size(builder, operand->element, count));
}

Node *build_total(Builder *builder, Combiner combiner, Node *operand)
{
    unsigned every_axis = (1U << operand->shape.rank) - 1;
    return build_reshape(builder, build_reduce(builder, combiner, operand, every_axis), (Shape){0});
}

// Softmax ignores a shift, so the shift that keeps exp finite needs no gradient.
static Node *shift_below_zero(Builder *builder, Node *operand, unsigned axes)
{
    Node *largest = with_purpose(build_reduce(builder, COMBINE_MAXIMUM, operand, axes), "largest");
    return with_purpose(
        build_subtract(builder, operand, build_unary(builder, OP_STOP_GRADIENT, largest)),
        "shifted");
}

Node *build_softmax(Builder *builder, Node *operand, unsigned axes)
{
    Node *powers = with_purpose(
        build_unary(builder, OP_EXP, shift_below_zero(builder, operand, axes)), "powers");
    return build_divide(builder, powers,
                        with_purpose(build_reduce(builder, COMBINE_SUM, powers, axes), "total"));
}

Node *build_log_softmax(Builder *builder, Node *operand, unsigned axes)
{
    Node *shifted = shift_below_zero(builder, operand, axes);
    Node *powers = with_purpose(build_unary(builder, OP_EXP, shifted), "powers");
    Node *total = with_purpose(build_reduce(builder, COMBINE_SUM, powers, axes), "total");
    return build_subtract(builder, shifted, build_unary(builder, OP_LOG, total));
}

// The variable that reports this fault: one for each message, shared by all the functions.
static Variable *fault_variable(Module *module, const char *message)
{
    for (int number = 0;; number++) {
        const char *name = arena_format(module->arena, "fault.%d", number);
        Variable *variable = module_find_variable(module, name);
        if (!variable) {
            variable = module_add_variable(module, name, ROLE_RESULT, ELEMENT_I32, (Shape){0});
            variable->fault = message;
            variable->initial.first = INT32_MAX;
            return variable;
        }
        if (variable->fault && strcmp(variable->fault, message) == 0)
            return variable;
    }
}

void build_fault(Builder *builder, Node *is_bad, const char *message)
{
    Module *module = builder->module;
    Node *sample = is_bad->shape.rank ? build_index(builder, ELEMENT_I32, is_bad->shape,
                                                    size_axis(module->sizes, 0))
                                      : build_constant(builder, ELEMENT_I32, 0);
    Node *none = build_constant(builder, ELEMENT_I32, INFINITY);
    Node *first = build_total(builder, COMBINE_MINIMUM,
                              build_select(builder, with_purpose(is_bad, "is_bad"), sample, none));
    with_purpose(first, "first_bad");

    Variable *variable = fault_variable(module, message);
    for (size_t i = 0; i < builder->function->assignments.count; i++) {
        Assignment *earlier = &builder->function->assignments.items[i];
        if (earlier->variable == variable) {
            earlier->value = build_binary(builder, OP_MINIMUM, earlier->value, first);
            return;
        }
    }
    build_assign(builder, variable,
                 build_binary(builder, OP_MINIMUM, build_load(builder, variable), first));
}

static bool training_looks_for(const Module *module, const Variable *fault)
{
    FOR_EACH (function, module->functions)
        if (function->kind == FUNCTION_GRADIENT && function_assigned(function, fault))
            return true;
    return false;
}

Node *build_unless_faulty(Builder *builder, Node *condition)
{
    FOR_EACH (variable, builder->module->variables) {
        if (!variable->fault || !training_looks_for(builder->module, variable))
            continue;
        Node *first = function_assigned(builder->function, variable);
        first = first ? first : build_load(builder, variable);
        condition = build_binary(builder, OP_MINIMUM, condition,
                                 build_with_constant(builder, OP_EQUAL, first, INT32_MAX));
    }
    return condition;
}

// The totals lie side by side, since in a chain each would wait for the one before, a launch
// apiece.
Node *build_grand_total(Builder *builder, Combiner combiner, NodeList tensors)
{
    Module *module = builder->module;
    if (!tensors.count)
        return build_constant(builder, module->real,
                              combiner_identity(combiner, module->real).real);
    Node **totals = NEW_ARRAY(module->arena, Node *, tensors.count);
    Shape one = SHAPE(size_constant(module->sizes, 1));
    FOR_EACH (tensor, tensors)
        totals[tensor_index] = build_reshape(builder, build_total(builder, combiner, tensor), one);
    return build_total(builder, combiner, build_concat(builder, totals, (int)tensors.count, 0));
}

Node *build_quotient(Builder *builder, Node *dividend, Node *positive)
{
    Node *truncated = build_divide(builder, dividend, positive);
    Node *rounded_up =
        build_binary(builder, OP_LESS, dividend, build_multiply(builder, truncated, positive));
    return build_subtract(builder, truncated, build_cast(builder, rounded_up, dividend->element));
}

Node *build_modulo(Builder *builder, Node *dividend, const Size *positive)
{
    Node *divisor = build_size(builder, dividend->element, positive);
    return build_subtract(
        builder, dividend,
        build_multiply(builder, build_quotient(builder, dividend, divisor), divisor));
}

Node *build_gather_along(Builder *builder, Node *table, int axis, Node *indices, Shape shape)
{
    SizePool *sizes = builder->module->sizes;
    IndexMap table_map = index_map_identity(sizes, table->shape.rank);
    IndexMap indices_map = index_map_identity(sizes, indices->shape.rank);
    table_map.index[axis] = size_constant(sizes, 0);
    for (int d = 0; d < indices_map.rank; d++)
        if (size_is(indices->shape.extents[d], 1))
            indices_map.index[d] = size_constant(sizes, 0);
    return build_gather(builder, table, table_map, axis, indices, indices_map, shape);
}
