// Training through the typed calls: steps, gradients, divergence and `standardize`.
#include "scaled.h"
#include "tests/c_api/common.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

// The line gives 0.5 and 3.5 here, so the errors are 1 and 2. The loss is then 2.5, and its
// gradient is (5, 4) for the weights and 3 for the bias.
static const float x[] = {1, 2, 2, 1}, t[] = {-0.5F, 1.5F};

static void assert_variables(line_model *line, const char *weight, const char *bias, float first,
                             float second, float third)
{
    float values[3];
    ASSERT_OK(line, line_get(line, weight, values, 2 * sizeof(float)));
    ASSERT_OK(line, line_get(line, bias, values + 2, sizeof(float)));
    assert_close(values, (float[]){first, second, third}, 3);
}

static void assert_weights(line_model *line, float first, float second, float bias)
{
    assert_variables(line, "y.weight", "y.bias", first, second, bias);
}

START_TEST(a_step_is_the_gradient_then_the_update)
{
    line_model *whole = make_line(), *parts = make_line();
    float losses[3], y[2];
    ASSERT_OK(line, line_evaluate(parts, 2, x, t, &losses[0]));
    ASSERT_OK(line, line_gradient(parts, 2, x, t, &losses[1]));
    assert_variables(parts, "y.weight.gradient", "y.bias.gradient", 5, 4, 3);
    assert_weights(parts, 2, -1, 0.5F);
    ASSERT_OK(line, line_update(parts));
    assert_weights(parts, 0.75F, -2, -0.25F);

    ASSERT_OK(line, line_run(whole, 2, x, y));
    ASSERT_OK(line, line_train_step(whole, 2, x, t, &losses[2]));
    assert_close(losses, (float[]){2.5F, 2.5F, 2.5F}, 3);
    ASSERT_OK(line, line_run(whole, 2, x, y));
    assert_close(y, (float[]){-3.5F, -0.75F}, 2);
    line_destroy(whole);
    line_destroy(parts);
}
END_TEST

START_TEST(many_steps_are_single_steps)
{
    line_model *many = make_line(), *single = make_line();
    float results[2][3];
    ASSERT_FAILS(line, line_train_steps(many, 0, 2, x, t, NULL), NNC_ERROR_ARGUMENT, "at least 1");
    ASSERT_OK(line, line_train_steps(many, 3, 2, x, t, &results[0][2]));
    for (int step = 0; step < 3; step++)
        ASSERT_OK(line, line_train_step(single, 2, x, t, &results[1][2]));
    ASSERT_OK(line, line_run(many, 2, x, results[0]));
    ASSERT_OK(line, line_run(single, 2, x, results[1]));
    ck_assert_mem_eq(results[0], results[1], sizeof results[0]);
    line_destroy(many);
    line_destroy(single);
}
END_TEST

START_TEST(the_rate_and_the_flat_gradients_can_be_changed)
{
    line_model *line = make_line();
    ASSERT_OK(line, line_gradient(line, 2, x, t, NULL));
    size_t count;
    float *gradients = line_gradients(line, &count), *copy = make_data(count, 0);
    nnc_instance *instance = (nnc_instance *)line;
    ASSERT_OK(line, line_descriptor()->copy(instance, copy, gradients, count * sizeof *copy));
    for (size_t i = 0; i < count; i++)
        copy[i] *= -2;
    ASSERT_OK(line, line_descriptor()->copy(instance, gradients, copy, count * sizeof *copy));
    ASSERT_FAILS(line, line_set_learning_rate(line, NAN), NNC_ERROR_ARGUMENT, "cannot be nan");
    ASSERT_OK(line, line_set_learning_rate(line, 0.5));
    ASSERT_OK(line, line_update(line));
    assert_weights(line, 7, 3, 3.5F);
    free(copy);
    line_destroy(line);
}
END_TEST

