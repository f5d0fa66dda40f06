// Scaled conjugate gradient (Møller, Neural Networks 6, 1993), with the paper's symbols.
#include "passes/train/search.h"

// What the last proposal was made from.
typedef struct {
    Node *direction; // p
    Node *curvature; // δ: pᵀ(H + λI)p
    Node *descent;   // μ: −pᵀg
    Node *damping;   // λ
} Line;

// Δ: the fall in the loss, over the fall that the quadratic model promised.
static Node *find_agreement(Search *search, const Line *line)
{
    Builder *builder = search->builder;
    Node *fall = build_subtract(builder, search->old.loss, search->trial.loss);
    Node *promise = build_multiply(builder, line->descent,
                                   build_divide(builder, line->descent, line->curvature));
    Node *ratio = build_divide(builder, build_add(builder, fall, fall), promise);
    return build_select(builder, build_is_finite(builder, ratio), ratio,
                        build_constant(builder, ratio->element, -1));
}

static Node *next_direction(Search *search, const Line *line)
{
    Builder *builder = search->builder;
    Node *gradient = search->trial.gradient;
    Node *turn = build_subtract(builder, gradient, search->old.gradient);
    Node *beta = build_divide(builder, build_dot(builder, gradient, turn), line->descent);
    Node *conjugate =
        build_subtract(builder, build_multiply(builder, beta, line->direction), gradient);

    // After as many steps as there are weights, the directions start afresh.
    Node *length = build_size(builder, ELEMENT_I32, search->length);
    Node *whole = build_multiply(builder, build_divide(builder, search->step, length), length);
    Node *fresh = build_select(builder, build_binary(builder, OP_EQUAL, whole, search->step),
                               build_unary(builder, OP_NEGATE, gradient), conjugate);
    return build_select(builder, search->accepted, fresh, line->direction);
}

static Node *next_damping(Search *search, const Line *line, Node *agreement)
{
    Builder *builder = search->builder;
    Node *shortfall =
        build_subtract(builder, build_constant(builder, agreement->element, 1), agreement);
    Node *rise = build_divide(builder, build_multiply(builder, line->curvature, shortfall),
                              build_dot(builder, line->direction, line->direction));
    Node *damping =
        build_select(builder, build_with_constant(builder, OP_LESS, agreement, 0.75), line->damping,
                     build_with_constant(builder, OP_MULTIPLY, line->damping, 0.25));
    damping = build_select(builder, build_with_constant(builder, OP_LESS, agreement, 0.25),
                           build_add(builder, damping, rise), damping);
    return build_select(builder, search->first,
                        search_setting(search, "lambda", builder->module->optimizer.damping),
                        damping);
}

// pᵀHp, from the change in the gradient a short way along p.
static Node *probe_curvature(Search *search, Node *direction, Node *squared_length)
{
    Builder *builder = search->builder;
    Node *sigma =
        build_divide(builder, search_setting(search, "sigma", builder->module->optimizer.sigma),
                     build_unary(builder, OP_SQRT, squared_length));
    SearchPoint probe = search_measure(
        search, build_add(builder, search->now.weights, build_multiply(builder, sigma, direction)));
    Node *turn = build_subtract(builder, probe.gradient, search->now.gradient);
    return build_divide(builder, build_dot(builder, direction, turn), sigma);
}

// Fills in the curvature, and raises the damping if that is needed to make it positive.
static void scale_curvature(Search *search, const Line *old, Line *line)
{
    Builder *builder = search->builder;
    Node *squared_length = build_dot(builder, line->direction, line->direction);
    Node *damped = build_multiply(builder, line->damping, squared_length);
    Node *known = build_subtract(builder, old->curvature,
                                 build_multiply(builder, old->damping, squared_length));
    Node *bare = build_select(builder, search->accepted,
                              probe_curvature(search, line->direction, squared_length), known);
    Node *curvature = build_add(builder, bare, damped);
    Node *indefinite = build_with_constant(builder, OP_LESS_EQUAL, curvature, 0);
    Node *mirrored = build_unary(builder, OP_NEGATE, bare);
    Node *raised = build_divide(builder, build_add(builder, mirrored, mirrored), squared_length);
    line->curvature = build_select(builder, indefinite, mirrored, curvature);
    line->damping = build_select(builder, indefinite, raised, line->damping);
}

Proposal propose_by_scg(Search *search)
{
    Builder *builder = search->builder;
    Line old = {search_recall(search, "direction", SHAPE(search->length)),
                search_recall(search, "curvature", (Shape){0}),
                search_recall(search, "descent", (Shape){0}),
                search_recall(search, "damping", (Shape){0})};
    Node *agreement = find_agreement(search, &old);
    search_move(search, build_not(builder, build_with_constant(builder, OP_LESS, agreement, 0)));

    Line line = {.direction = next_direction(search, &old)};
    line.damping = next_damping(search, &old, agreement);
    scale_curvature(search, &old, &line);
    line.descent =
        build_unary(builder, OP_NEGATE, build_dot(builder, line.direction, search->now.gradient));
    search_keep(search, old.direction, line.direction);
    search_keep(search, old.curvature, line.curvature);
    search_keep(search, old.descent, line.descent);
    search_keep(search, old.damping, line.damping);
    Node *alpha = build_divide(builder, line.descent, line.curvature);
    return (Proposal){build_multiply(builder, alpha, line.direction),
                      build_not(builder, build_is_finite(builder, line.damping))};
}
