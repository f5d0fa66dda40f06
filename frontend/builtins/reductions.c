// What combines elements along axes: reductions and softmax.
#include "frontend/builtins/builtin.h"

typedef enum { REDUCE_SUM, REDUCE_MEAN, REDUCE_MAX, REDUCE_MIN, SOFTMAX, LOG_SOFTMAX } Operation;

typedef struct {
    Operation operation;
    unsigned axes;
} Reduction;

enum { FEATURES_ONLY = 1U << AXIS_FEATURES };

static bool includes_time(const Type *type, unsigned axes)
{
    return axes >> kind_time_axis(type->kind) & 1;
}

static bool crosses_mask(const Type *type, unsigned axes)
{
    return type->mask && (axes >> AXIS_BATCH & 1 || includes_time(type, axes));
}

// ---- Lowering ----

// Where nothing is present, the result is 0.
static Node *lower_extreme(Lowering *at, Combiner combiner, unsigned axes, Node *present)
{
    Builder *builder = at->builder;
    Node *x = build_where_present(builder, present, at->operands.items[0],
                                  combiner == COMBINE_MAXIMUM ? -INFINITY : INFINITY);
    Node *extreme = build_reduce(builder, combiner, x, axes);
    if (!present || includes_time(&at->layer->operands.items[0]->type, axes))
        return extreme;
    return build_where_present(
        builder, build_reduce(builder, COMBINE_MAXIMUM, present, 1U << AXIS_BATCH), extreme, 0);
}

// NULL unless the reduction crosses a mask.
static Node *lower_crossed_presence(Lowering *at, unsigned axes)
{
    const Type *type = &at->layer->operands.items[0]->type;
    return crosses_mask(type, axes) ? lower_presence(at, type) : NULL;
}

static Node *lower_reduction(Lowering *at)
{
    const Reduction *reduction = at->layer->settings;
    Builder *builder = at->builder;
    Node *x = at->operands.items[0];
    Node *present = lower_crossed_presence(at, reduction->axes);
    if (reduction->operation == REDUCE_SUM)
        x = build_reduce(builder, COMBINE_SUM, build_where_present(builder, present, x, 0),
                         reduction->axes);
    else if (reduction->operation == REDUCE_MEAN)
        x = build_present_mean(builder, x, reduction->axes, present);
    else
        x = lower_extreme(at,
                          reduction->operation == REDUCE_MAX ? COMBINE_MAXIMUM : COMBINE_MINIMUM,
                          reduction->axes, present);
    return lower_to_rank(at, x, at->shape.rank);
}

static Node *lower_count(Lowering *at)
{
    unsigned axes = ((const Reduction *)at->layer->settings)->axes;
    Node *x = build_cast(at->builder, at->operands.items[0], at->real);
    Node *count = build_present_count(at->builder, x, axes, lower_crossed_presence(at, axes));
    return at->shape.rank ? build_broadcast(at->builder, count, at->shape)
                          : lower_to_rank(at, count, 0);
}

static Node *lower_softmax(Lowering *at)
{
    const Reduction *reduction = at->layer->settings;
    Node *present = lower_crossed_presence(at, reduction->axes);
    Node *x = build_where_present(at->builder, present, at->operands.items[0], -INFINITY);
    Node *y = reduction->operation == SOFTMAX ? build_softmax(at->builder, x, reduction->axes)
                                              : build_log_softmax(at->builder, x, reduction->axes);
    return build_where_present(at->builder, present, y, 0);
}

// ---- Checking ----

// The steps of a sequence that is taken as ff count as samples.
static unsigned axis_bits(const Layer *x, int axis)
{
    if (axis < 0)
        return 0;
    return 1U << axis | (x->type.kind == KIND_STEP && axis == AXIS_BATCH ? 1U << AXIS_TIME : 0);
}

unsigned take_axes(Call *call, const Layer *x)
{
    Value over = take(call, "over");
    if (over.kind != VALUE_LIST || over.list->count == 0 ||
        match_word(call, over, axis_words, false) >= 0)
        return axis_bits(x, as_axis(call, over, x));
    unsigned axes = 0;
    FOR_EACH (axis, *over.list) {
        axis.purpose = over.purpose;
        axes |= axis_bits(x, as_axis(call, axis, x));
    }
    return axes;
}

static Value add_reduction(Call *call, Lower *lower, Type type, Layer *x, unsigned axes)
{
    for (int d = 0; !call->failed && d < x->type.shape.rank; d++)
        if (axes >> d & 1 && (size_depends_on(extent_of(call, x, d), call->graph->batch) ||
                              (d == AXIS_BATCH && kind_is_data(x->type.kind))))
            check_not_recurrent(call, x);
    if (call->failed)
        return ERROR_VALUE;
    Reduction reduction = {(Operation)call->variant, axes};
    Layer *layer = ADD_LAYER(call, lower, type, x);
    layer->settings = KEEP(call, reduction);
    count_flops(call, layer, x, lower == lower_softmax ? 4 : 1);
    return tensor_value(layer);
}

