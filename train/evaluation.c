#include "train/evaluation.h"

#include "driver/call.h"
#include "support/rescue.h"
#include "train/report/comparison.h"
#include "train/request.h"

#include <math.h>
#include <string.h>

static bool take_mean(Context *context, Evaluation *evaluation, int64_t members)
{
    nnc_score sum = {0, 0};
    int64_t finite = 0;
    for (int64_t i = 0; i < members; i++) {
        if (!isfinite(evaluation->members[i].loss))
            continue;
        sum.loss += evaluation->members[i].loss;
        sum.accuracy += evaluation->members[i].accuracy;
        finite++;
    }
    if (finite == 0)
        return fail(context, "the loss is not finite on this data");
    if (finite < members)
        report_warning(&context->diagnostics, (Span){0},
                       "the loss of %lld of the %lld members is not finite, and is left out",
                       (long long)(members - finite), (long long)members);
    evaluation->score = (nnc_score){sum.loss / (double)finite, sum.accuracy / (double)finite};
    return true;
}

static void release_batches(void *batches)
{
    batches_destroy(batches);
}

static bool score_dataset(const Dataset *dataset, Evaluation *evaluation, json_t *record)
{
    const Model *model = dataset->model;
    Context *context = model->context;
    Arena *arena = context->arena;
    Cohort cohort = cohort_create(model);
    Subset all = {count_up(arena, dataset->samples), dataset->samples};
    Subset *subsets = NEW_ARRAY(arena, Subset, (size_t)cohort.total);
    for (int64_t member = 0; member < cohort.total; member++)
        subsets[member] = all;
    *evaluation = (Evaluation){.samples = dataset->samples,
                               .members = NEW_ARRAY(arena, nnc_score, (size_t)cohort.total),
                               .metrics = metrics_of(model)};
    evaluation->metric_means = NEW_ARRAY(arena, double, count_metrics(evaluation->metrics));
    if (dataset->samples == 0)
        return fail(context, "the data has no samples");
    Batches batches = {0};
    rescue_add(release_batches, &batches);
    bool scored =
        batches_create(&batches, dataset, &cohort, subsets, NNC_ENTRY_EVALUATE, false) &&
        score_batches(&batches, evaluation->members, evaluation->metrics, evaluation->metric_means);
    rescue_forget(&batches);
    batches_destroy(&batches);
    return scored && take_mean(context, evaluation, cohort.total) &&
           (!record || compare_with_truth(dataset, all, NULL, record));
}

bool evaluate_model(Model *model, Evaluation *evaluation, json_t *record)
{
    Dataset dataset;
    DataRequest request = {NNC_ENTRY_TRAIN_STEP, "--data", model->context->options.data, false};
    bool done =
        dataset_open(&dataset, model, request) && score_dataset(&dataset, evaluation, record);
    dataset_close(&dataset);
    if (done)
        warn_if_untrained(model);
    return done;
}

// ---- The public call ----

typedef struct {
    const nnc_model *model;
    const nnc_evaluation *given;
    nnc_score *score;
} EvaluationRequest;

static bool give_mean(Context *context, const Evaluation *evaluation, nnc_metric_mean *wanted)
{
    for (size_t i = 0; evaluation->metrics[i].name; i++)
        if (strcmp(evaluation->metrics[i].name, wanted->name) == 0) {
            wanted->mean = evaluation->metric_means[i];
            return true;
        }
    return misuse(context, "the model has no metric '%s'", wanted->name);
}

static bool evaluate_for_caller(Context *context, void *data)
{
    const EvaluationRequest *request = data;
    const nnc_evaluation *given = request->given;
    if (!given)
        return misuse(context, "the evaluation is NULL");
    if (!take_request(context, request->model, given->arrays, given->options))
        return false;
    Model model = call_model(context, request->model);
    Evaluation evaluation;
    if (!evaluate_model(&model, &evaluation, NULL))
        return false;
    for (nnc_metric_mean *wanted = given->metrics; wanted && wanted->name; wanted++)
        if (!give_mean(context, &evaluation, wanted))
            return false;
    for (int64_t member = 0; given->members && member < model.library->members; member++)
        given->members[member] = evaluation.members[member];
    if (request->score)
        *request->score = evaluation.score;
    return true;
}

nnc_status nnc_evaluate(nnc_context *context, const nnc_model *model,
                        const nnc_evaluation *evaluation, nnc_score *score)
{
    if (score)
        *score = (nnc_score){NAN, NAN};
    return call_run(context, COMMAND_EVALUATE, evaluate_for_caller,
                    &(EvaluationRequest){model, evaluation, score});
}
