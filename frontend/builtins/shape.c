// Sizes, and the layers that only move elements: concat, slice, reshape and flatten.
#include "frontend/builtins/builtin.h"

// ---- size ----

static Node *lower_size(Lowering *at)
{
    int axis = *(const int *)at->layer->settings;
    return build_size(at->builder, at->real, at->operands.items[0]->shape.extents[axis]);
}

static Node *lower_length(Lowering *at)
{
    Node *lengths = lower_lengths(at, at->layer->operands.items[0]->type.mask);
    return build_cast(at->builder, lower_to_rank(at, lengths, at->shape.rank), at->real);
}

static Value expand_size(Call *call)
{
    Layer *x = take_data(call, "x");
    int axis = as_axis(call, take(call, "axis"), x);
    if (call->failed)
        return ERROR_VALUE;
    if (axis == AXIS_TIME && x->type.mask) {
        Type type = flat_type(call, x, 1);
        type.indices = false;
        return tensor_value(ADD_LAYER(call, lower_length, type, x));
    }
    const Size *extent = extent_of(call, x, axis);
    if (size_is_constant(extent))
        return number_value((double)extent->constant);
    Layer *layer = ADD_LAYER(call, lower_size, (Type){.kind = KIND_SCALAR}, x);
    layer->settings = KEEP(call, axis);
    layer->is_recurrent = false;
    return tensor_value(layer);
}

// ---- concat and slice ----

static Node *lower_concat(Lowering *at)
{
    NodeList parts = {0};
    for (size_t i = 0; i < at->operands.count; i++) {
        Node *part = lower_merged(at, i, &at->shape);
        Shape shape = at->shape;
        shape.extents[AXIS_FEATURES] =
            part->shape.rank ? part->shape.extents[AXIS_FEATURES] : fixed_index(at, 1);
        if (!shape_equal(&shape, &part->shape))
            part = build_broadcast(at->builder, part, shape);
        LIST_PUSH(at->builder->module->arena, parts, part);
    }
    return parts.count == 1
               ? parts.items[0]
               : build_concat(at->builder, parts.items, (int)parts.count, AXIS_FEATURES);
}

Layer *add_concat(Call *call, Layer *const *operands, size_t count)
{
    Layer *layer = add_merge(call, lower_concat, MERGE_CONCAT, operands, count);
    if (!layer)
        return NULL;
    int64_t features = 0;
    FOR_EACH (operand, layer->operands)
        features += operand->type.kind == KIND_SCALAR ? 1 : features_of(operand);
    if (layer->type.kind == KIND_SCALAR)
        call_error(call, call->site->span, "'%s' needs a value with features", call->function);
    else if (features > INT32_MAX)
        call_error(call, call->site->span, "'%s' must give fewer than 2^31 features",
                   call->function);
    else
        layer->type = with_features(call, layer->type, features);
    return layer;
}

static Value expand_concat(Call *call)
{
    LayerList operands = {0};
    FOR_EACH (argument, call->arguments)
        LIST_PUSH(call->arena, operands, to_real(call, as_tensor(call, argument)));
    if (operands.count < 2)
        call_error(call, call->site->span, "'%s' needs two or more values", call->function);
    return tensor_value(add_concat(call, operands.items, operands.count));
}

static Node *lower_slice(Lowering *at)
{
    return build_slice(at->builder, at->operands.items[0], AXIS_FEATURES, at->layer->settings,
                       at->shape.extents[AXIS_FEATURES]);
}

static Value expand_slice(Call *call)
{
    Layer *x = take_data(call, "x");
    int64_t from = as_whole(call, take(call, "from"), 0);
    int64_t to = take_count(call, "to", x ? features_of(x) : 1);
    if (!x || call->failed)
        return ERROR_VALUE;
    if (from >= to || to > features_of(x))
        return tensor_value(reject_operand(call, x, "features count from 0, and 'to' is left out",
                                           "cannot slice from %d to %d out of %d features",
                                           (int)from, (int)to, (int)features_of(x)));
    Layer *layer = ADD_LAYER(call, lower_slice, with_features(call, x->type, to - from), x);
    layer->settings = constant_size(call, from);
    return tensor_value(layer);
}

// ---- reshape and flatten ----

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
    return ADD_LAYER(call, lower_reshape, type, x);
}

static const Size *sample_elements(Call *call, const Layer *x)
{
    const Size *count = constant_size(call, features_of(x));
    for (int d = AXIS_TIME; d < x->type.shape.rank && x->type.kind != KIND_STEP; d++)
        count = size_multiply(count, extent_of(call, x, d));
    return count;
}

// Fills in the one size that the type may leave out. Returns whether the elements fit.
static bool fit_shape(Call *call, const Declared *declared, const Size *elements, Shape *shape)
{
    const Size *given = constant_size(call, 1);
    for (int d = AXIS_FEATURES; d < declared->rank; d++)
        given = size_times(given, declared->extents[d] ? declared->extents[d] : 1);
    const Size *count = given;
    for (int d = AXIS_FEATURES; d < declared->rank; d++) {
        const Size *extent = declared->extents[d] ? constant_size(call, declared->extents[d])
                                                  : size_divide(elements, given);
        count = declared->extents[d] ? count : size_multiply(count, extent);
        shape_append(shape, extent);
    }
    return count == elements;
}

static Layer *reshape(Call *call, Layer *x, const Declared *declared)
{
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

    bool is_step = x->type.kind == KIND_STEP;
    if ((is_step && type.kind == KIND_FF) || (x->type.kind == KIND_RNN && type.kind == KIND_RNN &&
                                              features_of(x) == declared->extents[AXIS_FEATURES]))
        return x;
    if (!check_not_masked(call, x, "rearrange a masked sequence") || !check_not_recurrent(call, x))
        return NULL;
    if (is_step)
        type.shape.extents[AXIS_BATCH] =
            size_multiply(extent_of(call, x, AXIS_BATCH), extent_of(call, x, AXIS_TIME));
    return add_reshape(call, x, type);
}

static Value expand_reshape(Call *call)
{
    Layer *x = take_data(call, "x");
    Value type = take(call, "type");
    if (type.kind != VALUE_TYPE || type.declared->has_port_options)
        reject_value(call, type, "a type with sizes only, such as cnn(1, 28, 28),");
    else if (type.declared->kind == KIND_CNN && !type.declared->extents[AXIS_HEIGHT] &&
             !type.declared->extents[AXIS_WIDTH])
        call_error(call, type.span, "'%s' needs the height or the width", call->function);
    return tensor_value(call->failed ? NULL : reshape(call, x, type.declared));
}

static Value expand_flatten(Call *call)
{
    Layer *x = take_data(call, "x");
    if (!x || x->type.kind == KIND_FF || x->type.kind == KIND_STEP)
        return tensor_value(x);
    if (!check_not_masked(call, x, "flatten a masked sequence"))
        return ERROR_VALUE;
    const Size *elements = sample_elements(call, x);
    if (!size_is_constant(elements))
        return tensor_value(reject_operand(
            call, x,
            "fix them, as in 'rnn(8, time = 100)' or 'cnn(3, 32, 32)', or use 'global_avgpool'",
            "'%s' needs sizes that are fixed at compile time", call->function));
    return tensor_value(add_reshape(call, x, flat_type(call, x, elements->constant)));
}

const Builtin shape_builtins[] = {
    {"size", "x, axis", expand_size, 0},       {"concat", "...", expand_concat, 0},
    {"slice", "x, from, to", expand_slice, 0}, {"reshape", "x, type", expand_reshape, 0},
    {"flatten", "x", expand_flatten, 0},       {0},
};
