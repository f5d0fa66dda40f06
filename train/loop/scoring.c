#include "train/loop/scoring.h"

#include <math.h>
#include <string.h>

static const char prefix[] = "training.metric.";

nnc_metric *metrics_of(const Model *model)
{
    Arena *arena = model->context->arena;
    LIST(nnc_metric) metrics = {0};
    for (int i = 0; i < model->library->variable_count; i++) {
        const nnc_variable *variable = &model->library->variables[i];
        if (strncmp(variable->name, prefix, strlen(prefix)) == 0 && variable->rank == 0)
            LIST_PUSH(arena, metrics, (nnc_metric){variable->name + strlen(prefix), NAN, NAN});
    }
    LIST_PUSH(arena, metrics, (nnc_metric){0});
    return metrics.items;
}

size_t count_metrics(const nnc_metric *metrics)
{
    size_t count = 0;
    while (metrics[count].name)
        count++;
    return count;
}

// Only a single model has any.
static bool add_metrics(const Model *model, const nnc_metric *metrics, double share, double *means)
{
    for (size_t i = 0; metrics[i].name; i++) {
        double value;
        // Its name is the end of its variable's.
        if (!get_each(model, metrics[i].name - strlen(prefix), &value))
            return false;
        means[i] += share * value;
    }
    return true;
}

bool score_batches(Batches *batches, nnc_score *scores, const nnc_metric *metrics, double *means)
{
    const Cohort *cohort = batches->cohort;
    double start = batches->count ? 0 : NAN;
    for (int64_t i = 0; i < cohort->count; i++)
        scores[i] = (nnc_score){start, start};
    for (size_t i = 0; metrics[i].name; i++)
        means[i] = start;
    for (int64_t number = 0; number < batches->count; number++) {
        if (!batches_call(batches, NNC_ENTRY_EVALUATE, number) ||
            !read_accuracies(cohort, batches->accuracies))
            return false;
        for (int64_t i = 0; i < cohort->count; i++) {
            double share = batches->samples[i] / (double)batches->subsets[i].count;
            if (share == 0)
                continue;
            scores[i].loss +=
                share * (isfinite(batches->losses[i]) ? batches->losses[i] : INFINITY);
            scores[i].accuracy += share * batches->accuracies[i];
            if (!add_metrics(cohort->model, metrics, share, means))
                return false;
        }
    }
    return true;
}
