// Trains through libnnc as a program would. It reads table.csv, and prints nothing if all is well.
#include <libnnc.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                   \
    do {                                                                                   \
        if (!(condition)) {                                                                \
            printf("line %d: %s\n%s\n", __LINE__, #condition, nnc_messages_text(context)); \
            exit(1);                                                                       \
        }                                                                                  \
    } while (0)

static const char text[] = "input x: ff(2)\n"
                           "target t: ff(1)\n"
                           "output y = x -> dense(1, bias = false, init = 0)\n"
                           "metric error = mae(y, t)\n"
                           "train mse(y, t) with sgd(0.25)\n";

static nnc_context *context;

static bool stop_at_three(const nnc_epoch *epoch, void *data)
{
    ((double *)data)[epoch->epoch - 1] = epoch->training.loss;
    return epoch->epoch < 3;
}

static bool stop_at_once(const nnc_step *step, void *data)
{
    *(nnc_step *)data = *step;
    return false;
}

// Each step on both samples takes a quarter off the distance to the weights (1, 2).
static bool has_taken(const nnc_model *model, int steps)
{
    float weights[2];
    CHECK(model->library->get(model->instance, "y.weight", weights, sizeof weights) == NNC_OK);
    double part = 1 - pow(0.75, steps);
    return fabs(weights[0] - part) < 1e-6 && fabs(weights[1] - 2 * part) < 1e-6;
}

static void check_refusal(const nnc_model *model, nnc_training training, nnc_status status,
                          const char *words)
{
    CHECK(nnc_train(context, model, &training, NULL) == status);
    CHECK(strstr(nnc_messages_text(context), words));
}

// After five steps, the outputs are short of the targets 1 and 2 by the same share.
static void check_evaluation(const nnc_model *model, const nnc_array *arrays)
{
    double share = pow(0.75, 5);
    nnc_score score;
    nnc_metric_mean metrics[] = {{"error", 0}, {0}};
    nnc_evaluation evaluation = {arrays, .metrics = metrics};
    CHECK(nnc_evaluate(context, model, &evaluation, &score) == NNC_OK);
    CHECK(fabs(score.loss - 2.5 * share * share) < 1e-6 && isnan(score.accuracy));
    CHECK(fabs(metrics[0].mean - 1.5 * share) < 1e-6 && has_taken(model, 5));

    metrics[0].name = "eror";
    CHECK(nnc_evaluate(context, model, &evaluation, &score) == NNC_ERROR_ARGUMENT);
    CHECK(strstr(nnc_messages_text(context), "no metric 'eror'") && isnan(score.loss));
    CHECK(nnc_evaluate(context, model, &(nnc_evaluation){0}, NULL) == NNC_ERROR_ARGUMENT);
    CHECK(nnc_evaluate(context, NULL, &evaluation, NULL) == NNC_ERROR_ARGUMENT);
}

// The members start from weights of 0, so each one's loss is the square of its own target.
static void check_members(const nnc_options *options)
{
    nnc_model model;
    nnc_source source = {.text = "ensemble 2\n"
                                 "input x: ff(1, shared = true)\n"
                                 "target t: ff(1)\n"
                                 "output y = x -> dense(1, init = 0)\n"
                                 "train mse(y, t) with sgd(0.25)\n",
                         .options = (nnc_setting[]){{"-O0", NULL}, {0}}};
    CHECK(nnc_load(context, &source, options, &model) == NNC_OK);
    double x[] = {1}, t[] = {1, 3};
    nnc_array arrays[] = {
        {"x", x, NNC_F64, 2, {1, 1}, NULL}, {"t", t, NNC_F64, 3, {2, 1, 1}, NULL}, {0}};
    nnc_score score, members[2];
    nnc_evaluation evaluation = {arrays, .members = members};
    CHECK(nnc_evaluate(context, &model, &evaluation, &score) == NNC_OK);
    CHECK(members[0].loss == 1 && members[1].loss == 9 && score.loss == 5);
    nnc_unload(&model);
}

int main(void)
{
    context = nnc_context_create();
    nnc_model model;
    nnc_source source = {.text = text, .options = (nnc_setting[]){{"-O0", NULL}, {0}}};
    nnc_options options = NNC_DEFAULT_OPTIONS;
    options.device = NNC_DEVICE_CPU;
    CHECK(nnc_load(context, &source, &options, &model) == NNC_OK);

    double x[] = {1, 0, 0, 1}, losses[10];
    int32_t t[] = {1, 2};
    nnc_array arrays[] = {{"x", x, NNC_F64, 2, {2, 2}, NULL}, {"t", t, NNC_I32, 1, {2}, NULL}, {0}};
    nnc_outcome outcome;
    nnc_training training = {arrays, .callbacks = {.on_epoch = stop_at_three, .data = losses}};
    CHECK(nnc_train(context, &model, &training, &outcome) == NNC_OK);
    CHECK(outcome.stop == NNC_STOP_NONE && outcome.epochs == 3 && has_taken(&model, 3));
    CHECK(losses[0] == 2.5 && losses[1] == 2.5 * 0.75 * 0.75);

    nnc_setting files[] = {
        {"--data", "x=table.csv:a,b"}, {"--data", "t=table.csv:t"}, {"--epochs", "2"}, {0}};
    CHECK(nnc_train(context, &model, &(nnc_training){.options = files}, &outcome) == NNC_OK);
    CHECK(outcome.stop == NNC_STOP_EPOCHS && isnan(outcome.test.loss) && has_taken(&model, 5));
    check_evaluation(&model, arrays);
    check_members(&options);

    check_refusal(NULL, training, NNC_ERROR_ARGUMENT, "not loaded");
    check_refusal(&model, (nnc_training){arrays + 1, .options = NULL}, NNC_ERROR_ARGUMENT,
                  "given for x");
    check_refusal(&model, (nnc_training){arrays, .options = (nnc_setting[]){{"-O0", NULL}, {0}}},
                  NNC_ERROR_ARGUMENT, "already loaded");
    x[3] = NAN;
    check_refusal(&model, training, NNC_ERROR_DATA, "the array 'x', row 1");
    x[3] = 1;
    arrays[0].rank = -1;
    check_refusal(&model, training, NNC_ERROR_ARGUMENT, "impossible");
    arrays[0].rank = 2;
    CHECK(has_taken(&model, 5));

    nnc_step step;
    training = (nnc_training){arrays, (nnc_setting[]){{"--batch", "1"}, {0}},
                              .callbacks = {.on_step = stop_at_once, .data = &step}};
    CHECK(nnc_train(context, &model, &training, &outcome) == NNC_OK);
    CHECK(step.step == 1 && step.last_step == 20 && outcome.epochs == 0);

    nnc_unload(&model);
    nnc_context_destroy(context);
    return 0;
}
