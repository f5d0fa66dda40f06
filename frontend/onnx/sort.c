// A stable sort, as a recurrence whose steps are the layers of a bitonic network. Each merge begins
// by comparing mirrored places, so every comparison puts the lesser element first. Elements past
// the end would then never move, and the length need not be a power of two.
#include "frontend/onnx/formulas.h"
#include "frontend/onnx/found.h"
#include "ir/tensor/layers.h"

enum { MOST_MERGES = 31 };

static int layers_of_merges(int merges)
{
    return merges * (merges + 1) / 2;
}

// Layers beyond those that a length needs do no harm, so a symbolic one goes up in a few stairs.
const Size *count_sorting_steps(const Importer *importer, const Size *length)
{
    static const int stairs[] = {6, 10, 14, 18, 22, MOST_MERGES};
    const Size *most = size_at_most(length);
    int64_t longest = most ? size_upper_bound(most) : INT64_MAX;
    int needed = 2;
    while (needed < MOST_MERGES && INT64_C(1) << needed < longest)
        needed++;
    if (size_is_constant(length) || needed <= stairs[0])
        return fixed_size(importer, layers_of_merges(needed));
    const Size *steps = fixed_size(importer, layers_of_merges(stairs[0]));
    for (const int *stair = stairs; *stair < needed; stair++) {
        const Size *passes =
            size_minimum(size_over(length, (INT64_C(1) << *stair) + 1), fixed_size(importer, 1));
        int next = stair[1] < needed ? stair[1] : needed;
        steps =
            size_add(steps, size_times(passes, layers_of_merges(next) - layers_of_merges(*stair)));
    }
    return steps;
}

// At each step, the bits in which a place differs from the one that it is compared with.
static Node *differing_bits(Importer *importer, const Size *steps)
{
    int count = layers_of_merges(MOST_MERGES);
    int32_t *bits = NEW_ARRAY(importer->arena, int32_t, (size_t)count), *next = bits;
    for (int merge = 1; merge <= MOST_MERGES; merge++) {
        *next++ = (int32_t)((INT64_C(1) << merge) - 1);
        for (int bit = merge - 2; bit >= 0; bit--)
            *next++ = 1 << bit;
    }
    Node *all = constant_tensor(importer, importer->builder->origin.layer, ELEMENT_I32,
                                SHAPE(fixed_size(importer, count)), bits);
    return build_slice(importer->builder, all, 0, fixed_size(importer, 0), steps);
}

Node *gather_along(Builder *builder, Node *table, int axis, Node *places)
{
    SizePool *pool = builder->module->sizes;
    IndexMap table_map = index_map_identity(pool, table->shape.rank), places_map = table_map;
    Shape shape = places->shape;
    for (int d = 0; d < shape.rank; d++) {
        if (d == axis || size_is(table->shape.extents[d], 1))
            table_map.index[d] = size_constant(pool, 0);
        else
            shape.extents[d] = table->shape.extents[d];
        if (size_is(places->shape.extents[d], 1))
            places_map.index[d] = size_constant(pool, 0);
    }
    return build_gather(builder, table, table_map, axis, places, places_map, shape);
}

static Node *first_column(Importer *importer, Node *holds)
{
    int last = holds->shape.rank - 1;
    Node *columns = build_positions(importer, ELEMENT_I32, holds->shape, last);
    return build_reduce(importer->builder, COMBINE_MINIMUM,
                        build_where_present(importer->builder, holds, columns, INT32_MAX),
                        1U << last);
}

// Whether the row at `left` goes before that at `right`. The first column that differs decides.
static Node *goes_before(const OnnxCall *call, Node *rows, Node *left, Node *right)
{
    Builder *builder = call->builder;
    int last = rows->shape.rank - 1;
    Node *x = gather_along(builder, rows, last - 1, left),
         *y = gather_along(builder, rows, last - 1, right);
    if (!size_is(rows->shape.extents[last], 1)) {
        Node *lower = first_column(call->importer, build_binary(builder, OP_LESS, x, y));
        y = first_column(call->importer, build_binary(builder, OP_LESS, y, x));
        x = lower;
    }
    return FORMULA(call, "_comes_after", x, right, y, left);
}

Node *build_order(const OnnxCall *call, Node *rows)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    int step_axis = rows->shape.rank - 2, row_axis = step_axis + 1;
    rows = insert_axes(importer, rows, 1U << step_axis);
    Shape shape = rows->shape;
    const Size *length = shape.extents[row_axis], *steps = count_sorting_steps(importer, length);
    shape.extents[step_axis] = steps;
    shape.extents[row_axis + 1] = fixed_size(importer, 1);
    check_shape(importer, &shape);

    Node *place = build_positions(importer, ELEMENT_I32, shape, row_axis);
    Node *bits = build_align(builder, differing_bits(importer, steps), shape.rank, step_axis);
    Node *partner =
        FORMULA(call, "_bitwise_xor", place, bits, build_binary(builder, OP_AND, place, bits));
    Node *own = build_scan(builder, place, shape, step_axis, false);
    Node *other = gather_along(builder, own, row_axis, partner);
    Node *next = FORMULA(call, "_after_exchange", own, other, goes_before(call, rows, other, own),
                         place, partner, build_size(builder, ELEMENT_I32, length));
    scan_set_next(own, next);
    Node *last =
        build_slice(builder, next, step_axis, size_plus(steps, -1), fixed_size(importer, 1));
    return remove_axes(importer, last, 1U << step_axis | 2U << row_axis);
}
