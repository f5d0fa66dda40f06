// The triangle inequality, with eps in place of each divisor and the limit in place of a clipped
// gradient. That takes no root and no division. Nor does it wait for the norm or for Adam's
// corrections, so it shares their launches.
#include "passes/train/bound.h"

#include "passes/train/flaws.h"

#include <math.h>

// A gradient whose square is finite in f32 is below 2⁶⁴, and stays finite when divided by this.
static const double least_divisor = 0x1p-60;
static const double margin = 2; // for rounding

static bool is_adam(const Optimizer *optimizer)
{
    return optimizer->kind == OPTIMIZER_ADAM || optimizer->kind == OPTIMIZER_ADAMW;
}

// Adam's correction of the mean is greatest at the first step.
static double divisor_of(const Optimizer *optimizer)
{
    if (optimizer->kind == OPTIMIZER_SGD)
        return 1;
    return fmin(optimizer->epsilon, 1) * (is_adam(optimizer) ? 1 - optimizer->beta1 : 1);
}

bool update_has_bound(const Module *module, const Optimizer *optimizer)
{
    return !module->ensemble.members && divisor_of(optimizer) >= least_divisor;
}

static Node *magnitude(Builder *builder, Node *value)
{
    return build_unary(builder, OP_ABS, value);
}

static Node *scaled(Builder *builder, Node *value, double factor)
{
    return factor == 1 ? value : build_with_constant(builder, OP_MULTIPLY, value, fabs(factor));
}

// Of what is multiplied by the rate, and then subtracted from the weight.
static Node *bound_direction(Builder *builder, const Optimizer *optimizer, Node *gradient,
                             Node *mean)
{
    double gain = 1 / divisor_of(optimizer);
    Node *direction = scaled(builder, gradient, gain);
    if (!mean)
        return direction;
    return build_add(
        builder, direction,
        scaled(builder, magnitude(builder, mean), is_adam(optimizer) ? gain : optimizer->momentum));
}

Node *build_bounded_flaw(Builder *builder, UpdateInputs inputs)
{
    const Optimizer *optimizer = inputs.optimizer;
    Node *weight = magnitude(builder, inputs.weight),
         *gradient = magnitude(builder, inputs.gradient);
    if (optimizer->clip_norm != 0)
        gradient = build_add(
            builder,
            build_with_constant(builder, OP_MINIMUM, gradient, margin * optimizer->clip_norm),
            build_flaw(builder, gradient));
    Node *decay =
        optimizer->weight_decay != 0 ? scaled(builder, weight, optimizer->weight_decay) : NULL;
    if (decay && optimizer->kind != OPTIMIZER_ADAMW)
        gradient = build_add(builder, gradient, decay);
    Node *direction = bound_direction(builder, optimizer, gradient, inputs.mean);
    if (decay && optimizer->kind == OPTIMIZER_ADAMW)
        direction = build_add(builder, direction, decay);
    // The weight itself takes no margin: a mask may be the lowest number there is.
    Node *change = magnitude(
        builder, build_multiply(builder, scaled(builder, direction, margin), inputs.rate));
    Node *bound = build_add(builder, weight, change);
    if (inputs.mean_square) { // a file may hold a negative one, which has no root
        Node *old = inputs.mean_square;
        Node *square = build_add(builder, old, build_multiply(builder, gradient, gradient));
        bound = build_select(builder, build_with_constant(builder, OP_LESS, old, 0),
                             build_constant(builder, old->element, NAN),
                             build_add(builder, bound, scaled(builder, square, margin)));
    }
    return build_flaw(builder, bound);
}
