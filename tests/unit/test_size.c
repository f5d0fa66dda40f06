#include "ir/size/size.h"
#include "tests/unit/suite.h"

static SizePool *pool;
static const Size *batch, *steps;

static void set_up(void)
{
    pool = size_pool_create(arena_create());
    batch = symbol_create(pool, "batch", NULL)->value;
    steps = symbol_create(pool, "time", NULL)->value;
}

static void tear_down(void)
{
    arena_destroy(size_pool_arena(pool));
}

static const Size *axis(const char *name, const Size *extent)
{
    return symbol_create(pool, name, extent)->value;
}

START_TEST(two_halvings_equal_one_quartering)
{
    ck_assert_ptr_eq(size_over_up(size_over_up(steps, 2), 2), size_over_up(steps, 4));
    ck_assert_ptr_eq(size_plus(size_over(size_plus(steps, -1), 2), 1), size_over_up(steps, 2));
    ck_assert_str_eq(size_text(size_over_up(steps, 4)), "(time + 3) / 4");
}
END_TEST

START_TEST(a_reshape_and_its_inverse_cancel)
{
    const Size *length = size_plus(steps, -2);
    const Size *row = axis("row", batch), *column = axis("column", length);
    const Size *flat = size_add(size_multiply(row, length), column);
    ck_assert_ptr_eq(size_divide(flat, length), row);
    ck_assert_ptr_eq(size_modulo(flat, length), column);
}
END_TEST

START_TEST(a_causal_window_can_only_leave_at_the_front)
{
    const Size *position = axis("position", size_over_up(steps, 2));
    const Size *read =
        size_plus(size_add(size_times(position, 2), axis("tap", size_constant(pool, 3))), -2);
    ck_assert(size_is_below(read, steps));
    ck_assert(!size_is_below(size_plus(read, 1), steps));
    ck_assert(!size_is_nonnegative(read));
    ck_assert_str_eq(size_condition_code(read), "2 * position + tap >= 2");
    ck_assert_str_eq(size_code(size_over(size_plus(position, -1), 3)), "(position + 2) / 3 - 1");
}
END_TEST

START_TEST(a_tile_stays_inside_its_axis)
{
    const Size *start = size_times(axis("tile", size_over_up(batch, 8)), 8);
    const Size *height = size_minimum(size_constant(pool, 8), size_subtract(batch, start));
    ck_assert(size_is_below(size_add(start, axis("row", height)), batch));
    ck_assert_int_eq(size_upper_bound(height), 8);
    ck_assert_int_eq(size_upper_bound(start), INT64_MAX);
}
END_TEST

// ---- Random expressions, against plain arithmetic ----

typedef struct {
    const Size *symbols[3];
    int64_t values[3];
    uint32_t state;
} Trial;

static int64_t draw(Trial *trial, int64_t count)
{
    trial->state = trial->state * 1664525U + 1013904223U;
    return (trial->state >> 16) % count;
}

static int64_t value_in_trial(const Symbol *symbol, void *context)
{
    const Trial *trial = context;
    return trial->values[symbol->value == trial->symbols[0]   ? 0
                         : symbol->value == trial->symbols[1] ? 1
                                                              : 2];
}

static const Size *random_size(Trial *trial, int depth, int64_t *value)
{
    if (!depth) {
        int64_t which = draw(trial, 4);
        *value = which < 3 ? trial->values[which] : draw(trial, 13) - 4;
        return which < 3 ? trial->symbols[which] : size_constant(pool, *value);
    }
    int64_t a, b, operation = draw(trial, 8);
    const Size *left = random_size(trial, depth - 1, &a);
    const Size *right = random_size(trial, (int)draw(trial, depth), &b);
    if (operation >= 6) {
        b = operation == 6 ? draw(trial, 6) + 1 : trial->values[0];
        *value = a / b - (a % b < 0);
        return size_divide(left, operation == 6 ? size_constant(pool, b) : trial->symbols[0]);
    }
    const Size *(*const apply[])(const Size *, const Size *) = {
        size_add, size_add, size_subtract, size_multiply, size_minimum, size_maximum};
    *value = (int64_t[]){a + b, a + b, a - b, a * b, a < b ? a : b, a < b ? b : a}[operation];
    return apply[operation](left, right);
}

START_TEST(rewrites_and_proofs_agree_with_arithmetic)
{
    Trial trial = {{steps, axis("step", steps), axis("tap", size_constant(pool, 4))}, {0}, 1};
    for (int i = 0; i < 30000; i++) {
        trial.values[0] = draw(&trial, 9) + 1;
        trial.values[1] = draw(&trial, trial.values[0]);
        trial.values[2] = draw(&trial, 4);
        int64_t value;
        const Size *size = random_size(&trial, 3, &value);
        bool agrees = size_evaluate(size, value_in_trial, &trial) == value &&
                      (value >= 0 || !size_is_nonnegative(size)) &&
                      (value % 2 == 0 || !size_is_multiple(size, 2)) &&
                      size_lower_bound(size) <= value && value <= size_upper_bound(size);
        if (!agrees)
            ck_abort_msg("%s", size_text(size));
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, two_halvings_equal_one_quartering);
    tcase_add_test(tests, a_reshape_and_its_inverse_cancel);
    tcase_add_test(tests, a_causal_window_can_only_leave_at_the_front);
    tcase_add_test(tests, a_tile_stays_inside_its_axis);
    tcase_add_test(tests, rewrites_and_proofs_agree_with_arithmetic);
}
