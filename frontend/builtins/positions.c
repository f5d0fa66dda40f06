// The angles of sinusoidal and rotary positions. They need float64, which the language has no word
// for: there a position keeps its digits after days of audio.
#include "frontend/builtins/builtin.h"

typedef struct {
    double count, base;
} Rates;

static Node *lower_wide(Lowering *at, size_t position)
{
    Node *x = lower_merged(at, position, &at->shape);
    if (at->layer->operands.items[position]->wholeness)
        x = lower_whole(at, x);
    // A stream's steps may pass what i32 holds.
    return x->opcode == OP_INDEX ? build_index(at->builder, ELEMENT_F64, x->shape, x->index)
                                 : build_cast(at->builder, x, ELEMENT_F64);
}

// step / base^(place / count), less whole turns. The rates are stored, since powers are slow.
static Node *lower_angle(Lowering *at)
{
    const Rates *given = at->layer->settings;
    Builder *builder = at->builder;
    Node *exponents = build_with_constant(builder, OP_DIVIDE, lower_wide(at, 1), given->count);
    Node *powers =
        build_binary(builder, OP_POWER, build_constant(builder, ELEMENT_F64, given->base),
                     build_unary(builder, OP_NEGATE, exponents));
    Node *rates =
        build_copy(builder, build_with_constant(builder, OP_DIVIDE, powers, 2 * M_PI), (Layout){0});
    Node *turns = build_multiply(builder, lower_wide(at, 0), rates);
    Node *whole = build_unary(builder, OP_FLOOR, build_with_constant(builder, OP_ADD, turns, 0.5));
    Node *angles =
        build_with_constant(builder, OP_MULTIPLY, build_subtract(builder, turns, whole), 2 * M_PI);
    return build_cast(builder, angles, at->real);
}

static Value expand_angle(Call *call)
{
    Layer *step = to_real(call, as_tensor(call, take(call, "step")));
    Layer *place = to_real(call, as_tensor(call, take(call, "place")));
    Rates rates = {.count = take_real(call, "count", REQUIRED, RANGE_POSITIVE)};
    rates.base = take_real(call, "base", REQUIRED, RANGE_POSITIVE);
    Layer *layer = add_merge(call, lower_angle, MERGE_ELEMENTWISE, (Layer *[]){step, place}, 2);
    if (layer)
        layer->settings = KEEP(call, rates);
    return tensor_value(layer);
}

const Builtin position_builtins[] = {
    {"position_angle", "step, place, count, base", expand_angle, 0},
    {0},
};
