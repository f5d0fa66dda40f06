// Scores a model's weights on some samples, as inference computes them.
#pragma once

#include "train/data/batches.h"

// `scores` has one for each of this rank's members. `means` has one for each of the `metrics`.
// Each is a mean over the batches, weighted by their sizes; or NaN if there are no samples.
bool score_batches(Batches *batches, nnc_score *scores, const nnc_metric *metrics, double *means);

// The model's, up to one with a NULL name.
nnc_metric *metrics_of(const Model *model);
size_t count_metrics(const nnc_metric *metrics);
