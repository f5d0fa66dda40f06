// Dynamic loss scaling. Cotangents are often below the range of f16, so the backward pass starts
// from a large power of two, and the gradients are divided by it. A step that overflows is skipped,
// and halves the scale.
//
// Assumes no gradients yet. Guarantees the state from which differentiate and add-update do this.
#include "passes/precision/loss_scale.h"

#include "passes/passes.h"

#include <math.h>

// The first leaves room for cotangents up to 16, so that a mean loss seldom skips its first steps.
// The most brings a mean over 2²⁴ terms to 1, and is reached only where nothing is rounded to f16.
static const double first_scale = 0x1p12, least_scale = 0x1p-12, most_scale = 0x1p24;

// Steps between doublings: few until the first overflow has found the limit, then so many that
// finding it again costs one step in a thousand.
enum { SEARCHING_INTERVAL = 16, SETTLED_INTERVAL = 1024 };

// Above the number of any parameter, and low enough for their sum to be exact in f32.
enum { OVERFLOW_MARK = 1 << 23 };

// A full-batch optimizer cannot skip a step.
void scale_loss(Module *module)
{
    OptimizerKind optimizer = module->optimizer.kind;
    if (!module_function(module, FUNCTION_GRADIENT) || optimizer == OPTIMIZER_NONE ||
        optimizer_is_full_batch(optimizer))
        return;
    module_add_variable(module, STATE_LOSS_SCALE, ROLE_STATE, module->real, (Shape){0})
        ->initial.first = first_scale;
    module_add_variable(module, STATE_SKIPPED, ROLE_STATE, ELEMENT_I32, (Shape){0});
}

Node *load_loss_scale(Builder *builder)
{
    Variable *scale = module_find_variable(builder->module, STATE_LOSS_SCALE);
    return scale ? build_load(builder, scale) : NULL;
}

// The update looks, and not the backward pass, so that ranks that add their gradients agree.
Node *mark_overflow(Builder *builder, Node *blame, Node *gradient)
{
    Node *finite =
        build_with_constant(builder, OP_LESS, build_unary(builder, OP_ABS, gradient), INFINITY);
    return build_select(builder, finite, blame,
                        build_with_constant(builder, OP_ADD, blame, OVERFLOW_MARK));
}

static Node *grown_scale(Builder *builder, Node *scale, Node *skipped, Node *step)
{
    Node *interval = build_select(builder, build_with_constant(builder, OP_EQUAL, skipped, 0),
                                  build_constant(builder, ELEMENT_I32, SEARCHING_INTERVAL),
                                  build_constant(builder, ELEMENT_I32, SETTLED_INTERVAL));
    Node *whole = build_multiply(builder, build_divide(builder, step, interval), interval);
    Node *doubled = build_with_constant(
        builder, OP_MINIMUM, build_with_constant(builder, OP_MULTIPLY, scale, 2), most_scale);
    return build_select(builder, build_binary(builder, OP_EQUAL, whole, step), doubled, scale);
}

Overflow adjust_loss_scale(Builder *builder, Node *blame, Node *step, Node *taken)
{
    Node *scale = load_loss_scale(builder);
    Node *skipped = build_load(builder, module_find_variable(builder->module, STATE_SKIPPED));
    Node *finite = build_with_constant(builder, OP_LESS, blame, OVERFLOW_MARK);
    Node *overflowed = build_binary(builder, OP_MINIMUM, taken, build_not(builder, finite));
    Node *at_least = build_with_constant(builder, OP_LESS_EQUAL, scale, least_scale);

    // Training that goes on after a hopeless step must not be left with the least scale.
    Node *shrunk =
        build_select(builder, at_least, build_constant(builder, scale->element, first_scale),
                     build_with_constant(builder, OP_MULTIPLY, scale, 0.5));
    Node *next = build_select(builder, finite, grown_scale(builder, scale, skipped, step), shrunk);
    build_assign(builder, scale->variable, build_select(builder, taken, next, scale));
    Node *skips = build_binary(builder, OP_MINIMUM, overflowed, build_not(builder, at_least));
    Node *count = build_add(builder, skipped, build_cast(builder, skips, ELEMENT_I32));
    build_assign(builder, skipped->variable,
                 build_with_constant(builder, OP_MINIMUM, count, MOST_SKIPPED));
    return (Overflow){
        finite, build_binary(builder, OP_MINIMUM, overflowed, at_least),
        build_select(builder, finite, blame,
                     build_with_constant(builder, OP_SUBTRACT, blame, OVERFLOW_MARK))};
}
