// Reading through an index map. An axis whose index is a stride and an offset becomes Pad and
// Slice. The others, such as windows and diagonals, are flattened together and gathered.
#include "codegen/onnx/exporter.h"

Axes axes_in(unsigned bits)
{
    Axes axes = {0};
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (bits >> axis & 1)
            axes.items[axes.count++] = axis;
    return axes;
}

Axes axes_joined(Axes first, Axes second)
{
    for (int i = 0; i < second.count; i++)
        first.items[first.count++] = second.items[i];
    return first;
}

Shape shape_along(const Shape *domain, Axes axes)
{
    Shape shape = {0};
    for (int i = 0; i < axes.count; i++)
        shape_append(&shape, domain->extents[axes.items[i]]);
    return shape;
}

const Size *count_along(const Exporter *exporter, const Shape *domain, Axes axes)
{
    Shape shape = shape_along(domain, axes);
    return shape_count(exporter->module->sizes, &shape);
}

unsigned axes_of_index(const Size *index)
{
    SymbolList symbols = {0};
    size_collect_symbols(index, &symbols);
    unsigned bits = 0;
    FOR_EACH (symbol, symbols)
        if (symbol->position >= 0)
            bits |= 1U << symbol->position;
    return bits;
}

unsigned axes_of_placed(const Placed *placed)
{
    unsigned bits = 0;
    for (int d = 0; d < placed->shape.rank; d++)
        if (placed->axes[d] != NO_AXIS)
            bits |= 1U << placed->axes[d];
    return bits;
}

Placed place(const char *value, const Shape *domain, Axes axes)
{
    Placed placed = {value, shape_along(domain, axes), {0}};
    for (int d = 0; d < axes.count; d++)
        placed.axes[d] = axes.items[d];
    return placed;
}

// ---- Moving axes ----

const char *write_transpose(Exporter *exporter, const char *value, const int64_t *order, int rank)
{
    for (int d = 0; d < rank; d++)
        if (order[d] != d) {
            const char *result = APPLY(exporter, "Transpose", value);
            set_integers(exporter, "perm", order, rank);
            return result;
        }
    return value;
}

static int find_placed(const Placed *placed, int axis)
{
    for (int d = 0; d < placed->shape.rank; d++)
        if (placed->axes[d] == axis && !size_is(placed->shape.extents[d], 1))
            return d;
    return -1;
}

const char *arrange(Exporter *exporter, Placed placed, const Shape *domain, Axes order,
                    const Shape *shape)
{
    Shape moved = placed.shape, present = {0}, whole = shape_along(domain, order);
    int64_t sources[MAX_RANK];
    for (int d = 0; d < moved.rank; d++)
        sources[d] = d;
    // Axes of extent 1 stay where they are, since a reshape moves them for nothing.
    for (int i = 0, d = 0; i < order.count; i++) {
        int source = find_placed(&placed, order.items[i]);
        shape_append(&present,
                     source < 0 ? size_constant(exporter->module->sizes, 1) : whole.extents[i]);
        if (source < 0)
            continue;
        while (size_is(placed.shape.extents[d], 1))
            d++;
        sources[d] = source;
        moved.extents[d++] = placed.shape.extents[source];
    }
    const char *value = write_transpose(exporter, placed.name, sources, moved.rank);
    if (shape_equal(&present, &whole))
        return write_reshape(exporter, value, &moved, shape);
    value = write_expand(exporter, write_reshape(exporter, value, &moved, &present), &whole);
    return write_reshape(exporter, value, &whole, shape);
}

const char *arrange_as(Exporter *exporter, Placed placed, const Shape *shape)
{
    return arrange(exporter, placed, shape, axes_in((1U << shape->rank) - 1), shape);
}

// ---- Strides and offsets ----

static const char *write_strided(Exporter *exporter, const char *value, int axis, const Size *start,
                                 const Size *end, int64_t stride)
{
    const char *starts = write_size(exporter, start), *ends = write_size(exporter, end);
    const char *axes = write_integer(exporter, axis), *steps = write_integer(exporter, stride);
    return APPLY(exporter, "Slice", value, starts, ends, axes, steps);
}

const char *write_slice(Exporter *exporter, const char *value, int axis, const Size *start,
                        const Size *end)
{
    return write_strided(exporter, value, axis, start, end, 1);
}

const char *write_reversed(Exporter *exporter, const char *value, int axis)
{
    const char *back = write_integer(exporter, -1), *end = write_integer(exporter, INT64_MIN);
    const char *axes = write_integer(exporter, axis);
    return APPLY(exporter, "Slice", value, back, end, axes, back);
}

// Keeps `count` elements along axis d, `stride` apart from `first` on.
static void take_range(Exporter *exporter, Placed *placed, int d, const Size *first, int64_t stride,
                       const Size *count, const char *fill)
{
    const Size *length = placed->shape.extents[d], *zero = size_constant(length->pool, 0);
    if (stride < 0) {
        placed->name = write_reversed(exporter, placed->name, d);
        first = size_subtract(size_plus(length, -1), first);
        stride = -stride;
    }
    const Size *end = size_plus(size_add(first, size_times(size_plus(count, -1), stride)), 1);
    const Size *before = size_maximum(size_times(first, -1), zero);
    const Size *after = size_maximum(size_subtract(end, length), zero);
    if (before != zero || after != zero) {
        const Size *pads[2 * MAX_RANK];
        int rank = placed->shape.rank;
        for (int i = 0; i < 2 * rank; i++)
            pads[i] = i == d ? before : i == rank + d ? after : zero;
        const char *amounts = write_sizes(exporter, pads, 2 * rank);
        placed->name = APPLY(exporter, "Pad", placed->name, amounts, fill);
    }
    if (stride > 1 || count != size_add(length, size_add(before, after)) ||
        size_add(first, before) != zero)
        placed->name = write_strided(exporter, placed->name, d, size_add(first, before),
                                     size_maximum(size_add(end, before), zero), stride);
    placed->shape.extents[d] = count;
}

