// What a def can ask about a value: its sizes, its kind and its mask.
#include "frontend/builtins/builtin.h"

#include <stdlib.h>

// ---- Sizes ----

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

static Value extent_value(Call *call, Layer *x, int axis)
{
    const Size *extent = extent_of(call, x, axis);
    if (size_is_constant(extent))
        return number_value((double)extent->constant);
    Layer *layer = ADD_LAYER(call, lower_size, (Type){.kind = KIND_SCALAR}, x);
    layer->settings = KEEP(call, axis);
    layer->is_recurrent = false;
    layer->formula = extent;
    layer->wholeness = WHOLENESS_WHOLE;
    return tensor_value(layer);
}

static Value expand_size(Call *call)
{
    Layer *x = take_shaped(call, "x");
    if (x && is_vector(call, x) && !is_axis_number(call, take(call, "axis")))
        x = vector_to_ff(call, x);
    int axis = as_axis(call, take(call, "axis"), x);
    if (!x || call->failed)
        return ERROR_VALUE;
    if (x->type.mask && axis == kind_time_axis(x->type.kind)) {
        Type type = flat_type(call, x, 1);
        type.indices = false;
        Layer *lengths = ADD_LAYER(call, lower_length, type, x);
        lengths->wholeness = WHOLENESS_WHOLE;
        return tensor_value(lengths);
    }
    return extent_value(call, x, axis);
}

static Value expand_rank(Call *call)
{
    Value x = take(call, "x");
    if (value_is_numeric(x) || (x.kind == VALUE_TENSOR && x.layer->type.kind == KIND_SCALAR))
        return number_value(0);
    const Layer *shaped = take_shaped(call, "x");
    return shaped ? number_value(shaped->type.shape.rank - (shaped->type.kind == KIND_STEP))
                  : ERROR_VALUE;
}

static Value expand_shape(Call *call)
{
    Layer *x = take_shaped(call, "x");
    ValueList extents = {0};
    for (int d = 0; x && d < x->type.shape.rank - (x->type.kind == KIND_STEP); d++)
        LIST_PUSH(call->arena, extents, extent_value(call, x, kind_axis_at(x->type.kind, d)));
    return list_value(call, extents);
}

static Value expand_length(Call *call)
{
    Value list = take(call, "list");
    if (list.kind == VALUE_LIST)
        return number_value((double)list.list->count);
    reject_value(call, list, "a list");
    if (list.kind == VALUE_TENSOR)
        report_help(call->diagnostics, "the extent of an axis is 'size(x, axis)'");
    return ERROR_VALUE;
}

// ---- Kinds and masks ----

static const char *name_kind(Value value)
{
    switch (value.kind) {
    case VALUE_ABSENT:
    case VALUE_ERROR:
    case VALUE_NONE:
        return "none";
    case VALUE_NUMBER:
    case VALUE_FLAG:
        return "number";
    case VALUE_STRING:
        return "string";
    case VALUE_LIST:
        return "list";
    case VALUE_WORD:
        return "word";
    case VALUE_TENSOR:
        return kind_name(value.layer->type.kind);
    case VALUE_PARTIAL:
    case VALUE_TYPE:
    case VALUE_INITIALIZER:
    case VALUE_OPTIMIZER:
        return "other";
    }
    abort();
}

static Value expand_kind(Call *call)
{
    Value x = take(call, "x");
    if (x.kind == VALUE_WORD && !is_option_word(x.text))
        reject_value(call, x, "a value");
    return (Value){VALUE_STRING, .text = name_kind(x)};
}

static Value expand_is_masked(Call *call)
{
    const Layer *x = take_shaped(call, "x");
    return (Value){VALUE_FLAG, .number = x && x->type.mask};
}

const Builtin query_builtins[] = {
    {"size", "x, axis", expand_size, 0},
    {"shape", "x", expand_shape, 0},
    {"rank", "x", expand_rank, 0},
    {"length", "list", expand_length, 0},
    {"kind", "x", expand_kind, 0},
    {"is_masked", "x", expand_is_masked, 0},
    {0},
};
