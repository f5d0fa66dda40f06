// Gathers and scatters. The table's indexed axis is put first, as one more axis of the domain.
#include "codegen/onnx/exporter.h"
#include "ir/tensor/views.h"

static const char too_many_axes[] = "it indexes a tensor of too many axes";

// Whether they are an input's, which the model declares to be in range.
static bool are_in_range(const Node *indices, const Size *length)
{
    int order[MAX_RANK];
    while (indices->opcode == OP_RESHAPE ||
           (indices->opcode == OP_VIEW && view_is_permutation(indices, order)))
        indices = indices->operands[0];
    const Variable *input = indices->opcode == OP_LOAD ? indices->variable : NULL;
    return input && input->low && input->end && size_is_nonnegative(input->low) &&
           size_is_nonnegative(size_subtract(length, input->end));
}

// The IR clamps its indices. Where the library would report a bad input instead, they are left as
// they are, so that a runtime can report it too.
static Placed read_indices(Exporter *exporter, const Node *node, const Shape *domain)
{
    const Node *indices = node->operands[1];
    const Size *length = domain->extents[domain->rank - 1];
    Placed placed = read_through(exporter, indices, &node->maps[1], domain, (Number){0});
    if (are_in_range(indices, length))
        return placed;
    const char *wide = write_cast(exporter, placed.name, indices->element, ELEMENT_I64);
    const char *last = write_reshape(exporter, write_size(exporter, size_plus(length, -1)),
                                     &SHAPE(size_constant(length->pool, 1)), &(Shape){0});
    const char *first = write_scalar(exporter, ELEMENT_I64, 0);
    placed.name = APPLY(exporter, "Clip", wide, first, last);
    return placed;
}

// [the axes of `first` as one, the others…]
static Shape stacked_shape(const Exporter *exporter, const Shape *domain, Axes first, Axes others)
{
    Shape shape = SHAPE(count_along(exporter, domain, first));
    for (int i = 0; i < others.count; i++)
        shape_append(&shape, domain->extents[others.items[i]]);
    return shape;
}

static const char *stack(Exporter *exporter, Placed placed, const Shape *domain, Axes first,
                         Axes others)
{
    Shape shape = stacked_shape(exporter, domain, first, others);
    return arrange(exporter, placed, domain, axes_joined(first, others), &shape);
}

const char *write_gather(Exporter *exporter, const Node *gather)
{
    Shape domain = gather->shape;
    if (domain.rank == MAX_RANK)
        return refuse_node(exporter, too_many_axes);
    unsigned indexed = 1U << domain.rank;
    IndexMap map = gather->maps[0];
    map.index[gather->axis] = size_axis(exporter->module->sizes, domain.rank);
    shape_append(&domain, gather->operands[0]->shape.extents[gather->axis]);
    Placed table = read_through(exporter, gather->operands[0], &map, &domain, (Number){0});
    Placed indices = read_indices(exporter, gather, &domain);
    unsigned in_table = axes_of_placed(&table) & ~indexed, in_indices = axes_of_placed(&indices);
    Axes row = axes_in(in_table), picks = axes_in(in_indices & ~in_table);

    const char *rows = stack(exporter, table, &domain, axes_in(indexed), row);
    Placed result = place(NULL, &domain, axes_joined(picks, row));
    if (in_table & in_indices) {
        Shape shape = stacked_shape(exporter, &domain, picks, row);
        const char *which = stack(exporter, indices, &domain, picks, row);
        const char *picked = APPLY(exporter, "GatherElements", rows, which);
        result.name = write_reshape(exporter, picked, &shape, &result.shape);
    } else {
        Shape shape = shape_along(&domain, picks);
        const char *which = arrange(exporter, indices, &domain, picks, &shape);
        result.name = APPLY(exporter, "Gather", rows, which);
    }
    return arrange_as(exporter, result, &gather->shape);
}

const char *write_scatter(Exporter *exporter, const Node *scatter)
{
    const Node *updates = scatter->operands[0];
    Shape domain = updates->shape;
    if (domain.rank == MAX_RANK)
        return refuse_node(exporter, too_many_axes);
    unsigned all = (1U << domain.rank) - 1, in_table = 0;
    Axes row = {0}, table_axes = axes_in(1U << scatter->axis);
    for (int d = 0; d < scatter->shape.rank; d++) {
        int axis = index_map_plain_axis(&scatter->maps[0], d);
        if (d == scatter->axis || size_is(scatter->shape.extents[d], 1))
            continue;
        if (axis < 0 || in_table >> axis & 1 || domain.extents[axis] != scatter->shape.extents[d])
            return refuse_node(exporter, "it scatters into only a part of a tensor");
        in_table |= 1U << axis;
        row.items[row.count++] = axis;
        table_axes.items[table_axes.count++] = d;
    }
    shape_append(&domain, scatter->shape.extents[scatter->axis]);
    Axes picks = axes_in(all & ~in_table);
    const char *which =
        stack(exporter, read_indices(exporter, scatter, &domain), &domain, picks, row);
    const char *terms = stack(exporter, place(value_of(exporter, updates), &domain, axes_in(all)),
                              &domain, picks, row);
    Placed table = place(NULL, &scatter->shape, table_axes);
    const char *zeros =
        write_expand(exporter, write_scalar(exporter, scatter->element, 0), &table.shape);
    table.name = APPLY(exporter, "ScatterElements", zeros, which, terms);
    set_text(exporter, "reduction", "add");
    return arrange_as(exporter, table, &scatter->shape);
}