// Whether axis d follows one axis of the domain that no other does, or none.
static bool try_range(Exporter *exporter, Placed *placed, const IndexMap *map, int d,
                      const Shape *domain, const char *fill)
{
    const Size *index = map->index[d], *one = size_constant(index->pool, 1);
    unsigned bits = axes_of_index(index);
    Axes axes = axes_in(bits);
    if (map->divisor[d] > 1 || axes.count > 1)
        return false;
    if (!axes.count) {
        take_range(exporter, placed, d, index, 1, one, fill);
        placed->axes[d] = NO_AXIS;
        return true;
    }
    for (int other = 0; other < map->rank; other++)
        if (other != d && axes_of_index(map->index[other]) & bits)
            return false;
    const Size *axis = size_axis(index->pool, axes.items[0]);
    const Size *stride = size_coefficient(index, size_as_symbol(axis));
    if (!stride || !size_is_constant(stride))
        return false;
    take_range(exporter, placed, d, size_subtract(index, size_multiply(stride, axis)),
               stride->constant, domain->extents[axes.items[0]], fill);
    placed->axes[d] = axes.items[0];
    return true;
}

// ---- Any other index ----

static const char *write_both(Exporter *exporter, const char *first, const char *second)
{
    return first ? APPLY(exporter, "And", first, second) : second;
}

// For each point of `points`, the offset in the flattened axes. Absent elements get the offset
// just past the end. `renumbered` takes the map's axes to those of `points`.
static const char *write_offsets(Exporter *exporter, const IndexMap *map, const Shape *operand,
                                 Axes flattened, const Size *const *renumbered, const Shape *points)
{
    const char *zero = write_integer(exporter, 0), *offset = NULL, *present = NULL;
    for (int i = 0; i < flattened.count; i++) {
        int d = flattened.items[i];
        const char *index = write_index(exporter, size_apply(map->index[d], renumbered), points);
        const char *length = write_size(exporter, operand->extents[d]);
        present = write_both(exporter, present, APPLY(exporter, "LessOrEqual", zero, index));
        if (map->divisor[d] > 1) {
            const char *divisor = write_integer(exporter, map->divisor[d]);
            const char *remainder = APPLY(exporter, "Mod", index, divisor);
            present = write_both(exporter, present, APPLY(exporter, "Equal", remainder, zero));
            index = APPLY(exporter, "Div", index, divisor);
        }
        present = write_both(exporter, present, APPLY(exporter, "Less", index, length));
        if (offset)
            offset = APPLY(exporter, "Mul", offset, length);
        offset = offset ? APPLY(exporter, "Add", offset, index) : index;
    }
    const char *past = write_size(exporter, count_along(exporter, operand, flattened));
    offset = APPLY(exporter, "Where", present, offset, past);
    return points->rank ? write_expand(exporter, offset, points)
                        : APPLY(exporter, "Squeeze", offset, zero);
}

static Placed gather_axes(Exporter *exporter, Placed placed, const IndexMap *map, unsigned tangled,
                          const Shape *domain, const char *fill)
{
    SizePool *pool = exporter->module->sizes;
    unsigned followed = 0, ranged = 0;
    for (int d = 0; d < map->rank; d++)
        if (tangled >> d & 1)
            followed |= axes_of_index(map->index[d]);
        else if (placed.axes[d] != NO_AXIS)
            ranged |= 1U << d;
    Axes kept = axes_in(ranged), flattened = axes_in(tangled), added = axes_in(followed);

    Placed table = {.shape = shape_along(&placed.shape, kept)};
    const Size *count = count_along(exporter, &placed.shape, flattened);
    shape_append(&table.shape, count);
    table.name =
        arrange(exporter, place(placed.name, &placed.shape, axes_in((1U << map->rank) - 1)),
                &placed.shape, axes_joined(kept, flattened), &table.shape);
    take_range(exporter, &table, kept.count, size_constant(pool, 0), 1, size_plus(count, 1), fill);

    const Size *renumbered[MAX_RANK] = {0};
    for (int i = 0; i < added.count; i++)
        renumbered[added.items[i]] = size_axis(pool, i);
    Shape points = shape_along(domain, added);
    const char *offsets =
        write_offsets(exporter, map, &placed.shape, flattened, renumbered, &points);
    const char *gathered = APPLY(exporter, "Gather", table.name, offsets);
    set_integer(exporter, "axis", kept.count);
    for (int i = 0; i < kept.count; i++)
        kept.items[i] = placed.axes[kept.items[i]];
    return place(gathered, domain, axes_joined(kept, added));
}

Placed read_through(Exporter *exporter, const Node *operand, const IndexMap *map,
                    const Shape *domain, Number fill)
{
    Placed placed = {value_of(exporter, operand), operand->shape, {0}};
    const char *filler = write_number(exporter, operand->element, fill);
    unsigned tangled = 0;
    for (int d = 0; d < map->rank; d++)
        if (!try_range(exporter, &placed, map, d, domain, filler))
            tangled |= 1U << d;
    return tangled ? gather_axes(exporter, placed, map, tangled, domain, filler) : placed;
}
