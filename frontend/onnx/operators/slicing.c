// Operators that cut a tensor or pad it.
#include "frontend/onnx/found.h"

#include <stdlib.h>

// Whether only the call knows the operand.
static bool is_moving(const OnnxCall *call, int position)
{
    return has_operand(call, position) && !facts_of(call->importer, operand(call, position)).cells;
}

// ---- Slice ----

static const Size *lesser(const Importer *importer, const Size *left, const Size *right)
{
    if (is_at_least(importer, size_subtract(left, right), 0))
        return right;
    return is_at_least(importer, size_subtract(right, left), 0) ? left : size_minimum(left, right);
}

static const Size *greater(const Importer *importer, const Size *left, const Size *right)
{
    const Size *least = lesser(importer, left, right);
    return least == left ? right : least == right ? left : size_maximum(left, right);
}

// A negative bound counts from the end. The result lies in [low, length + high].
static const Size *place_bound(Importer *importer, const Size *bound, const Size *length,
                               int64_t low, int64_t high)
{
    enum { FAR = 1000000000 }; // exporters write "to the end" as this or more
    const Size *first = fixed_size(importer, low), *last = size_plus(length, high);
    if (!size_is_constant(length) && size_is_constant(bound) && llabs(bound->constant) >= FAR) {
        require_length(importer,
                       size_subtract(fixed_size(importer, llabs(bound->constant)), length), 0,
                       "the distance from the end of an axis to a far bound");
        return bound->constant > 0 ? last : first;
    }
    if (is_at_least(importer, size_times(bound, -1), 1))
        return greater(importer, size_add(bound, length), first);
    checked_length(importer, bound, 0, "a bound of the slice that is worked out at run time");
    return lesser(importer, bound, last);
}

static Node *import_slice(OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *x = operand(call, 0);
    IntegerList given = moved_integers(call, "axes", 3, 10);
    IntegerList axes = listed_axes(call, given, x->shape.rank);
    if (call->opset >= 10 && (is_moving(call, 1) || is_moving(call, 2) || is_moving(call, 4)))
        return import_moving_slice(call, axes);
    IntegerList steps = moved_integers(call, "steps", 4, 10);
    SizeList starts = moved_sizes(call, "starts", 1, 10), ends = moved_sizes(call, "ends", 2, 10);
    if (ends.count != starts.count || (steps.count && steps.count != starts.count) ||
        (given.count ? axes.count != starts.count : axes.count < starts.count))
        refuse(importer, "the starts, ends, axes and steps of Slice differ in number");

    Shape shape = x->shape;
    IndexMap map = index_map_identity(importer->module->sizes, shape.rank);
    for (size_t i = 0; i < starts.count; i++) {
        int64_t axis = axes.items[i], step = steps.count ? steps.items[i] : 1;
        if (step == 0)
            refuse(importer, "a step of Slice is 0");
        const Size *length = x->shape.extents[axis];
        const Size *start = place_bound(importer, starts.items[i], length, 0, -(step < 0));
        const Size *end = place_bound(importer, ends.items[i], length, -(step < 0), -(step < 0));
        if (step > 0 && is_at_least(importer, starts.items[i], 0))
            start = starts.items[i]; // past the end or not, and simpler than clamped
        const Size *distance = step > 0 ? size_subtract(end, start) : size_subtract(start, end);
        shape.extents[axis] =
            size_is(length, 0) ? length : count_steps(importer, distance, llabs(step));
        map.index[axis] = size_add(
            start, size_times(map.index[axis], size_is(shape.extents[axis], 1) ? 1 : step));
    }
    return build_view(call->builder, x, shape, map, 0);
}

// ---- Split ----

// From opset 18, the last of equal parts may be shorter.
static SizeList equal_parts(const OnnxCall *call, const Size *length)
{
    int64_t count = (int64_t)call->node->n_output;
    const Size *each = size_over_up(length, count);
    SizeList parts = {0};
    if (integer_attribute(call, "num_outputs", count) != count)
        refuse(call->importer, "'num_outputs' is not the number of outputs");
    for (int64_t i = 1; i <= count; i++)
        LIST_PUSH(call->importer->arena, parts,
                  i == count && call->opset >= 18
                      ? size_subtract(length, size_times(each, count - 1))
                      : each);
    return parts;
}

static Node *import_split(OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *x = operand(call, 0), *first = NULL;
    int axis = axis_attribute(call, 0, x->shape.rank);
    SizeList parts = call->opset >= 13 && is_moving(call, 1) ? operand_lengths(call, 1)
                                                             : moved_sizes(call, "split", 1, 13);
    parts = parts.count ? parts : equal_parts(call, x->shape.extents[axis]);
    if (parts.count != call->node->n_output)
        refuse(importer, "Split has %zu lengths for %zu outputs", parts.count,
               call->node->n_output);
    const Size *start = fixed_size(importer, 0);
    FOR_EACH (length, parts) {
        length = checked_length(importer, length, 0, "the length of a part");
        Node *part = build_slice(call->builder, x, axis, start, length);
        set_result(call, (int)length_index, part);
        first = first ? first : part;
        start = size_add(start, length);
    }
    require_equal(importer, start, x->shape.extents[axis], "the sum of the parts");
    return first;
}

// ---- Pad ----