START_TEST(no_samples_give_no_gradient_and_no_step)
{
    line_model *line = make_line();
    float loss = 0;
    ASSERT_OK(line, line_gradient(line, 2, x, t, NULL));
    ASSERT_OK(line, line_train_step(line, 0, NULL, NULL, &loss));
    ck_assert(isnan(loss));
    assert_weights(line, 2, -1, 0.5F);
    ASSERT_OK(line, line_gradient(line, 0, NULL, NULL, NULL));
    assert_variables(line, "y.weight.gradient", "y.bias.gradient", 0, 0, 0);
    line_destroy(line);
}
END_TEST

START_TEST(divergence_is_reported_with_its_step_and_keeps_the_weights)
{
    line_model *line = make_line();
    ASSERT_OK(line, line_train_step(line, 2, x, t, NULL));
    nnc_status status = line_train_step(line, 2, x, (float[]){1, INFINITY}, NULL);
    if (on_cuda()) {
        // Nothing was read back, so the host learns of it later; steps until then do nothing.
        ck_assert_int_eq(status, NNC_OK);
        ASSERT_OK(line, line_train_step(line, 2, x, t, NULL));
        status = line_wait(line);
    }
    ASSERT_FAILS(line, status, NNC_ERROR_DIVERGED, "at step 2");
    assert_weights(line, 0.75F, -2, -0.25F);

    float loss;
    int32_t step;
    ASSERT_OK(line, line_train_step(line, 2, x, t, &loss));
    ASSERT_OK(line, line_get(line, "training.step", &step, sizeof step));
    ck_assert_int_eq(step, 2);
    line_destroy(line);
}
END_TEST

START_TEST(saving_reports_a_queued_error_and_writes_nothing)
{
    line_model *line = make_line();
    const char *path = "after_divergence.safetensors";
    remove(path);
    nnc_status status = line_train_step(line, 2, x, (float[]){1, INFINITY}, NULL);
    if (on_cuda()) {
        ck_assert_int_eq(status, NNC_OK);
        status = line_save(line, path);
    }
    ASSERT_FAILS(line, status, NNC_ERROR_DIVERGED, "at step 1");
    ck_assert_int_ne(remove(path), 0);
    ASSERT_OK(line, line_save(line, path));
    ck_assert_int_eq(remove(path), 0);
    line_destroy(line);
}
END_TEST

START_TEST(a_bad_label_is_named_wherever_it_lies)
{
    net_model *net = make_net(0);
    nnc_instance *instance = (nnc_instance *)net;
    float *signal = make_data(BATCH * TIME * FEATURES, 0), loss;
    const int32_t labels[BATCH] = {0, 1, 2, 2, 3, -1};
    ASSERT_FAILS(net, net_train_step(net, BATCH, TIME, signal, labels, &loss), NNC_ERROR_DATA,
                 "sample 4 of label has the label 3, outside 0 to 2");
    ck_assert(!net_is_trained(net));

    void *on_device;
    ASSERT_OK(net, net_descriptor()->allocate(instance, sizeof labels, &on_device));
    ASSERT_OK(net, net_descriptor()->copy(instance, on_device, labels, sizeof labels));
    ASSERT_FAILS(net, net_evaluate(net, BATCH, TIME, signal, on_device, &loss), NNC_ERROR_DATA,
                 "sample 4");
    ASSERT_OK(net, net_evaluate(net, 4, TIME, signal, on_device, &loss));
    net_descriptor()->release(instance, on_device);
    free(signal);
    net_destroy(net);
}
END_TEST

