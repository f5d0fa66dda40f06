// Reductions along axes, the positions of extremes, and running sums.
#include "frontend/onnx/operator.h"

#include <math.h>

typedef enum {
    REDUCTION_SUM,
    REDUCTION_MEAN,
    REDUCTION_PRODUCT,
    REDUCTION_MINIMUM,
    REDUCTION_MAXIMUM,
    REDUCTION_L1,
    REDUCTION_L2,
    REDUCTION_SUM_SQUARE,
    REDUCTION_LOG_SUM,
    REDUCTION_LOG_SUM_EXP,
} Reduction;

static Node *combine(const OnnxCall *call, Combiner combiner, Node *x, unsigned axes)
{
    if (!axes)
        return x;
    Builder *builder = call->builder;
    Node *total = build_reduce(builder, combiner, x, axes);
    if (!size_is(extent_product(call->importer, &x->shape, 0, x->shape.rank), 0))
        return total;
    Node *identity = build_number(builder, x->element, combiner_identity(combiner, x->element));
    return build_broadcast(builder, identity, total->shape);
}

// An infinite shift would turn a result of ±∞ into NaN.
static Node *log_sum_exp(const OnnxCall *call, Node *x, unsigned axes)
{
    Builder *builder = call->builder;
    Node *largest = build_unary(builder, OP_STOP_GRADIENT, combine(call, COMBINE_MAXIMUM, x, axes));
    Node *is_finite =
        build_with_constant(builder, OP_LESS, build_unary(builder, OP_ABS, largest), INFINITY);
    Node *shift = build_select(builder, is_finite, largest, build_constant(builder, x->element, 0));
    Node *powers = build_unary(builder, OP_EXP, build_subtract(builder, x, shift));
    return build_add(builder,
                     build_unary(builder, OP_LOG, combine(call, COMBINE_SUM, powers, axes)), shift);
}

static Node *reduce(const OnnxCall *call, Reduction reduction, Node *x, unsigned axes)
{
    Builder *builder = call->builder;
    switch (reduction) {
    case REDUCTION_SUM:
        return combine(call, COMBINE_SUM, x, axes);
    case REDUCTION_MEAN:
        return axes ? build_mean(builder, x, axes) : x;
    case REDUCTION_PRODUCT:
        return combine(call, COMBINE_PRODUCT, x, axes);
    case REDUCTION_MINIMUM:
        return combine(call, COMBINE_MINIMUM, x, axes);
    case REDUCTION_MAXIMUM:
        return combine(call, COMBINE_MAXIMUM, x, axes);
    case REDUCTION_L1:
        return combine(call, COMBINE_SUM, build_unary(builder, OP_ABS, x), axes);
    case REDUCTION_L2:
        return build_unary(builder, OP_SQRT, reduce(call, REDUCTION_SUM_SQUARE, x, axes));
    case REDUCTION_SUM_SQUARE:
        return combine(call, COMBINE_SUM, build_multiply(builder, x, x), axes);
    case REDUCTION_LOG_SUM:
        return build_unary(builder, OP_LOG, combine(call, COMBINE_SUM, x, axes));
    case REDUCTION_LOG_SUM_EXP:
        return log_sum_exp(call, x, axes);
    }
    return NULL;
}

static Node *finish(const OnnxCall *call, Node *reduced, unsigned axes)
{
    return integer_attribute(call, "keepdims", 1) ? reduced
                                                  : remove_axes(call->importer, reduced, axes);
}

static Node *import_reduce(OnnxCall *call)
{
    Reduction reduction = call->row->variant;
    Node *x = operand(call, 0);
    IntegerList listed = moved_integers(call, "axes", 1, reduction == REDUCTION_SUM ? 13 : 18);
    unsigned axes = listed.count || integer_attribute(call, "noop_with_empty_axes", 0)
                        ? resolve_axes(call, listed, x->shape.rank)
                        : axis_range(0, x->shape.rank);
    Node *reduced = reduce(call, reduction, x, axes);
    if (call->narrow) { // the extreme of no elements is the narrow type's own limit
        reduced =
            build_with_constant(call->builder, OP_MAXIMUM, reduced, (double)call->narrow->low);
        reduced =
            build_with_constant(call->builder, OP_MINIMUM, reduced, (double)call->narrow->end - 1);
    }
    return finish(call, reduced, axes);
}

static Node *import_global_pool(OnnxCall *call)
{
    Node *x = operand_of_rank(call, 0, 2, MAX_RANK);
    return reduce(call, call->row->variant, x, axis_range(2, x->shape.rank));
}

