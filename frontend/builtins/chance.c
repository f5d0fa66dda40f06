// Layers that draw random numbers: dropout, and noise.
#include "frontend/builtins/builtin.h"
#include "ir/tensor/noise.h"

// ---- Dropout ----

// Each element's number, with the features innermost.
static Node *lower_element_numbers(Lowering *at)
{
    const Size *number = axis_index(at, AXIS_BATCH);
    for (int d = AXIS_TIME; d <= at->shape.rank; d++) {
        int axis = d < at->shape.rank ? d : AXIS_FEATURES;
        number = size_add(size_multiply(number, at->shape.extents[axis]), axis_index(at, axis));
    }
    return build_index(at->builder, ELEMENT_I32, at->shape, number);
}

Node *lower_draws(Lowering *at, Node *counters)
{
    return build_draws(at->builder, at->layer->id, counters);
}

Node *lower_dropped(Lowering *at, Node *draws, Node *x, double rate)
{
    Builder *builder = at->builder;
    Node *dropped = build_with_constant(builder, OP_LESS, draws, floor(ldexp(rate, 31)));
    Node *kept = build_with_constant(builder, OP_MULTIPLY, x, 1 / (1 - rate));
    return build_select(builder, dropped, build_constant(builder, at->real, 0), kept);
}

static Node *lower_dropout(Lowering *at)
{
    Node *x = at->operands.items[0];
    double rate = *(const double *)at->layer->settings;
    if (!at->training || rate == 0)
        return x;
    return lower_dropped(at, lower_draws(at, lower_element_numbers(at)), x, rate);
}

static Value expand_dropout(Call *call)
{
    Layer *x = take_shaped(call, "x");
    x = require_reals(call, x && is_vector(call, x) ? to_data(call, x) : x);
    double rate = take_real(call, "rate", REQUIRED, RANGE_BELOW_ONE);
    if (call->failed)
        return ERROR_VALUE;
    Layer *layer = ADD_LAYER(call, lower_dropout, x->type, x);
    layer->settings = KEEP(call, rate);
    return tensor_value(layer);
}

// ---- Noise ----

static Node *lower_uniform(Lowering *at)
{
    return build_noise(at->builder, at->layer->id, DISTRIBUTION_UNIFORM, at->real, at->shape);
}

static Node *lower_normal(Lowering *at)
{
    return build_noise(at->builder, at->layer->id, DISTRIBUTION_NORMAL, at->real, at->shape);
}

static Value expand_noise(Call *call)
{
    Value given = take(call, "like");
    Layer *like = given.kind == VALUE_TENSOR && given.layer->type.kind == KIND_SCALAR
                      ? given.layer
                      : take_shaped(call, "like");
    if (!like)
        return ERROR_VALUE;
    Type type = like->type;
    type.indices = false;
    Layer *layer = ADD_LAYER(call, call->variant ? lower_normal : lower_uniform, type, like);
    layer->stops_gradient = true;
    return tensor_value(layer);
}

const Builtin chance_builtins[] = {
    {"dropout", "x, rate", expand_dropout, 0},
    {"random_uniform", "like", expand_noise, false},
    {"random_normal", "like", expand_noise, true},
    {0},
};