START_TEST(nothing_is_learnt_from_a_bad_label)
{
    net_model *net = make_net(0);
    nnc_instance *instance = (nnc_instance *)net;
    float *signal = make_data(BATCH * TIME * FEATURES, 0);
    float before[BATCH * CLASSES], after[BATCH * CLASSES];
    const int32_t labels[BATCH] = {0, 1, 2, 2, 3, 0};
    void *on_device;
    ASSERT_OK(net, net_descriptor()->allocate(instance, sizeof labels, &on_device));
    ASSERT_OK(net, net_descriptor()->copy(instance, on_device, labels, sizeof labels));
    run_net(net, before);

    nnc_status status = net_train_step(net, BATCH, TIME, signal, on_device, NULL);
    if (on_cuda()) {
        ck_assert_int_eq(status, NNC_OK);
        ASSERT_OK(net, net_train_step(net, 4, TIME, signal, on_device, NULL));
        status = net_wait(net);
    }
    ASSERT_FAILS(net, status, NNC_ERROR_DATA, "sample 4");
    run_net(net, after);
    ck_assert_mem_eq(after, before, sizeof before);

    step_net(net, 0);
    run_net(net, after);
    ck_assert_mem_ne(after, before, sizeof before);
    net_descriptor()->release(instance, on_device);
    free(signal);
    net_destroy(net);
}
END_TEST

static scaled_model *make_scaled(void)
{
    scaled_model *scaled;
    nnc_options options = test_options();
    ASSERT_OK(scaled, scaled_create(&scaled, &options));
    return scaled;
}

// Over both batches, the first feature is 50000 to 50003 and the second never varies.
static const float first_batch[] = {50000, 7}, second_batch[] = {50001, 7, 50002, 7, 50003, 7};

static void assert_standardizes(scaled_model *scaled)
{
    float z[6], y, statistics[2];
    ASSERT_OK(scaled, scaled_run(scaled, 1, 1, (float[]){50001.5F, 9}, z, &y));
    ck_assert(fabsf(z[0]) < 0.01F && fabsf(z[1] - 2) < 1e-5F);
    ASSERT_OK(scaled, scaled_get(scaled, "x.std", statistics, sizeof statistics));
    assert_close(statistics, (float[]){sqrtf(1.25F), 1}, 2);
    ASSERT_OK(scaled, scaled_get(scaled, "t.mean", &statistics[0], sizeof(float)));
    ASSERT_OK(scaled, scaled_get(scaled, "t.std", &statistics[1], sizeof(float)));
    assert_close(statistics, (float[]){20, 10}, 2);
}

START_TEST(standardize_is_fitted_once_and_saved)
{
    scaled_model *scaled = make_scaled(), *other = make_scaled();
    float z[2], y;
    ASSERT_FAILS(scaled, scaled_run(scaled, 1, 1, first_batch, z, &y), NNC_ERROR_STATE,
                 "not fitted");
    ASSERT_OK(scaled, scaled_save(scaled, "unfitted.safetensors"));
    ASSERT_OK(scaled, scaled_load(other, "unfitted.safetensors"));
    ck_assert(!scaled_is_fitted(other));

    ASSERT_OK(scaled, scaled_fit(scaled, 1, 1, first_batch, &(float){10}));
    ASSERT_OK(scaled, scaled_fit(scaled, 1, 3, second_batch, &(float){30}));
    ASSERT_OK(scaled, scaled_train_step(scaled, 1, 3, second_batch, &(float){30}, NULL));
    ASSERT_FAILS(scaled, scaled_fit(scaled, 1, 1, first_batch, &(float){10}), NNC_ERROR_STATE,
                 "already fitted");
    assert_standardizes(scaled);

    ASSERT_OK(scaled, scaled_save(scaled, "fitted.safetensors"));
    ASSERT_OK(scaled, scaled_load(other, "fitted.safetensors"));
    assert_standardizes(other);
    scaled_destroy(scaled);
    scaled_destroy(other);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_step_is_the_gradient_then_the_update);
    tcase_add_test(tests, many_steps_are_single_steps);
    tcase_add_test(tests, the_rate_and_the_flat_gradients_can_be_changed);
    tcase_add_test(tests, no_samples_give_no_gradient_and_no_step);
    tcase_add_test(tests, divergence_is_reported_with_its_step_and_keeps_the_weights);
    tcase_add_test(tests, saving_reports_a_queued_error_and_writes_nothing);
    tcase_add_test(tests, a_bad_label_is_named_wherever_it_lies);
    tcase_add_test(tests, nothing_is_learnt_from_a_bad_label);
    tcase_add_test(tests, standardize_is_fitted_once_and_saved);
}
