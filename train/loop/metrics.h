// The model's own measures, which a single model's evaluations leave beside its loss.
#pragma once

#include "driver/model.h"
#include "train/data/sampling.h"
#include "train/train.h"

// Up to one with a NULL name, and not yet measured.
nnc_metric *metrics_of(const Model *model);
// Adds the latest evaluation, whose samples are that share of the part. The first starts anew.
bool metrics_add(nnc_metric *metrics, const Model *model, SplitPart part, double share,
                 bool is_first);
