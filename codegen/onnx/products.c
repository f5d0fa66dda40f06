// Contractions as Gemm and MatMul.
#include "codegen/onnx/exporter.h"

Shape domain_of_contract(const Node *contract)
{
    Shape domain = contract->shape;
    for (int d = 0; d < contract->summed.rank; d++)
        shape_append(&domain, contract->summed.extents[d]);
    return domain;
}

// Whether the operand is a whole matrix, with these axes of the domain.
static bool is_matrix(const Node *contract, int which, int row, int column)
{
    const IndexMap *map = &contract->maps[which];
    Shape domain = domain_of_contract(contract);
    return map->rank == 2 && index_map_plain_axis(map, 0) == row &&
           index_map_plain_axis(map, 1) == column &&
           shape_equal(&contract->operands[which]->shape,
                       &SHAPE(domain.extents[row], domain.extents[column]));
}

const char *try_gemm(Exporter *exporter, const Node *contract, const char *bias)
{
    enum { ROW, COLUMN, DEPTH };
    if (contract->shape.rank != 2 || contract->summed.rank != 1 ||
        !element_is_float(contract->element) || !is_matrix(contract, 0, ROW, DEPTH) ||
        !is_matrix(contract, 1, COLUMN, DEPTH))
        return NULL;
    const char *inputs[] = {value_of(exporter, contract->operands[0]),
                            value_of(exporter, contract->operands[1]), bias};
    const char *product = add_operation(exporter, "Gemm", inputs, bias ? 3 : 2, 1)->output[0];
    set_integer(exporter, "transB", 1);
    return product;
}

const char *write_matmul(Exporter *exporter, const Node *contract)
{
    Shape domain = domain_of_contract(contract);
    Number zero = number_from(contract->element, 0);
    Placed left = read_through(exporter, contract->operands[0], &contract->maps[0], &domain, zero);
    Placed right = read_through(exporter, contract->operands[1], &contract->maps[1], &domain, zero);
    unsigned result = (1U << contract->shape.rank) - 1;
    unsigned in_left = axes_of_placed(&left) & result, in_right = axes_of_placed(&right) & result;
    Axes batch = axes_in(in_left & in_right), rows = axes_in(in_left & ~in_right),
         columns = axes_in(in_right & ~in_left),
         depth = axes_in(((1U << domain.rank) - 1) & ~result);

    // Against a single matrix, the rows can keep their axes.
    Shape left_shape = shape_along(&domain, batch), right_shape = left_shape;
    if (batch.count || !rows.count)
        shape_append(&left_shape, count_along(exporter, &domain, rows));
    else
        left_shape = shape_along(&domain, rows);
    Shape product_shape = left_shape;
    shape_append(&left_shape, count_along(exporter, &domain, depth));
    shape_append(&right_shape, count_along(exporter, &domain, depth));
    shape_append(&right_shape, count_along(exporter, &domain, columns));
    shape_append(&product_shape, count_along(exporter, &domain, columns));

    Axes outer = axes_joined(batch, rows);
    const char *first = arrange(exporter, left, &domain, axes_joined(outer, depth), &left_shape);
    const char *second = arrange(exporter, right, &domain,
                                 axes_joined(axes_joined(batch, depth), columns), &right_shape);
    Placed product =
        place(APPLY(exporter, "MatMul", first, second), &domain, axes_joined(outer, columns));
    product.name = write_reshape(exporter, product.name, &product_shape, &product.shape);
    return arrange_as(exporter, product, &contract->shape);
}
