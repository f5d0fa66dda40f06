// Gradients of gradients, against derivatives that are worked out on paper.
#include "ir/gradient/reverse.h"
#include "ir/interpret/interpret.h"
#include "ir/tensor/attention.h"
#include "tests/unit/suite.h"

#include <math.h>

enum { COUNT = 3 };
static const double given[COUNT] = {0.5, -1.25, 2};

static Builder builder;
static Node *x; // [1, 1, COUNT, 1]

static void set_up(void)
{
    Arena *arena = arena_create();
    Module *module = module_create(arena, size_pool_create(arena), "test", ELEMENT_F64);
    builder = (Builder){.module = module, .function = module_add_function(module, FUNCTION_RUN)};
    const Size *one = size_constant(module->sizes, 1);
    Shape shape = SHAPE(one, one, size_constant(module->sizes, COUNT), one);
    Variable *input = module_add_variable(module, "x", ROLE_CONSTANT, ELEMENT_F64, shape);
    input->data = given;
    x = build_load(&builder, input);
}

static void tear_down(void)
{
    arena_destroy(builder.module->arena);
}

static Gradient gradient_of(Node *y, Node *source)
{
    return build_gradient(&builder, y, (NodeList){&source, 1, 1}, NULL);
}

static const Number *evaluate(Node *node)
{
    Module *module = builder.module;
    Variable *output = module_add_variable(module, "y", ROLE_OUTPUT, node->element, node->shape);
    build_assign(&builder, output, node);
    Machine machine = {module->arena, module, .values.arena = module->arena};
    machine_run(&machine, builder.function);
    return machine_variable(&machine, output);
}

// With s = Σ sin x and y = s², the Hessian's row i sums to 2 cos xᵢ Σ cos x - 2 s sin xᵢ.
START_TEST(a_gradient_has_a_gradient)
{
    Node *sum = build_total(&builder, COMBINE_SUM, build_unary(&builder, OP_SIN, x));
    Node *first = gradient_of(build_multiply(&builder, sum, sum), x).of[0];
    const Number *second = evaluate(gradient_of(first, x).of[0]);
    double sines = 0, cosines = 0;
    for (int i = 0; i < COUNT; i++) {
        sines += sin(given[i]);
        cosines += cos(given[i]);
    }
    for (int i = 0; i < COUNT; i++)
        ck_assert_double_eq_tol(second[i].real,
                                2 * cos(given[i]) * cosines - 2 * sines * sin(given[i]), 1e-12);
}
END_TEST

// The running products sum to a + ab + abc, whose gradient sums to 1 + a + b + ab + ac + bc.
START_TEST(a_recurrence_is_differentiated_twice)
{
    Node *before =
        build_scan(&builder, build_constant(&builder, ELEMENT_F64, 1), x->shape, 2, false);
    Node *products = build_multiply(&builder, before, x);
    scan_set_next(before, products);
    const Number *second = evaluate(gradient_of(gradient_of(products, x).of[0], x).of[0]);
    ck_assert_double_eq_tol(second[0].real, 1 + given[1] + given[2], 1e-12);
    ck_assert_double_eq_tol(second[1].real, 1 + given[0] + given[2], 1e-12);
    ck_assert_double_eq_tol(second[2].real, given[0] + given[1], 1e-12);
}
END_TEST

START_TEST(any_value_can_be_a_source)
{
    Node *inner = build_unary(&builder, OP_EXP, x), *unused = build_unary(&builder, OP_COS, x);
    Node *y = build_multiply(&builder, inner, inner);
    ck_assert_ptr_null(gradient_of(y, unused).of[0]);
    ck_assert_double_eq_tol(evaluate(gradient_of(y, inner).of[0])[1].real, 2 * exp(given[1]),
                            1e-12);
}
END_TEST

START_TEST(what_has_no_gradient_is_named)
{
    Node *mix = build_attend(&builder, YIELD_MIX, 1, (Node *[ATTEND_MOST_OPERANDS]){x, x, x});
    Gradient first = gradient_of(mix, x);
    ck_assert_ptr_null(first.obstacle);
    ck_assert(yield_is_gradient(gradient_of(first.of[0], x).obstacle->yield));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_gradient_has_a_gradient);
    tcase_add_test(tests, a_recurrence_is_differentiated_twice);
    tcase_add_test(tests, any_value_can_be_a_source);
    tcase_add_test(tests, what_has_no_gradient_is_named);
}