static Node *pad_with_value(const OnnxCall *call, Node *x, Shape shape, const Size *const *before)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    IndexMap map = index_map_identity(importer->module->sizes, shape.rank);
    for (int d = 0; d < shape.rank; d++)
        map.index[d] = size_subtract(map.index[d], before[d]);
    if (!has_operand(call, 2) ||
        size_is(shape_count(importer->module->sizes, &operand(call, 2)->shape), 0))
        return build_view(builder, x, shape, map, real_attribute(call, "value", 0));
    operand_like(call, 2, x);
    Node *fill = scalar_operand(call, 2);
    if (fill->opcode == OP_CONSTANT && element_is_float(fill->element))
        return build_view(builder, x, shape, map, fill->number.real);
    Node *inside =
        build_view(builder, build_filled(importer, ELEMENT_BOOL, x->shape, 1), shape, map, 0);
    return build_select(builder, inside, build_view(builder, x, shape, map, 0), fill);
}

// Which element each place of the padded axis repeats. A gather's own clamping gives the edges.
static Node *source_indices(Importer *importer, PadMode mode, const Size *length,
                            const Size *before, const Size *padded)
{
    Builder *builder = importer->builder;
    Node *place = build_index(builder, ELEMENT_I32, SHAPE(padded),
                              size_subtract(axis_size(importer, 0), before));
    if (mode == PAD_EDGE)
        return place;
    const Size *turn = size_maximum(size_plus(size_times(length, 2), -2), fixed_size(importer, 1));
    Node *period = build_size(builder, ELEMENT_I32, mode == PAD_WRAP ? length : turn);
    place = build_remainder(builder, place, period, true);
    return mode == PAD_WRAP
               ? place
               : build_binary(builder, OP_MINIMUM, place, build_subtract(builder, period, place));
}

// Negative padding cuts first.
static Node *pad_with_elements(Importer *importer, PadMode mode, Node *x, int axis,
                               const Size *before, const Size *padded)
{
    const Size *zero = fixed_size(importer, 0), *length = x->shape.extents[axis];
    const Size *after = size_subtract(size_subtract(padded, length), before);
    const Size *start = size_times(lesser(importer, before, zero), -1);
    const Size *kept = size_add(size_subtract(length, start), lesser(importer, after, zero));
    if (kept != length)
        x = build_slice(importer->builder, x, axis, start, greater(importer, kept, zero));
    if (kept == padded)
        return x;
    checked_length(importer, kept, 1, "the length to pad");
    return build_take(importer, x, axis,
                      source_indices(importer, mode, kept, size_add(before, start), padded));
}

static Node *import_pad(OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *x = operand(call, 0);
    IntegerList axes = listed_axes(call, moved_integers(call, "axes", 3, 18), x->shape.rank);
    PadMode mode = choice_attribute(call, "mode", "constant reflect edge wrap");
    if (call->opset >= 11 && is_moving(call, 1))
        return import_moving_pad(call, axes, mode);
    SizeList pads = moved_sizes(call, "pads", 1, 11);
    if (pads.count != 2 * axes.count)
        refuse(importer, "Pad needs %zu amounts, but has %zu", 2 * axes.count, pads.count);
    Shape shape = x->shape;
    const Size **before = NEW_ARRAY(importer->arena, const Size *, (size_t)shape.rank);
    for (int d = 0; d < shape.rank; d++)
        before[d] = fixed_size(importer, 0);
    FOR_EACH (axis, axes) {
        const Size **extent = &shape.extents[axis];
        before[axis] = pads.items[axis_index];
        *extent = size_add(*extent, size_add(before[axis], pads.items[axes.count + axis_index]));
        *extent = checked_length(importer, *extent, 0, "the padded length");
    }
    check_shape(importer, &shape);
    if (mode == PAD_CONSTANT)
        return pad_with_value(call, x, shape, before);
    for (int d = 0; d < shape.rank; d++)
        x = pad_with_elements(importer, mode, x, d, before[d], shape.extents[d]);
    return x;
}

// An odd element is cut from the end, or added there.
static Node *import_centre(OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *x = operand(call, 0);
    IntegerList axes = listed_axes(call, integers_attribute(call, "axes"), x->shape.rank);
    Shape wanted = known_shape(call, 1);
    if ((size_t)wanted.rank != axes.count)
        refuse(importer, "CenterCropPad needs %zu lengths, but has %d", axes.count, wanted.rank);
    FOR_EACH (axis, axes) {
        const Size *zero = fixed_size(importer, 0), *length = wanted.extents[axis_index];
        const Size *excess = size_subtract(x->shape.extents[axis], length);
        const Size *cut = size_over(greater(importer, excess, zero), 2),
                   *added = size_over(greater(importer, size_times(excess, -1), zero), 2);
        x = build_slice(call->builder, x, (int)axis, size_subtract(cut, added), length);
        check_shape(importer, &x->shape);
    }
    return x;
}

// ---- Trilu ----

static Node *import_triangle(OnnxCall *call)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *x = operand_of_rank(call, 0, 2, MAX_RANK);
    Node *row = build_positions(importer, ELEMENT_I64, x->shape, x->shape.rank - 2);
    Node *column = build_positions(importer, ELEMENT_I64, x->shape, x->shape.rank - 1);
    if (has_operand(call, 1))
        row = build_add(builder, row, build_cast(builder, scalar_operand(call, 1), ELEMENT_I64));
    bool upper = integer_attribute(call, "upper", 1);
    Node *kept = build_binary(builder, OP_LESS_EQUAL, upper ? row : column, upper ? column : row);
    return build_select(builder, kept, x, build_constant(builder, x->element, 0));
}

const Operator slicing_operators[] = {
    {"Slice", import_slice, TAKES_ANY, 1, 5, "starts ends axes", 0},
    {"Split", import_split, TAKES_ANY, 1, 2, "axis split num_outputs", 0},
    {"Pad", import_pad, TAKES_ANY, 1, 4, "mode pads value", 0},
    {"CenterCropPad", import_centre, TAKES_ANY, 2, 2, "axes", 0},
    {"Trilu", import_triangle, TAKES_ANY, 1, 2, "upper", 0},
    {0},
};
