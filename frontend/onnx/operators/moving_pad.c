// Pad by amounts that only the call knows. Each padded axis is a gather, with a found length.
#include "frontend/onnx/formulas.h"
#include "frontend/onnx/found.h"

enum { PADS = 1, FILL };

static Node *fill_value(const OnnxCall *call, const Node *x)
{
    if (!has_operand(call, FILL) ||
        size_is(shape_count(call->importer->module->sizes, &operand(call, FILL)->shape), 0))
        return build_constant(call->builder, x->element, 0);
    operand_like(call, FILL, x);
    return scalar_operand(call, FILL);
}

static Node *pad_axis(const OnnxCall *call, PadMode mode, Node *x, int axis, Node *before,
                      Node *after)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *length = build_size(builder, ELEMENT_I64, x->shape.extents[axis]);
    check_at_run_time(importer, FORMULA(call, "_pads_absurdly", length, before, after),
                      "has pads that cut more than an axis holds, or are 2^31 or more");
    Shape line = SHAPE(find_length(call, FORMULA(call, "_padded", length, before, after), NULL));
    Node *places = build_subtract(builder, build_positions(importer, ELEMENT_I64, line, 0), before);
    if (mode == PAD_CONSTANT) {
        x = with_spare_element(importer, x, axis);
        Node *is_inside =
            build_align(builder, FORMULA(call, "_is_inside", places, length), x->shape.rank, axis);
        return build_select(builder, is_inside,
                            build_take(importer, x, axis, build_cast(builder, places, ELEMENT_I32)),
                            fill_value(call, x));
    }
    // Negative padding cuts first.
    checked_length(importer, x->shape.extents[axis], 1, "the length to pad");
    Node *first = FORMULA(call, "_cut_by", before),
         *kept = FORMULA(call, "_uncut", length, before, after);
    check_at_run_time(importer, build_with_constant(builder, OP_LESS, kept, 1),
                      "has pads that leave nothing to repeat");
    places = FORMULA(call,
                     mode == PAD_EDGE   ? "_nearest_inside"
                     : mode == PAD_WRAP ? "_wrapped_place"
                                        : "_reflected_place",
                     build_subtract(builder, places, first), kept);
    return build_take(importer, x, axis,
                      build_cast(builder, build_add(builder, places, first), ELEMENT_I32));
}

Node *import_moving_pad(const OnnxCall *call, IntegerList axes, PadMode mode)
{
    Importer *importer = call->importer;
    Node *x = operand(call, 0);
    fit_shape(importer, operand(call, PADS), SHAPE(fixed_size(importer, 2 * (int64_t)axes.count)),
              "the list of pads");
    FOR_EACH (axis, axes) {
        Node *before = integer_at(call, PADS, (int64_t)axis_index),
             *after = integer_at(call, PADS, (int64_t)(axes.count + axis_index));
        bool stays = before->opcode == OP_CONSTANT && after->opcode == OP_CONSTANT &&
                     !before->number.integer && !after->number.integer;
        x = stays ? x : pad_axis(call, mode, x, (int)axis, before, after);
    }
    return x;
}
