// Slice by bounds that only the call knows. Its length is known if the start and the end differ by
// a known amount, as in x[i : i + n], and is otherwise found.
#include "frontend/onnx/formulas.h"
#include "frontend/onnx/found.h"

enum { STARTS = 1, ENDS, STEPS = 4 };

// factor × unknown + offset.
typedef struct {
    Spot unknown;
    int64_t factor;
    const Size *offset;
} Line;

static Line line_of(Importer *importer, Spot spot, int depth)
{
    enum { DEEPEST = 8, LARGEST = 1 << 20 };
    const Node *node = spot.node;
    const Cell *cell = spot_cell(importer, spot);
    if (cell)
        return (Line){.offset =
                          cell->size ? cell->size : fixed_size(importer, cell->number.integer)};
    Line itself = {spot, 1, fixed_size(importer, 0)};
    if (depth == DEEPEST || !opcode_is_pointwise(node->opcode) ||
        element_is_float(node->operands[0]->element) ||
        !size_is_constant(shape_count(importer->module->sizes, &node->shape)))
        return itself;
    if (node->opcode == OP_CAST && node->element == ELEMENT_I64)
        return line_of(importer, operand_spot(importer, spot, 0), depth + 1);
    if (node->opcode != OP_ADD && node->opcode != OP_SUBTRACT && node->opcode != OP_MULTIPLY)
        return itself;
    Line x = line_of(importer, operand_spot(importer, spot, 0), depth + 1);
    Line y = line_of(importer, operand_spot(importer, spot, 1), depth + 1);
    if (!x.factor && node->opcode != OP_SUBTRACT) {
        Line known = x;
        x = y;
        y = known;
    }
    if (y.factor)
        return itself;
    if (node->opcode != OP_MULTIPLY)
        return (Line){x.unknown, x.factor,
                      (node->opcode == OP_ADD ? size_add : size_subtract)(x.offset, y.offset)};
    if (!size_is_constant(y.offset) || y.offset->constant < 1 || y.offset->constant > LARGEST ||
        x.factor > LARGEST)
        return itself;
    return (Line){x.unknown, x.factor * y.offset->constant, size_multiply(x.offset, y.offset)};
}

static Line bound_of(const OnnxCall *call, int position, size_t number)
{
    return line_of(call->importer,
                   trace_spot(call->importer, (Spot){operand(call, position), (int64_t)number}), 0);
}

static Node *take_window(const OnnxCall *call, Node *x, int axis, size_t number, const Size *span,
                         int64_t step)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *start = build_view(builder, operand(call, STARTS), (Shape){0},
                             INDEX_MAP(fixed_size(importer, (int64_t)number)), 0);
    start = build_cast(builder, start, ELEMENT_I64);
    Node *length = build_size(builder, ELEMENT_I64, x->shape.extents[axis]);
    checked_length(importer, x->shape.extents[axis], 1, "the length to slice");
    check_at_run_time(
        importer, FORMULA(call, "_is_cut", start, build_size(builder, ELEMENT_I64, span), length),
        "has a slice that leaves its axis, and so would be shorter");
    Node *offsets = build_index(builder, ELEMENT_I64, SHAPE(count_steps(importer, span, step)),
                                size_times(axis_size(importer, 0), step));
    return build_take(importer, x, axis,
                      build_add(builder, offsets, FORMULA(call, "_from_start", start, length)));
}

static Node *take_found(const OnnxCall *call, Node *x, int axis, size_t number, Node *step)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    const Size *extent = x->shape.extents[axis];
    if (size_is(extent, 0))
        return x;
    check_at_run_time(importer, build_with_constant(builder, OP_EQUAL, step, 0),
                      "has a Slice with a step of 0");
    bool is_dense = step->opcode == OP_CONSTANT && step->number.integer == 1;
    step = FORMULA(call, "_clamp_both_ways", step, plain_number(call, INT32_MAX));
    Node *length = build_size(builder, ELEMENT_I64, extent);
    Node *given = integer_at(call, STARTS, (int64_t)number);
    Node *start = FORMULA(call, "_slice_start", given, step, length);
    Node *end = FORMULA(call, "_slice_end", integer_at(call, ENDS, (int64_t)number), step, length);
    const Size *count = find_length(
        call, FORMULA(call, "_steps_within", build_subtract(builder, end, start), step), extent);
    if (is_dense && given->opcode == OP_CONSTANT && given->number.integer == 0)
        return build_slice(builder, x, axis, fixed_size(importer, 0), count);
    Node *offsets =
        build_multiply(builder, build_positions(importer, ELEMENT_I64, SHAPE(count), 0), step);
    return build_take(importer, x, axis,
                      build_cast(builder, build_add(builder, start, offsets), ELEMENT_I32));
}

static Node *take_known(const OnnxCall *call, Node *x, int axis, Line start, Line end, int64_t step)
{
    Importer *importer = call->importer;
    const Size *sizes[] = {start.offset, end.offset, fixed_size(importer, axis),
                           fixed_size(importer, step)};
    Node *operands[1 + COUNT_OF(sizes)] = {x};
    for (size_t k = 0; k < COUNT_OF(sizes); k++)
        operands[1 + k] =
            build_broadcast(call->builder, build_size(call->builder, ELEMENT_I64, sizes[k]),
                            SHAPE(fixed_size(importer, 1)));
    return delegate(call, "Slice", NULL, operands, COUNT_OF(operands));
}

static Node *slice_axis(const OnnxCall *call, Node *x, int axis, size_t number)
{
    Node *step = has_operand(call, STEPS) ? integer_at(call, STEPS, (int64_t)number)
                                          : build_constant(call->builder, ELEMENT_I64, 1);
    Line start = bound_of(call, STARTS, number), end = bound_of(call, ENDS, number);
    if (step->opcode == OP_CONSTANT && !start.factor && !end.factor)
        return take_known(call, x, axis, start, end, step->number.integer);
    if (step->opcode == OP_CONSTANT && step->number.integer > 0 &&
        step->number.integer <= INT32_MAX && start.factor == end.factor &&
        start.unknown.node == end.unknown.node && start.unknown.position == end.unknown.position)
        return take_window(call, x, axis, number, size_subtract(end.offset, start.offset),
                           step->number.integer);
    return take_found(call, x, axis, number, step);
}

Node *import_moving_slice(const OnnxCall *call, IntegerList axes)
{
    Importer *importer = call->importer;
    Node *x = operand(call, 0), *starts = operand_of_rank(call, STARTS, 1, 1);
    const Size *count = starts->shape.extents[0];
    if (element_is_float(starts->element) || starts->element == ELEMENT_BOOL)
        refuse(importer, "the bounds of Slice must be integers");
    if (!size_is_constant(count))
        refuse(importer, "Slice must know how many starts it has when compiling");
    if ((size_t)count->constant > axes.count ||
        (has_operand(call, 3) && (size_t)count->constant != axes.count) ||
        !shape_equal(&starts->shape, &operand_like(call, ENDS, starts)->shape) ||
        (has_operand(call, STEPS) && !shape_equal(&starts->shape, &operand(call, STEPS)->shape)))
        refuse(importer, "the starts, ends, axes and steps of Slice differ in number");
    for (size_t i = 0; i < (size_t)count->constant; i++)
        x = slice_axis(call, x, (int)axes.items[i], i);
    return x;
}
