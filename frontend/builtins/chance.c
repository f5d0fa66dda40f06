// Layers that draw random numbers: dropout, and noise.
#include "frontend/builtins/builtin.h"

// i32: how many calls of inference have drawn noise.
#define STATE_SAMPLINGS "training.samplings"

// ---- Dropout ----

static Node *load_counter(Lowering *at, const char *name)
{
    Module *module = at->builder->module;
    Variable *variable = module_find_variable(module, name);
    if (!variable)
        variable = module_add_variable(module, name, ROLE_STATE, ELEMENT_I32, (Shape){0});
    return build_load(at->builder, variable);
}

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
    Builder *builder = at->builder;
    Node *key =
        build_with_constant(builder, OP_RANDOM, load_counter(at, STATE_SEED), at->layer->id);
    key = build_binary(builder, OP_RANDOM, key, load_counter(at, STATE_DRAWS));
    return build_binary(builder, OP_RANDOM, key, counters);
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

// Each axis of run-time length keys a generator of its own, so that an element's number does not
// depend on the lengths, and a stream can draw it.
static Node *lower_bits(Lowering *at)
{
    Builder *builder = at->builder;
    Node *counter = build_constant(builder, ELEMENT_I32, 0);
    if (builder->function->kind == FUNCTION_RUN) {
        counter = load_counter(at, STATE_SAMPLINGS);
        Node *is_last = build_with_constant(builder, OP_EQUAL, counter, INT32_MAX);
        if (!function_assigned(builder->function, counter->variable))
            build_assign(
                builder, counter->variable,
                build_with_constant(builder, OP_ADD,
                                    build_select(builder, is_last,
                                                 build_constant(builder, ELEMENT_I32, 0), counter),
                                    1));
    }
    Node *bits = lower_draws(at, counter);
    Shape fixed = at->shape;
    const Size *number = fixed_index(at, 0);
    for (int d = 0; d < at->shape.rank; d++) {
        const Size *extent = at->shape.extents[d];
        if (size_is_constant(extent)) {
            number = size_add(size_multiply(number, extent), axis_index(at, d));
        } else {
            bits = build_binary(builder, OP_RANDOM, bits,
                                lower_positions(at, ELEMENT_I32, at->shape.rank, d, extent));
            fixed.extents[d] = fixed_index(at, 1);
        }
    }
    return build_binary(builder, OP_RANDOM, bits, build_index(builder, ELEMENT_I32, fixed, number));
}

// In [0, 1), from the 24 bits that f32 holds.
static Node *lower_fraction(Lowering *at, Node *bits)
{
    Node *leading = build_with_constant(at->builder, OP_DIVIDE, bits, 1 << 7);
    return build_with_constant(at->builder, OP_MULTIPLY, build_cast(at->builder, leading, at->real),
                               0x1p-24);
}

static Node *lower_uniform(Lowering *at)
{
    return lower_fraction(at, lower_bits(at));
}

// Box and Muller's method.
static Node *lower_normal(Lowering *at)
{
    Builder *builder = at->builder;
    Node *bits = lower_bits(at);
    Node *log =
        build_unary(builder, OP_LOG1P, build_unary(builder, OP_NEGATE, lower_fraction(at, bits)));
    Node *radius =
        build_unary(builder, OP_SQRT, build_with_constant(builder, OP_MULTIPLY, log, -2));
    Node *turns = lower_fraction(at, build_with_constant(builder, OP_RANDOM, bits, 0));
    return build_multiply(
        builder, radius,
        build_unary(builder, OP_COS, build_with_constant(builder, OP_MULTIPLY, turns, 2 * M_PI)));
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