static Value expand_total(Call *call)
{
    Value value = take(call, "x");
    Layer *x = value_is_numeric(value) ? NULL : to_real(call, as_tensor(call, value));
    if (!x || x->type.kind == KIND_SCALAR)
        return value;
    if (x->type.kind == KIND_TERM) {
        call_error(call, call->site->span, "in index notation, '%s' needs the indices to run over",
                   call->function);
        report_help(call->diagnostics, "name them, as in '%s(x[i, j], over = j)'", call->function);
    }
    return add_reduction(call, lower_reduction, (Type){.kind = KIND_SCALAR}, x,
                         (1U << x->type.shape.rank) - 1);
}

static Value expand_reduction(Call *call)
{
    if (!is_given(call, "over"))
        return expand_total(call);
    Value over = take(call, "over");
    bool is_extreme = call->variant == REDUCE_MAX || call->variant == REDUCE_MIN;
    Value operand = take(call, "x");
    bool is_tensor = operand.kind == VALUE_TENSOR && operand.layer->type.kind == KIND_TENSOR;
    if (is_extreme && !over.spelling &&
        ((over.kind == VALUE_NUMBER && !is_tensor) || over.kind == VALUE_TENSOR)) {
        reject_value(call, over, "an axis");
        report_help(call->diagnostics, "to compare element by element, use '%simum'",
                    call->function);
    }
    Layer *x = to_real(call, take_along(call, "x"));
    unsigned axes = take_axes(call, x);
    if (call->failed)
        return ERROR_VALUE;

    Type type = x->type;
    for (int d = 0; d < type.shape.rank; d++)
        if (axes >> d & 1)
            type.shape.extents[d] = constant_size(call, 1);
    type.mask = crosses_mask(&type, axes) ? NULL : type.mask;
    return add_reduction(call, lower_reduction, type, x, axes);
}

// Without a mask to cross, the count follows from the sizes.
static Value expand_count(Call *call)
{
    Layer *x = is_given(call, "over") ? take_along(call, "x") : take_shaped(call, "x");
    if (!x)
        return ERROR_VALUE;
    Reduction reduction = {.axes = is_given(call, "over") ? take_axes(call, x)
                                                          : (1U << x->type.shape.rank) - 1};
    Type type = {.kind = KIND_SCALAR};
    const Size *count = constant_size(call, 1);
    bool varies = crosses_mask(&x->type, reduction.axes);
    for (int d = 0; d < x->type.shape.rank; d++) {
        bool is_counted = reduction.axes >> d & 1;
        bool is_of_mask = d == AXIS_BATCH || d == kind_time_axis(x->type.kind);
        count = is_counted ? size_multiply(count, extent_of(call, x, d)) : count;
        if (varies && is_given(call, "over"))
            shape_append(&type.shape, is_of_mask && !is_counted ? extent_of(call, x, d)
                                                                : constant_size(call, 1));
    }
    type.kind = type.shape.rank ? x->type.kind : KIND_SCALAR;
    Layer *layer = ADD_LAYER(call, lower_count, type, x);
    layer->settings = KEEP(call, reduction);
    layer->formula = varies ? NULL : count;
    layer->wholeness = WHOLENESS_WHOLE;
    layer->stops_gradient = true;
    return tensor_value(layer);
}

static Value expand_softmax(Call *call)
{
    if (!is_given(call, "over"))
        check_features_are_plain(call, "x");
    // The last axis of a matrix needs no kind, and so may have a run-time size.
    Layer *x = take_shaped(call, "x");
    bool is_matrix = x && x->type.kind == KIND_TENSOR && x->type.shape.rank == kind_rank(KIND_FF);
    x = require_reals(call, is_matrix && !is_given(call, "over") ? x : take_along(call, "x"));
    unsigned axes = is_given(call, "over") ? take_axes(call, x) : FEATURES_ONLY;
    if (call->failed)
        return ERROR_VALUE;
    if (crosses_mask(&x->type, axes) && !includes_time(&x->type, axes))
        reject_operand(call, x, "include 'time' among the axes, or pool the sequence first",
                       "'%s' cannot run over the batch of a masked sequence", call->function);

    bool is_trivial = true;
    for (int d = 0; d < x->type.shape.rank; d++)
        is_trivial &= !(axes >> d & 1) || size_is(extent_of(call, x, d), 1);
    if (is_trivial) {
        call_warning(call, "'%s' runs over an axis of size 1, so its result is constant",
                     call->function);
        note_operand(call, x);
        report_help(call->diagnostics, "use 'sigmoid' for one probability, or set 'over'");
    }
    return add_reduction(call, lower_softmax, x->type, x, axes);
}

Layer *softmax_scores(const Layer *x)
{
    const Reduction *reduction = x->lower == lower_softmax ? x->settings : NULL;
    bool has_features_second =
        kind_is_data(x->type.kind) || x->type.shape.rank != kind_rank(KIND_RNN);
    bool is_softmax = reduction && reduction->operation == SOFTMAX &&
                      reduction->axes == FEATURES_ONLY && has_features_second;
    return is_softmax ? x->operands.items[0] : NULL;
}

const Builtin reduction_builtins[] = {
    {"sum", "x, over", expand_reduction, REDUCE_SUM},
    {"mean", "x, over", expand_reduction, REDUCE_MEAN},
    {"max", "x, over", expand_reduction, REDUCE_MAX},
    {"min", "x, over", expand_reduction, REDUCE_MIN},
    {"count", "x, over", expand_count, 0},
    {"softmax", "x, over", expand_softmax, SOFTMAX},
    {"log_softmax", "x, over", expand_softmax, LOG_SOFTMAX},
    {0},
};
