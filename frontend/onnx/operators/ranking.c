// TopK, as a recurrence: each step finds the best of the elements that come after the last step's.
// To choose very many, it sorts them all instead.
#include "frontend/onnx/formulas.h"
#include "frontend/onnx/found.h"
#include "ir/tensor/layers.h"

// A NaN counts as +∞.
static Node *keys_of(const OnnxCall *call, Node *x, bool best_is_larger)
{
    bool real = element_is_float(x->element);
    x = real ? FORMULA(call, "_nan_as_largest", x) : x;
    if ((integer_attribute(call, "largest", 1) != 0) == best_is_larger)
        return x;
    return build_subtract(call->builder, build_constant(call->builder, x->element, real ? 0 : -1),
                          x);
}

// The CPU reduces only the model's floats in vectors, so places are those where they fit.
static Element place_element(const Importer *importer, const Size *length)
{
    const Size *most = size_at_most(length);
    return most && size_upper_bound(most) <= MOST_PLACES_IN_F32 ? importer->module->real
                                                                : ELEMENT_I32;
}

// `keys` has an axis of extent 1 for the ranks, and its elements along the next, which is the last.
static Node *best_places(const OnnxCall *call, Node *keys, const Size *count)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    int last = keys->shape.rank - 1;
    Element element = place_element(importer, keys->shape.extents[last]);
    Node *places = build_positions(importer, element, keys->shape, last);
    Shape shape = keys->shape;
    shape.extents[last - 1] = count;
    check_shape(importer, &shape);
    shape.extents[last] = fixed_size(importer, 1);
    Node *last_key =
        build_number(builder, keys->element, combiner_identity(COMBINE_MINIMUM, keys->element));
    Node *lowest =
        build_number(builder, keys->element, combiner_identity(COMBINE_MAXIMUM, keys->element));
    Node *last_place = build_constant(builder, element, -1);
    bool loops = !size_is(count, 1);
    if (loops) {
        last_key = build_scan(builder, last_key, shape, last - 1, false);
        last_place = build_scan(builder, last_place, shape, last - 1, false);
    }
    Node *is_left = FORMULA(call, "_comes_after", keys, places, last_key, last_place);
    Node *key = build_reduce(builder, COMBINE_MAXIMUM, build_select(builder, is_left, keys, lowest),
                             1U << last);
    Node *wins =
        build_binary(builder, OP_MINIMUM, is_left, build_binary(builder, OP_EQUAL, keys, key));
    Node *place = build_reduce(builder, COMBINE_MINIMUM,
                               build_where_present(builder, wins, places, INT32_MAX), 1U << last);
    if (loops) {
        scan_set_next(last_key, key);
        scan_set_next(last_place, place);
    }
    return remove_axes(importer, build_cast(builder, place, ELEMENT_I32), 1U << last);
}

// A step of the sort gathers, and so costs several passes in vectors.
static bool is_worth_sorting(const Importer *importer, const Size *count, const Size *length)
{
    enum { PASSES_IN_A_STEP = 6 };
    const Size *most = size_at_most(count);
    if (importer->options->sizes || (count != length && !most))
        return false;
    if (!most || !size_is_constant(most))
        return count == length;
    return most->constant > PASSES_IN_A_STEP * size_typical(count_sorting_steps(
                                                   importer, size_maximum(length, most)));
}

static Node *import_top_k(OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *x = operand_of_rank(call, 0, 1, MAX_RANK - 1);
    if (x->element == ELEMENT_BOOL)
        refuse(importer, "TopK on bool is not supported");
    int axis = axis_attribute(call, -1, x->shape.rank), last = x->shape.rank - 1;
    if (call->opset >= 10)
        scalar_operand(call, 1);
    const Size *count = call->opset < 10 ? fixed_size(importer, required_integer(call, "k"))
                                         : operand_length(call, 1, 0, x->shape.extents[axis]);
    count = checked_length(importer, count, 0, "the number of elements to choose");
    checked_length(importer, size_subtract(x->shape.extents[axis], count), 0,
                   "the number of elements that are not chosen");
    bool sorts = is_worth_sorting(importer, count, x->shape.extents[axis]);
    Node *keys = move_axis(importer, keys_of(call, x, !sorts), axis, last);
    Node *places = sorts ? build_slice(call->builder,
                                       build_order(call, insert_axes(importer, keys, 2U << last)),
                                       last, fixed_size(importer, 0), count)
                         : best_places(call, insert_axes(importer, keys, 1U << last), count);
    places = move_axis(importer, places, last, axis);
    if (wants_result(call, 1))
        call->results[1].node = build_cast(call->builder, places, ELEMENT_I64);
    return build_gather_along(call->builder, x, axis, places, places->shape);
}

const Operator ranking_operators[] = {
    {"TopK", import_top_k, TAKES_ANY, 1, 2, "axis k largest sorted", 0},
    {0},
};
