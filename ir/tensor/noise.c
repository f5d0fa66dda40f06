#include "ir/tensor/noise.h"

#include <math.h>

static Node *load_counter(Builder *builder, const char *name)
{
    Variable *variable = module_find_variable(builder->module, name);
    if (!variable)
        variable = module_add_variable(builder->module, name, ROLE_STATE, ELEMENT_I32, (Shape){0});
    return build_load(builder, variable);
}

Node *build_draws(Builder *builder, int32_t source, Node *counters)
{
    Node *key = build_with_constant(builder, OP_RANDOM, load_counter(builder, STATE_SEED), source);
    key = build_binary(builder, OP_RANDOM, key, load_counter(builder, STATE_DRAWS));
    return build_binary(builder, OP_RANDOM, key, counters);
}

static Node *count_call(Builder *builder)
{
    Node *zero = build_constant(builder, ELEMENT_I32, 0);
    if (builder->function->kind != FUNCTION_RUN)
        return zero;
    Node *counter = load_counter(builder, STATE_SAMPLINGS);
    Node *is_last = build_with_constant(builder, OP_EQUAL, counter, INT32_MAX);
    if (!function_assigned(builder->function, counter->variable))
        build_assign(
            builder, counter->variable,
            build_with_constant(builder, OP_ADD, build_select(builder, is_last, zero, counter), 1));
    return counter;
}

// Each axis of run-time length keys a generator of its own, so that an element's number does not
// depend on the lengths, and a stream can draw it.
static Node *build_bits(Builder *builder, int32_t source, Shape shape)
{
    SizePool *pool = builder->module->sizes;
    Node *bits = build_draws(builder, source, count_call(builder));
    const Size *number = size_constant(pool, 0), *one = size_constant(pool, 1);
    for (int d = 0; d < shape.rank; d++) {
        if (size_is_constant(shape.extents[d])) {
            number = size_add(size_multiply(number, shape.extents[d]), size_axis(pool, d));
            continue;
        }
        Shape line = shape;
        for (int other = 0; other < shape.rank; other++)
            line.extents[other] = other == d ? shape.extents[d] : one;
        bits = build_binary(builder, OP_RANDOM, bits,
                            build_index(builder, ELEMENT_I32, line, size_axis(pool, d)));
        shape.extents[d] = one;
    }
    return build_binary(builder, OP_RANDOM, bits, build_index(builder, ELEMENT_I32, shape, number));
}

// In [0, 1), from the 24 bits that f32 holds.
static Node *build_fraction(Builder *builder, Node *bits, Element element)
{
    Node *leading = build_with_constant(builder, OP_DIVIDE, bits, 1 << 7);
    return build_with_constant(builder, OP_MULTIPLY, build_cast(builder, leading, element),
                               0x1p-24);
}

// Normal numbers come by Box and Muller's method.
Node *build_noise(Builder *builder, int32_t source, Distribution distribution, Element element,
                  Shape shape)
{
    Node *bits = build_bits(builder, source, shape),
         *fraction = build_fraction(builder, bits, element);
    if (distribution == DISTRIBUTION_UNIFORM)
        return fraction;
    Node *log = build_unary(builder, OP_LOG1P, build_unary(builder, OP_NEGATE, fraction));
    Node *radius =
        build_unary(builder, OP_SQRT, build_with_constant(builder, OP_MULTIPLY, log, -2));
    Node *turns =
        build_fraction(builder, build_with_constant(builder, OP_RANDOM, bits, 0), element);
    return build_multiply(
        builder, radius,
        build_unary(builder, OP_COS, build_with_constant(builder, OP_MULTIPLY, turns, 2 * M_PI)));
}
