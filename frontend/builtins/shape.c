// reshape, which keeps the order of the elements.
#include "frontend/builtins/builtin.h"

static bool is_channels_last(Kind kind)
{
    return kind == KIND_RNN || kind == KIND_STEP;
}

// Keeps the row-major order of the default layouts.
static Node *lower_reshape(Lowering *at)
{
    Node *x = at->operands.items[0];
    if (is_channels_last(at->layer->operands.items[0]->type.kind))
        x = lower_channels_last(at, x);
    bool channels_last = is_channels_last(at->layer->type.kind);
    x = build_reshape(at->builder, x, shape_in_layout(at->shape, channels_last));
    return channels_last ? lower_channels_first(at, x) : x;
}

Layer *add_reshape(Call *call, Layer *x, Type type)
{
    return add_moved(call, lower_reshape, type, x);
}

static const Size *sample_elements(Call *call, const Layer *x)
{
    const Size *count = constant_size(call, 1);
    for (int d = 1; d < x->type.shape.rank - (x->type.kind == KIND_STEP); d++)
        count = size_multiply(count, extent_of(call, x, d));
    return count;
}

// Fills in the one size that the type may leave out. Returns whether the elements fit.
static bool fit_shape(Call *call, const Declared *declared, const Size *elements, Shape *shape)
{
    const Size *given = constant_size(call, 1);
    for (int d = shape->rank; d < declared->rank; d++)
        if (declared->extents[d])
            given = size_multiply(given, graph_resolve(call->graph, declared->extents[d]));
    const Size *count = given;
    for (int d = shape->rank; d < declared->rank; d++) {
        const Size *extent =
            declared->extents[d] ? declared->extents[d] : size_divide(elements, given);
        count = declared->extents[d] ? count : size_multiply(count, extent);
        shape_append(shape, extent);
    }
    return count == elements;
}

// To a tensor whose first axis is not simply the batch.
static Layer *reshape_whole(Call *call, Layer *x, const Declared *declared)
{
    Type type = {KIND_TENSOR, .indices = x->type.indices};
    const Size *elements =
        graph_resolve(call->graph, shape_count(call->graph->sizes, &x->type.shape));
    if (!fit_shape(call, declared, elements, &type.shape))
        return reject_operand(call, x, "the sizes must multiply to the same number",
                              "'%s' cannot fit %s elements into this tensor", call->function,
                              size_text(elements));
    return check_not_masked(call, x, "rearrange a masked sequence") && check_not_recurrent(call, x)
               ? add_reshape(call, x, type)
               : NULL;
}

// A tensor with a batch keeps its axes, since only their order matters here.
static Layer *with_samples(Call *call, Layer *x)
{
    return x && x->type.kind == KIND_TENSOR && has_batch(call, x) ? x : to_data(call, x);
}

static Layer *reshape(Call *call, Layer *x, const Declared *declared)
{
    if (declared->kind == KIND_TENSOR && declared->extents[AXIS_BATCH] != call->graph->batch->value)
        return reshape_whole(call, x, declared);
    x = with_samples(call, x);
    if (!x)
        return NULL;
    const Size *elements = sample_elements(call, x);
    Type type = {declared->kind, SHAPE(x->type.shape.extents[AXIS_BATCH]), x->type.indices, NULL};
    if (!fit_shape(call, declared, elements, &type.shape))
        return reject_operand(
            call, x,
            size_is_constant(elements)
                ? "the sizes must multiply to the same number"
                : "fix the input's sizes, as in 'rnn(8, time = 100)', or use 'global_avgpool'",
            "'%s' cannot fit %s elements a sample into this %s", call->function,
            size_text(elements), kind_name(declared->kind));

    Kind kind = x->type.kind;
    if (kind == KIND_STEP
            ? type.kind == KIND_FF
            : kind == KIND_RNN && type.kind == KIND_RNN &&
                  extent_of(call, x, AXIS_FEATURES) == declared->extents[AXIS_FEATURES])
        return x;
    if (kind == KIND_STEP) {
        x = fold_steps(call, x, fold_of_steps(call, x));
        type.shape.extents[AXIS_BATCH] = x->type.shape.extents[AXIS_BATCH];
    }
    bool has_steps = (type.kind == KIND_RNN || type.kind == KIND_TENSOR) && type.shape.rank > 1;
    if (x->type.mask && has_steps &&
        extent_of(call, x, kind_time_axis(kind)) ==
            graph_resolve(call->graph, type.shape.extents[kind_time_axis(type.kind)]))
        type.mask = x->type.mask;
    return type.mask || check_not_masked(call, x, "rearrange a masked sequence")
               ? add_reshape(call, x, type)
               : NULL;
}

static Value expand_reshape(Call *call)
{
    Layer *x = take_shaped(call, "x");
    Value type = take(call, "type");
    if (type.kind != VALUE_TYPE || type.declared->has_port_options) {
        reject_value(call, type, "a type with sizes only, such as cnn(1, 28, 28),");
        return ERROR_VALUE;
    }
    int left_out = 0;
    for (int d = 1; d < type.declared->rank; d++)
        left_out += !type.declared->extents[d];
    if (left_out > 1)
        call_error(call, type.span, "'%s' needs %s", call->function,
                   type.declared->kind == KIND_CNN ? "the height or the width"
                                                   : "two of the depth, height and width");
    return tensor_value(call->failed ? NULL : reshape(call, x, type.declared));
}

const Builtin shape_builtins[] = {
    {"reshape", "x, type", expand_reshape, 0},
    {0},
};
