// nnc evaluate: the loss, the accuracy and the metrics of some weights on some data.
#include "cli/commands/commands.h"
#include "train/evaluation.h"

#include <math.h>
#include <string.h>

static json_t *number_or_null(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static void set_score(json_t *record, const Model *model, nnc_score score)
{
    json_object_set_new(record, "loss", number_or_null(score.loss));
    if (model_classifies(model))
        json_object_set_new(record, "accuracy", number_or_null(score.accuracy));
}

static void print_json(const Model *model, const Evaluation *evaluation, json_t *comparison)
{
    json_t *record = json_pack("{ss sI}", "model", model->library->name, "samples",
                               (json_int_t)evaluation->samples);
    set_score(record, model, evaluation->score);
    json_t *metrics = json_object();
    for (size_t i = 0; evaluation->metrics[i].name; i++)
        json_object_set_new(metrics, evaluation->metrics[i].name,
                            number_or_null(evaluation->metric_means[i]));
    json_object_set_new(record, "metrics", metrics);
    if (model->library->members)
        json_object_set_new(record, "members", json_array());
    for (int64_t member = 0; member < model->library->members; member++) {
        json_t *own = json_object();
        set_score(own, model, evaluation->members[member]);
        json_array_append_new(json_object_get(record, "members"), own);
    }
    json_object_update(record, comparison);
    puts(json_text(model->context->arena, record));
}

static void print_lines(const Model *model, const Evaluation *evaluation)
{
    int width = (int)strlen("accuracy");
    for (const nnc_metric *metric = evaluation->metrics; metric->name; metric++)
        width = (int)strlen(metric->name) > width ? (int)strlen(metric->name) : width;
    printf("%-*s  %lld\n", width, "samples", (long long)evaluation->samples);
    if (model->library->members)
        printf("%-*s  %lld, whose mean follows\n", width, "members",
               (long long)model->library->members);
    printf("%-*s  %.6g\n", width, "loss", evaluation->score.loss);
    if (model_classifies(model))
        printf("%-*s  %.4f\n", width, "accuracy", evaluation->score.accuracy);
    for (size_t i = 0; evaluation->metrics[i].name; i++)
        printf("%-*s  %.6g\n", width, evaluation->metrics[i].name, evaluation->metric_means[i]);
}

static bool evaluate(Model *model)
{
    bool as_json = model->context->options.json;
    json_t *comparison = json_hold(json_object());
    Evaluation evaluation;
    bool done = evaluate_model(model, &evaluation, as_json ? comparison : NULL);
    if (done && as_json)
        print_json(model, &evaluation, comparison);
    else if (done)
        print_lines(model, &evaluation);
    json_let_go(comparison);
    return done;
}

bool command_evaluate(Context *context)
{
    return with_model(context, true, evaluate);
}
