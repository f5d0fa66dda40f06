// Scores a model's weights on the data that --data names.
#pragma once

#include "train/loop/scoring.h"

typedef struct {
    int64_t samples;
    nnc_score score;    // of an ensemble, the mean over the members whose loss is finite
    nnc_score *members; // one, for a single model
    const nnc_metric *metrics;
    double *metric_means;
} Evaluation;

// Unless `record` is NULL, it gains the outputs' comparison with the truth.
bool evaluate_model(Model *model, Evaluation *evaluation, json_t *record);
