// Matrix products.
#include "frontend/onnx/operator.h"

// A factor, and which of its axes is summed over.
typedef struct {
    Node *node;
    int summed, kept; // `kept` is the row or column axis, or -1 in a vector
    IndexMap map;
} Factor;

Node *build_product(Importer *importer, Node *left, IndexMap left_map, Node *right,
                    IndexMap right_map, Shape shape, Shape summed)
{
    check_shape(importer, &shape);
    if (size_is(extent_product(importer, &summed, 0, summed.rank), 0))
        return build_filled(importer, left->element, shape, 0);
    if (facts_of(importer, right).from_inputs && !facts_of(importer, left).from_inputs)
        return build_contract(importer->builder, right, right_map, left, left_map, shape, summed);
    return build_contract(importer->builder, left, left_map, right, right_map, shape, summed);
}

static int batch_rank(const Factor *factor)
{
    return factor->node->shape.rank > 2 ? factor->node->shape.rank - 2 : 0;
}

// The axes before the last two broadcast, as in NumPy's matmul.
static Shape map_batch_axes(Importer *importer, Factor *factors)
{
    Shape shape = {0};
    while (shape.rank < batch_rank(&factors[0]) || shape.rank < batch_rank(&factors[1]))
        shape_append(&shape, fixed_size(importer, 1));
    for (Factor *factor = factors; factor < factors + 2; factor++) {
        factor->map.rank = factor->node->shape.rank;
        for (int d = 0; d < batch_rank(factor); d++) {
            int axis = shape.rank - batch_rank(factor) + d;
            const Size *extent = factor->node->shape.extents[d];
            shape.extents[axis] = broadcast_extent(importer, shape.extents[axis], extent);
            factor->map.index[d] =
                size_is(extent, 1) ? fixed_size(importer, 0) : axis_size(importer, axis);
        }
    }
    for (Factor *factor = factors; factor < factors + 2; factor++)
        for (int d = 0; d < batch_rank(factor); d++) {
            const Size *extent = shape.extents[shape.rank - batch_rank(factor) + d];
            factor->node = stretch_axis(importer, factor->node, d, extent);
            shared_extent(importer, extent, factor->node->shape.extents[d]);
        }
    return shape;
}

static Node *multiply(Importer *importer, Factor left, Factor right)
{
    Factor factors[] = {left, right};
    const Size *depth =
        require_equal(importer, left.node->shape.extents[left.summed],
                      right.node->shape.extents[right.summed], "the first factor's inner length");
    Shape shape = map_batch_axes(importer, factors);
    for (Factor *factor = factors; factor < factors + 2; factor++) {
        if (factor->kept < 0)
            continue;
        factor->map.index[factor->kept] = axis_size(importer, shape.rank);
        shape_append(&shape, factor->node->shape.extents[factor->kept]);
    }
    for (Factor *factor = factors; factor < factors + 2; factor++)
        factor->map.index[factor->summed] = axis_size(importer, shape.rank);
    return build_product(importer, factors[0].node, factors[0].map, factors[1].node, factors[1].map,
                         shape, SHAPE(depth));
}

static Factor factor_of(Node *node, bool sums_last)
{
    int last = node->shape.rank - 1;
    if (last == 0)
        return (Factor){node, .summed = 0, .kept = -1};
    return (Factor){node, .summed = last - !sums_last, .kept = last - sums_last};
}

static Node *import_matmul(OnnxCall *call)
{
    Node *left = operand_of_rank(call, 0, 1, MAX_RANK);
    operand_like(call, 1, left);
    return multiply(call->importer, factor_of(left, true),
                    factor_of(operand_of_rank(call, 1, 1, MAX_RANK), false));
}

static Node *apply_factor(const OnnxCall *call, Node *x, const char *name)
{
    double factor = real_attribute(call, name, 1);
    if (factor != 1 && !element_is_float(x->element))
        refuse(call->importer, "Gemm on integers is not supported with '%s'", name);
    return factor == 1 ? x : build_with_constant(call->builder, OP_MULTIPLY, x, factor);
}

// Exporters merge the batch and the steps for Gemm's sake, which a stream could not follow.
static Node *unmerged_rows(const OnnxCall *call, Node *rows)
{
    const Shape *bias = has_operand(call, 2) ? &operand(call, 2)->shape : &(Shape){0};
    if (rows->opcode != OP_RESHAPE || rows->shape.rank != 2 ||
        integer_attribute(call, "transA", 0) || size_degree(rows->shape.extents[0]) < 2 ||
        bias->rank > 1)
        return rows;
    for (Shape shape = rows->operands[0]->shape; --shape.rank > 1;)
        if (extent_product(call->importer, &shape, 0, shape.rank) == rows->shape.extents[0]) {
            shape_append(&shape, rows->shape.extents[1]);
            return reshape_to(call->importer, rows, shape);
        }
    return rows;
}

static Node *import_gemm(OnnxCall *call)
{
    Importer *importer = call->importer;
    bool any_rank = call->opset >= 29;
    Node *given = operand_of_rank(call, 0, any_rank ? 1 : 2, any_rank ? MAX_RANK : 2);
    Node *left = unmerged_rows(call, given), *right = operand_of_rank(call, 1, 2, 2);
    operand_like(call, 1, left);
    Node *y = multiply(importer, factor_of(left, !integer_attribute(call, "transA", 0)),
                       factor_of(right, integer_attribute(call, "transB", 0)));
    y = apply_factor(call, y, "alpha");
    if (has_operand(call, 2) && real_attribute(call, "beta", 1) != 0) {
        Node *bias = broadcast_toward(importer, operand_like(call, 2, left), y->shape, "the bias");
        y = build_add(call->builder, y, apply_factor(call, bias, "beta"));
    }
    if (left == given)
        return y;
    return reshape_to(importer, y,
                      SHAPE(given->shape.extents[0], y->shape.extents[y->shape.rank - 1]));
}

const Operator product_operators[] = {
    {"MatMul", import_matmul, TAKES_NUMBERS, 2, 2, "", 0},
    {"Gemm", import_gemm, TAKES_NUMBERS, 2, 3, "alpha beta transA transB broadcast", 0},
    {0},
};
