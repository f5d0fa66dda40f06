// Slice at a place that only the call knows. Its length is known if the start and the end differ
// by a known amount, as in x[i : i + n].
#include "frontend/onnx/formulas.h"

enum { STARTS = 1, ENDS };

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
    require_length(importer, x->shape.extents[axis], 1, "the length to slice");
    check_at_run_time(
        importer, FORMULA(call, "_is_cut", start, build_size(builder, ELEMENT_I64, span), length),
        "has a slice that leaves its axis, and so would be shorter");
    Node *offsets = build_index(builder, ELEMENT_I64, SHAPE(count_steps(importer, span, step)),
                                size_times(axis_size(importer, 0), step));
    return build_take(importer, x, axis,
                      build_add(builder, offsets, FORMULA(call, "_from_start", start, length)));
}

Node *try_moving_slice(const OnnxCall *call, IntegerList axes, IntegerList steps)
{
    Importer *importer = call->importer;
    Node *x = operand(call, 0), *starts = operand_of_rank(call, STARTS, 1, 1);
    const Size *count = starts->shape.extents[0];
    if (element_is_float(starts->element) || !size_is_constant(count) ||
        (size_t)count->constant > axes.count ||
        (steps.count && steps.count != (size_t)count->constant) ||
        !shape_equal(&starts->shape, &operand_like(call, ENDS, starts)->shape))
        return NULL;
    for (size_t i = 0; i < (size_t)count->constant; i++) {
        Line start = bound_of(call, STARTS, i), end = bound_of(call, ENDS, i);
        int64_t step = steps.count ? steps.items[i] : 1;
        if (!start.factor && !end.factor) {
            Shape one = SHAPE(fixed_size(importer, 1));
            const Size *sizes[] = {start.offset, end.offset, fixed_size(importer, axes.items[i]),
                                   fixed_size(importer, step)};
            Node *operands[1 + COUNT_OF(sizes)] = {x};
            for (size_t k = 0; k < COUNT_OF(sizes); k++)
                operands[1 + k] = build_broadcast(
                    call->builder, build_size(call->builder, ELEMENT_I64, sizes[k]), one);
            x = delegate(call, "Slice", NULL, operands, COUNT_OF(operands));
        } else if (step > 0 && start.factor == end.factor &&
                   start.unknown.node == end.unknown.node &&
                   start.unknown.position == end.unknown.position) {
            x = take_window(call, x, (int)axes.items[i], i, size_subtract(end.offset, start.offset),
                            step);
        } else {
            return NULL;
        }
    }
    return x;
}
