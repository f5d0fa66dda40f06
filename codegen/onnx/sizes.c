// Sizes and indices as arithmetic on i64 tensors, which starts from the inputs' shapes.
#include "codegen/onnx/exporter.h"

static const char *write_run_time_size(Exporter *exporter, const Symbol *symbol)
{
    FOR_EACH (input, exporter->module->variables)
        for (int d = 0; input->role == ROLE_INPUT && d < input->shape.rank; d++)
            if (input->shape.extents[d] == symbol->value) {
                const char *extent = APPLY(exporter, "Shape", input->name);
                set_integer(exporter, "start", d);
                set_integer(exporter, "end", d + 1);
                return extent;
            }
    return refuse_node(exporter, arena_format(exporter->arena, "the size '%s' is no input's length",
                                              symbol->name));
}

// 0, 1, 2, … along one axis of the domain.
static const char *write_positions(Exporter *exporter, int axis, const Shape *domain)
{
    const Size *extent = domain->extents[axis];
    Shape list = SHAPE(size_constant(extent->pool, 1)), along = SHAPE(extent);
    const char *end =
        size_is_constant(extent)
            ? write_number(exporter, ELEMENT_I64, (Number){.integer = extent->constant})
            : write_reshape(exporter, write_size(exporter, extent), &list, &(Shape){0});
    const char *zero = write_scalar(exporter, ELEMENT_I64, 0);
    const char *one = write_scalar(exporter, ELEMENT_I64, 1);
    const char *positions = APPLY(exporter, "Range", zero, end, one);
    for (int d = axis + 1; d < domain->rank; d++)
        shape_append(&along, list.extents[0]);
    return write_reshape(exporter, positions, &SHAPE(extent), &along);
}

static const char *write_atom(Exporter *exporter, const Atom *atom, const Shape *domain)
{
    if (atom->kind == ATOM_SYMBOL)
        return atom->symbol->position >= 0
                   ? write_positions(exporter, atom->symbol->position, domain)
                   : write_size(exporter, atom->symbol->value);
    const char *left = write_index(exporter, atom->left, domain);
    const char *right = write_index(exporter, atom->right, domain);
    if (atom->kind != ATOM_QUOTIENT)
        return APPLY(exporter, atom->kind == ATOM_MINIMUM ? "Min" : "Max", left, right);
    // Div rounds toward zero, and sizes round down.
    if (!size_is_nonnegative(atom->left)) {
        const char *remainder = APPLY(exporter, "Mod", left, right);
        left = APPLY(exporter, "Sub", left, remainder);
    }
    return APPLY(exporter, "Div", left, right);
}

static const char *write_polynomial(Exporter *exporter, const Size *size, const Shape *domain)
{
    const char *sum =
        size->constant || !size->term_count ? write_integer(exporter, size->constant) : NULL;
    for (const Term *term = size->terms; term < size->terms + size->term_count; term++) {
        const char *product =
            term->coefficient == 1 ? NULL : write_integer(exporter, term->coefficient);
        for (int64_t i = 0; i < term->factor_count; i++) {
            const char *factor = write_atom(exporter, term->factors[i], domain);
            product = product ? APPLY(exporter, "Mul", product, factor) : factor;
        }
        sum = sum ? APPLY(exporter, "Add", sum, product) : product;
    }
    return sum;
}

// Each size is worked out once, in the main graph, where a Scan's body can see it too.
const char *write_size(Exporter *exporter, const Size *size)
{
    const char *name = table_get_pointer(&exporter->sizes, size);
    if (name)
        return name;
    OnnxGraph *graph = exporter->graph;
    exporter->graph = &exporter->main;
    const Symbol *symbol = size_as_symbol(size);
    name = symbol ? write_run_time_size(exporter, symbol)
                  : write_polynomial(exporter, size, &(Shape){0});
    exporter->graph = graph;
    table_put_pointer(&exporter->sizes, size, name);
    return name;
}

const char *write_index(Exporter *exporter, const Size *index, const Shape *domain)
{
    return axes_of_index(index) ? write_polynomial(exporter, index, domain)
                                : write_size(exporter, index);
}

const char *write_sizes(Exporter *exporter, const Size *const *sizes, int count)
{
    int64_t values[2 * MAX_RANK] = {0};
    int known = 0;
    for (; known < count && size_is_constant(sizes[known]); known++)
        values[known] = sizes[known]->constant;
    if (known == count)
        return write_integers(exporter, values, count);
    if (count == 1)
        return write_size(exporter, sizes[0]);
    const char *parts[2 * MAX_RANK];
    for (int i = 0; i < count; i++)
        parts[i] = write_size(exporter, sizes[i]);
    const char *list = add_operation(exporter, "Concat", parts, (size_t)count, 1)->output[0];
    set_integer(exporter, "axis", 0);
    return list;
}

// If `longer` is `shorter` with more axes of extent 1, the list of those; otherwise NULL.
static const char *try_added_axes(Exporter *exporter, const Shape *shorter, const Shape *longer)
{
    int64_t added[MAX_RANK];
    int count = 0, matched = 0;
    for (int d = 0; d < longer->rank; d++)
        if (matched < shorter->rank && shorter->extents[matched] == longer->extents[d])
            matched++;
        else if (size_is(longer->extents[d], 1))
            added[count++] = d;
        else
            return NULL;
    return matched == shorter->rank ? write_integers(exporter, added, count) : NULL;
}

const char *write_reshape(Exporter *exporter, const char *value, const Shape *from, const Shape *to)
{
    if (shape_equal(from, to))
        return value;
    const char *added = try_added_axes(exporter, from, to);
    if (added)
        return APPLY(exporter, "Unsqueeze", value, added);
    const char *removed = try_added_axes(exporter, to, from);
    if (removed)
        return APPLY(exporter, "Squeeze", value, removed);
    const char *extents = write_sizes(exporter, to->extents, to->rank);
    const char *result = APPLY(exporter, "Reshape", value, extents);
    set_integer(exporter, "allowzero", 1);
    return result;
}

const char *write_expand(Exporter *exporter, const char *value, const Shape *to)
{
    const char *extents = write_sizes(exporter, to->extents, to->rank);
    return APPLY(exporter, "Expand", value, extents);
}
