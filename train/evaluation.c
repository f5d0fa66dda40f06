#include "train/evaluation.h"

#include "train/report/comparison.h"

#include <math.h>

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

static bool score_dataset(const Dataset *dataset, Evaluation *evaluation, json_t *record)
{
    const Model *model = dataset->model;
    Context *context = model->context;
    Arena *arena = context->arena;
    if (dataset->samples == 0)
        return fail(context, "the data has no samples");
    Cohort cohort = cohort_create(model);
    Subset all = {count_up(arena, dataset->samples), dataset->samples};
    Subset *subsets = NEW_ARRAY(arena, Subset, (size_t)cohort.total);
    for (int64_t member = 0; member < cohort.total; member++)
        subsets[member] = all;
    *evaluation = (Evaluation){.samples = dataset->samples,
                               .members = NEW_ARRAY(arena, nnc_score, (size_t)cohort.total),
                               .metrics = metrics_of(model)};
    evaluation->metric_means = NEW_ARRAY(arena, double, count_metrics(evaluation->metrics));
    Batches batches;
    bool scored =
        batches_create(&batches, dataset, &cohort, subsets, NNC_ENTRY_EVALUATE, false) &&
        score_batches(&batches, evaluation->members, evaluation->metrics, evaluation->metric_means);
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
