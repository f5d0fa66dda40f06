// Operators that keep some elements, and so find how many: NonZero, Compress and Unique.
#include "frontend/onnx/formulas.h"
#include "frontend/onnx/found.h"

// ---- The places of the true elements ----

Node *build_true_counts(Builder *builder, Node *mask)
{
    return build_reduce(builder, COMBINE_SUM, build_cast(builder, mask, ELEMENT_I32),
                        1U << (mask->shape.rank - 1));
}

// The sum of what comes before each element along the axis.
static Node *sums_before(Builder *builder, Node *x, int axis)
{
    Node *zero = build_constant(builder, x->element, 0);
    if (size_is(x->shape.extents[axis], 1))
        return build_broadcast(builder, zero, x->shape);
    Node *before = build_scan(builder, zero, x->shape, axis, false);
    scan_set_next(before, build_add(builder, before, x));
    return before;
}

// The same for the true elements along the last axis. A long one goes in blocks, which count side
// by side, and comes back padded to whole blocks.
static Node *count_before(Importer *importer, Node *mask)
{
    enum { BLOCK = 64 };
    Builder *builder = importer->builder;
    int last = mask->shape.rank - 1;
    Node *ones = build_cast(builder, mask, ELEMENT_I32);
    if (size_upper_bound(mask->shape.extents[last]) <= BLOCK)
        return sums_before(builder, ones, last);
    Shape blocked = mask->shape, padded = mask->shape;
    blocked.extents[last] = size_over_up(mask->shape.extents[last], BLOCK);
    shape_append(&blocked, fixed_size(importer, BLOCK));
    padded.extents[last] = size_times(blocked.extents[last], BLOCK);
    IndexMap map = index_map_identity(importer->module->sizes, last + 1);
    map.index[last] = size_add(size_times(map.index[last], BLOCK), axis_size(importer, last + 1));
    ones = build_view(builder, ones, blocked, map, 0);
    Node *totals = build_reduce(builder, COMBINE_SUM, ones, 1U << (last + 1));
    return build_reshape(builder,
                         build_add(builder, sums_before(builder, totals, last),
                                   sums_before(builder, ones, last + 1)),
                         padded);
}

// Each rank is found by bisection, as the last place with no more true elements before it than
// that.
Node *build_true_places(const OnnxCall *call, Node *mask, const Size *count)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    int last = mask->shape.rank - 1;
    const Size *length = mask->shape.extents[last];
    Shape shape = mask->shape;
    shape.extents[last] = count;
    if (size_is(count, 0) || size_is(length, 0))
        return build_filled(importer, ELEMENT_I32, shape, 0);
    int steps = 2;
    while (steps < 31 && INT64_C(1) << steps <= size_upper_bound(length))
        steps++;
    int32_t *strides = NEW_ARRAY(importer->arena, int32_t, (size_t)steps);
    for (int i = 0; i < steps; i++)
        strides[i] = 1 << (steps - 1 - i);
    Node *stride = constant_tensor(importer, builder->origin.layer, ELEMENT_I32,
                                   SHAPE(fixed_size(importer, steps)), strides);

    // The steps go in front of the ranks.
    Node *before = insert_axes(importer, count_before(importer, mask), 1U << last);
    shape.extents[last] = fixed_size(importer, steps);
    shape_append(&shape, count);
    check_shape(importer, &shape);
    Node *place = build_scan(builder, build_constant(builder, ELEMENT_I32, 0), shape, last, false);
    Node *further = build_add(builder, place, build_align(builder, stride, shape.rank, last));
    IndexMap table_map = index_map_identity(importer->module->sizes, shape.rank), map = table_map;
    table_map.index[last] = table_map.index[last + 1] = fixed_size(importer, 0);
    Node *next = FORMULA(call, "_bisect", place, further,
                         build_gather(builder, before, table_map, last + 1, further, map, shape),
                         build_positions(importer, ELEMENT_I32, shape, last + 1),
                         build_size(builder, ELEMENT_I32, length));
    scan_set_next(place, next);
    return remove_axes(
        importer,
        build_slice(builder, next, last, fixed_size(importer, steps - 1), fixed_size(importer, 1)),
        1U << last);
}

static Node *flatten(Importer *importer, Node *x)
{
    return reshape_to(importer, x, SHAPE(shape_count(importer->module->sizes, &x->shape)));
}

// PyTorch writes a NonZero for each use of a mask. They share one length, and one list of places.
Node *find_true_places(const OnnxCall *call, Node *x)
{
    Importer *importer = call->importer;
    FOR_EACH (selection, importer->selections)
        if (selection.mask == x && (!selection.guard || selection.guard == importer->guard))
            return selection.places;
    Node *mask = flatten(importer, build_cast(call->builder, x, ELEMENT_BOOL));
    const Size *length = mask->shape.extents[0];
    const Size *count =
        size_is(length, 0)
            ? length
            : find_length(call, remove_axes(importer, build_true_counts(call->builder, mask), 1),
                          length);
    Node *places = build_true_places(call, mask, count);
    LIST_PUSH(importer->arena, importer->selections, (Selection){x, importer->guard, places});
    return places;
}

// ---- NonZero and Compress ----

