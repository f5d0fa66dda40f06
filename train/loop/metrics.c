#include "train/loop/metrics.h"

#include "train/ensemble/cohort.h"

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

bool metrics_add(nnc_metric *metrics, const Model *model, SplitPart part, double share,
                 bool is_first)
{
    if (part != PART_SAMPLED && part != PART_VALIDATION)
        return true;
    for (nnc_metric *metric = metrics; metric->name; metric++) {
        double value, *mean = part == PART_SAMPLED ? &metric->training : &metric->validation;
        // Its name is the end of its variable's.
        if (!get_each(model, metric->name - strlen(prefix), &value))
            return false;
        *mean = (is_first ? 0 : *mean) + share * value;
    }
    return true;
}
