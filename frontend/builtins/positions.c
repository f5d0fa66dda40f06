// Sinusoidal and rotary positions. Their angles need float64, which the language has no word for.
#include "frontend/builtins/builtin.h"

// step / base^exponent, less whole turns. It is worked out in float64, where a position keeps its
// digits after days of audio. The exponents broadcast along the last axis, which is time.
static Node *lower_angles(Lowering *at, double base, Node *exponents)
{
    Builder *builder = at->builder;
    int rank = exponents->shape.rank;
    Node *powers = build_binary(builder, OP_POWER, build_constant(builder, ELEMENT_F64, base),
                                build_unary(builder, OP_NEGATE, exponents));
    Node *rates =
        build_copy(builder, build_with_constant(builder, OP_DIVIDE, powers, 2 * M_PI), (Layout){0});
    Node *turns = build_multiply(
        builder, lower_positions(at, ELEMENT_F64, rank, rank - 1, at->shape.extents[AXIS_TIME]),
        rates);
    Node *whole = build_unary(builder, OP_FLOOR, build_with_constant(builder, OP_ADD, turns, 0.5));
    Node *angles =
        build_with_constant(builder, OP_MULTIPLY, build_subtract(builder, turns, whole), 2 * M_PI);
    return build_cast(builder, angles, at->real);
}

// ---- Added to the features ----

// Features 2i and 2i + 1 get the sine and cosine of step / base^(2i / features).
static Node *lower_sinusoidal(Lowering *at)
{
    Builder *builder = at->builder;
    Node *evens = build_align(builder, at->operands.items[1], at->shape.rank, AXIS_FEATURES);
    Node *is_odd = build_align(builder, at->operands.items[2], at->shape.rank, AXIS_FEATURES);
    Node *exponents =
        build_with_constant(builder, OP_DIVIDE, build_cast(builder, evens, ELEMENT_F64),
                            (double)at->shape.extents[AXIS_FEATURES]->constant);
    Node *angles = lower_angles(at, *(const double *)at->layer->settings, exponents);
    Node *cosines = build_unary(builder, OP_COS, angles);
    Node *sines = build_unary(builder, OP_SIN, angles);
    return build_add(
        builder, at->operands.items[0],
        build_select(builder, build_cast(builder, is_odd, ELEMENT_BOOL), cosines, sines));
}

static Value expand_sinusoidal(Call *call)
{
    enum { MAX_FEATURES = 1 << 16 }; // bounds the tables below
    Layer *x = to_sequence(call, take_features(call, "x"));
    double base = take_real(call, "base", 10000, RANGE_POSITIVE);
    if (x && features_of(x) > MAX_FEATURES)
        reject_operand(call, x, NULL, "'%s' takes at most %d features", call->function,
                       MAX_FEATURES);
    if (!x || call->failed)
        return ERROR_VALUE;
    size_t features = (size_t)features_of(x);
    double *evens = NEW_ARRAY(call->arena, double, features);
    double *is_odd = NEW_ARRAY(call->arena, double, features);
    for (size_t i = 0; i < features; i++) {
        evens[i] = (double)(i - i % 2);
        is_odd[i] = (double)(i % 2);
    }
    Layer *even_vector = add_vector(call, evens, features);
    Layer *layer = ADD_LAYER(call, lower_sinusoidal, x->type, x, even_vector,
                             add_vector(call, is_odd, features));
    layer->settings = KEEP(call, base);
    count_flops(call, layer, layer, 1);
    return tensor_value(layer);
}

// ---- Rotary ----

typedef struct {
    int64_t heads;
    double base;
    bool interleaved;
} Rotary;

// Each pair (a, b) becomes (a cos - b sin, b cos + a sin).
static Node *lower_rotary(Lowering *at)
{
    enum { RANK = 5 }; // batch, head, the two below, time
    const Rotary *rotary = at->layer->settings;
    Builder *builder = at->builder;
    int within = rotary->interleaved ? 3 : 2, across = rotary->interleaved ? 2 : 3;
    const Size *two = fixed_index(at, 2);
    const Size *pairs = size_over(at->shape.extents[AXIS_FEATURES], 2 * rotary->heads);
    Shape shape = SHAPE(at->shape.extents[AXIS_BATCH], fixed_index(at, rotary->heads), two, two,
                        at->shape.extents[AXIS_TIME]);
    shape.extents[across] = pairs;
    Node *x = build_reshape(builder, at->operands.items[0], shape);
    IndexMap swap = index_map_identity(at->sizes, RANK);
    swap.index[within] = size_subtract(fixed_index(at, 1), swap.index[within]);
    Node *partners = build_view(builder, x, shape, swap, 0);

    Node *pair = lower_positions(at, ELEMENT_F64, RANK, across, pairs);
    Node *angles = lower_angles(
        at, rotary->base, build_with_constant(builder, OP_DIVIDE, pair, (double)pairs->constant));
    Node *second = lower_positions(at, at->real, RANK, within, two);
    Node *signs = build_with_constant(builder, OP_SUBTRACT, build_add(builder, second, second), 1);
    Node *sines = build_multiply(builder, build_unary(builder, OP_SIN, angles), signs);
    Node *turned =
        build_add(builder, build_multiply(builder, x, build_unary(builder, OP_COS, angles)),
                  build_multiply(builder, partners, sines));
    return build_reshape(builder, turned, at->shape);
}

static Value expand_rotary(Call *call)
{
    Layer *x = to_sequence(call, take_features(call, "x"));
    Rotary rotary = {.heads = take_count(call, "heads", REQUIRED)};
    rotary.base = take_real(call, "base", 10000, RANGE_POSITIVE);
    rotary.interleaved = take_flag(call, "interleaved", false);
    int64_t depth = head_size(call, x, rotary.heads);
    if (depth % 2)
        reject_operand(call, x, "choose heads with an even number of features",
                       "'%s' turns pairs of features, but each head has %d", call->function,
                       (int)depth);
    if (!depth || call->failed)
        return ERROR_VALUE;
    Layer *layer = ADD_LAYER(call, lower_rotary, x->type, x);
    layer->settings = KEEP(call, rotary);
    count_flops(call, layer, layer, 3);
    return tensor_value(layer);
}

const Builtin position_builtins[] = {
    {"sinusoidal_positions", "x, base", expand_sinusoidal, 0},
    {"rotary", "x, heads, base, interleaved", expand_rotary, 0},
    {0},
};
