// Inference on a whole dataset: in one call, in batches (--batch), or as a stream (--stream).
#pragma once

#include "train/data/dataset.h"

// Sets each output's `array` to its whole result. In batches, it has no data if --output names only
// others, or if it has a gallery, which is written as the work goes.
bool infer(const Dataset *dataset, DataBindingList outputs);