static Node *import_non_zero(OnnxCall *call)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *x = operand(call, 0), *rest = find_true_places(call, x), *rows[MAX_RANK];
    call->narrow = NULL;
    int rank = x->shape.rank;
    if (rank == 0)
        return build_filled(importer, ELEMENT_I64,
                            SHAPE(fixed_size(importer, 0), rest->shape.extents[0]), 0);
    rest = raise_rank(importer, rest, 2);
    for (int d = rank - 1; d > 0; d--) {
        Node *extent = build_size(builder, ELEMENT_I32, x->shape.extents[d]);
        Node *outer = build_divide(builder, rest, extent);
        rows[d] = build_subtract(builder, rest, build_multiply(builder, outer, extent));
        rest = outer;
    }
    rows[0] = rest;
    return build_cast(builder, rank > 1 ? build_concat(builder, rows, rank, 0) : rest, ELEMENT_I64);
}

// Without an axis, the elements are taken in row-major order.
static Node *along_its_axis(const OnnxCall *call, int *axis)
{
    Node *x = operand(call, 0);
    bool has_axis = ATTRIBUTE(call, "axis", INT);
    *axis = has_axis ? axis_attribute(call, 0, x->shape.rank) : 0;
    return has_axis ? x : flatten(call->importer, x);
}

static Node *take_places(Importer *importer, Node *x, int axis, Node *places)
{
    Shape shape = x->shape;
    shape.extents[axis] = places->shape.extents[0];
    return size_is(shape.extents[axis], 0) ? build_filled(importer, x->element, shape, 0)
                                           : build_take(importer, x, axis, places);
}

// The condition may be shorter than the axis, or longer.
static Node *import_compress(OnnxCall *call)
{
    int axis;
    Node *x = along_its_axis(call, &axis), *condition = operand_of_rank(call, 1, 1, 1);
    if (condition->element != ELEMENT_BOOL)
        refuse(call->importer, "the condition of Compress must hold bools");
    const Size *length = size_minimum(condition->shape.extents[0], x->shape.extents[axis]);
    if (length != condition->shape.extents[0])
        condition = build_slice(call->builder, condition, 0, fixed_size(call->importer, 0), length);
    return take_places(call->importer, x, axis, find_true_places(call, condition));
}

// ---- Unique ----

static Node *order_of(const OnnxCall *call, Node *numbers)
{
    return build_order(call, insert_axes(call->importer, numbers, 2));
}

// Whether each of the sorted rows differs from the one before it.
static Node *begins_group(Importer *importer, Node *sorted)
{
    Builder *builder = importer->builder;
    Node *before =
        build_slice(builder, sorted, 0, fixed_size(importer, -1), sorted->shape.extents[0]);
    Node *same =
        build_reduce(builder, COMBINE_MINIMUM, build_binary(builder, OP_EQUAL, sorted, before), 2);
    Node *is_first = build_with_constant(builder, OP_EQUAL,
                                         build_positions(importer, ELEMENT_I32, same->shape, 0), 0);
    return flatten(importer, build_binary(builder, OP_MAXIMUM, is_first, build_not(builder, same)));
}

// The group of each of the sorted rows.
static Node *number_groups(Importer *importer, Node *begins)
{
    Builder *builder = importer->builder;
    Node *before = build_slice(builder, count_before(importer, begins), 0, fixed_size(importer, 0),
                               begins->shape.extents[0]);
    return build_subtract(builder, before,
                          build_cast(builder, build_not(builder, begins), ELEMENT_I32));
}

static Node *measure_groups(Importer *importer, Node *starts, const Size *length)
{
    Builder *builder = importer->builder;
    Node *rest = build_subtract(builder, build_size(builder, ELEMENT_I32, length), starts);
    return build_subtract(
        builder, rest,
        build_slice(builder, rest, 0, fixed_size(importer, 1), starts->shape.extents[0]));
}

// Sorting brings equal rows together, with the first of them in front. The order of an order is
// its inverse. What no output needs is dropped later.
static Node *import_unique(OnnxCall *call)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    int axis;
    Node *x = along_its_axis(call, &axis), *rows = move_axis(importer, x, axis, 0);
    if (element_is_float(x->element))
        check_at_run_time(importer, build_total(builder, COMBINE_MAXIMUM, build_is_nan(builder, x)),
                          "has a NaN, which Unique cannot put in order");
    const Size *length = rows->shape.extents[0];
    if (size_is(shape_count(importer->module->sizes, &x->shape), 0))
        refuse(importer, "Unique needs at least one element");
    rows = reshape_to(importer,
                      x->element == ELEMENT_BOOL ? build_cast(builder, rows, ELEMENT_I32) : rows,
                      SHAPE(length, extent_product(importer, &rows->shape, 1, rows->shape.rank)));
    Node *order = build_order(call, rows);
    Node *begins = begins_group(importer, build_take(importer, rows, 0, order));
    Node *starts = find_true_places(call, begins);
    Node *places = build_take(importer, order, 0, starts);
    Node *groups = build_take(importer, number_groups(importer, begins), 0, order_of(call, order));
    Node *counts = measure_groups(importer, starts, length);
    if (!integer_attribute(call, "sorted", 1)) {
        Node *by_place = order_of(call, places);
        places = build_take(importer, places, 0, by_place);
        groups = build_take(importer, order_of(call, by_place), 0, groups);
        counts = build_take(importer, counts, 0, by_place);
    }
    Node *integers[] = {places, groups, counts};
    for (int i = 0; i < (int)COUNT_OF(integers); i++)
        if (wants_result(call, i + 1))
            call->results[i + 1].node = build_cast(builder, integers[i], ELEMENT_I64);
    return take_places(importer, x, axis, places);
}

const Operator selection_operators[] = {
    {"NonZero", import_non_zero, TAKES_ANY, 1, 1, "", 0},
    {"Compress", import_compress, TAKES_ANY, 2, 2, "axis", 0},
    {"Unique", import_unique, TAKES_ANY, 1, 1, "axis sorted", 0},
    {0},
};