// As in NumPy, a NaN counts as the extreme.
Node *build_position_of(Builder *builder, Node *x, Node *extreme, Node *positions, unsigned axes,
                        Combiner choice)
{
    Node *is_extreme = build_binary(builder, OP_EQUAL, x, extreme);
    if (element_is_float(x->element))
        is_extreme = build_binary(builder, OP_MAXIMUM, is_extreme, build_is_nan(builder, x));
    Element element = positions->element;
    Node *none = build_number(builder, element, combiner_identity(choice, element));
    return build_reduce(builder, choice, build_select(builder, is_extreme, positions, none), axes);
}

static Node *import_argument(OnnxCall *call)
{
    Builder *builder = call->builder;
    Node *x = operand(call, 0);
    int axis = axis_attribute(call, 0, x->shape.rank);
    checked_length(call->importer, x->shape.extents[axis], 1, "the length of the axis");
    unsigned axes = 1U << axis;
    Node *extreme = build_reduce(builder, call->row->variant, x, axes);
    Node *position = build_position_of(
        builder, x, extreme, build_positions(call->importer, ELEMENT_I32, x->shape, axis), axes,
        integer_attribute(call, "select_last_index", 0) ? COMBINE_MAXIMUM : COMBINE_MINIMUM);
    call->narrow = NULL;
    return finish(call, build_cast(builder, position, ELEMENT_I64), axes);
}

static Node *import_cumulative(OnnxCall *call)
{
    Builder *builder = call->builder;
    Node *x = operand(call, 0);
    IntegerList axes = known_integers(call, 1);
    if (axes.count != 1)
        refuse(call->importer, "%s needs one axis", call->row->name);
    int axis = resolve_axis(call, axes.items[0], x->shape.rank);
    Combiner combiner = call->row->variant;
    Node *before = build_number(builder, x->element, combiner_identity(combiner, x->element));
    bool loops = !size_is(x->shape.extents[axis], 1);
    before =
        loops ? build_scan(builder, before, x->shape, axis, integer_attribute(call, "reverse", 0))
              : build_broadcast(builder, before, x->shape);
    Node *after = build_binary(builder, combiner_opcode(combiner), before, x);
    if (loops)
        scan_set_next(before, after);
    return integer_attribute(call, "exclusive", 0) ? before : after;
}

#define REDUCE(name, takes, reduction)                                                    \
    {                                                                                     \
        name, import_reduce, takes, 1, 2, "axes keepdims noop_with_empty_axes", reduction \
    }

const Operator reduction_operators[] = {
    REDUCE("ReduceSum", TAKES_NUMBERS, REDUCTION_SUM),
    REDUCE("ReduceMean", TAKES_NUMBERS, REDUCTION_MEAN),
    REDUCE("ReduceProd", TAKES_NUMBERS, REDUCTION_PRODUCT),
    REDUCE("ReduceMin", TAKES_ANY, REDUCTION_MINIMUM),
    REDUCE("ReduceMax", TAKES_ANY, REDUCTION_MAXIMUM),
    REDUCE("ReduceL1", TAKES_NUMBERS, REDUCTION_L1),
    REDUCE("ReduceL2", TAKES_FLOATS, REDUCTION_L2),
    REDUCE("ReduceSumSquare", TAKES_NUMBERS, REDUCTION_SUM_SQUARE),
    REDUCE("ReduceLogSum", TAKES_FLOATS, REDUCTION_LOG_SUM),
    REDUCE("ReduceLogSumExp", TAKES_FLOATS, REDUCTION_LOG_SUM_EXP),
    {"GlobalAveragePool", import_global_pool, TAKES_FLOATS, 1, 1, "", REDUCTION_MEAN},
    {"GlobalMaxPool", import_global_pool, TAKES_FLOATS, 1, 1, "", REDUCTION_MAXIMUM},
    {"ArgMax", import_argument, TAKES_ANY, 1, 1, "axis keepdims select_last_index",
     COMBINE_MAXIMUM},
    {"ArgMin", import_argument, TAKES_ANY, 1, 1, "axis keepdims select_last_index",
     COMBINE_MINIMUM},
    {"CumSum", import_cumulative, TAKES_NUMBERS, 2, 2, "exclusive reverse", COMBINE_SUM},
    {"CumProd", import_cumulative, TAKES_NUMBERS, 2, 2, "exclusive reverse", COMBINE_PRODUCT},
    {0},
};
