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
    return build_draws(at->builder, at->layer->number, counters);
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
    reserve_draws(call);
    return tensor_value(layer);
}

// ---- Noise ----

typedef struct {
    Distribution distribution;
    int64_t seed; // or -1, for numbers of the layer's own
} Noise;

// Seeds count down from the end of the sources, of which the layers take the start.
static Node *lower_noise(Lowering *at)
{
    const Noise *noise = at->layer->settings;
    int32_t source = noise->seed < 0 ? at->layer->number : (int32_t)(INT32_MAX - noise->seed);
    return build_noise(at->builder, source, noise->distribution, at->real, at->shape);
}

bool is_noise(const Layer *x)
{
    return x->lower == lower_noise;
}

static Type type_of_declared(Call *call, Value given)
{
    const Declared *declared = given.declared;
    Type type = {.kind = declared->kind};
    for (int d = 0; d < declared->rank; d++) {
        const Size *extent = declared->extents[d];
        if (declared->has_port_options || (!extent && d != AXIS_BATCH))
            reject_value(call, given, "a value, or a type with all its sizes and nothing else,");
        shape_append(&type.shape, extent ? extent : call->graph->batch->value);
    }
    return type;
}

static Value expand_noise(Call *call)
{
    enum { LARGEST_SEED = 1000000000 };
    Noise noise = {(Distribution)call->variant,
                   is_given(call, "seed") ? as_whole(call, take(call, "seed"), 0) : -1};
    if (noise.seed > LARGEST_SEED)
        reject_value(call, take(call, "seed"), "a number of at most 1e9");
    Value given = take(call, "like");
    bool is_scalar = given.kind == VALUE_TENSOR && given.layer->type.kind == KIND_SCALAR;
    Layer *like = is_scalar                  ? given.layer
                  : given.kind == VALUE_TYPE ? NULL
                                             : take_shaped(call, "like");
    if (call->failed)
        return ERROR_VALUE;
    Type type = like ? like->type : type_of_declared(call, given);
    type.indices = false;
    Layer *layer = ADD_LAYER(call, lower_noise, type, like);
    layer->settings = KEEP(call, noise);
    reserve_draws(call);
    layer->stops_gradient = true;
    return tensor_value(layer);
}

const Builtin chance_builtins[] = {
    {"dropout", "x, rate", expand_dropout, 0},
    {"random_uniform", "like, seed", expand_noise, DISTRIBUTION_UNIFORM},
    {"random_normal", "like, seed", expand_noise, DISTRIBUTION_NORMAL},
    {0},
};
