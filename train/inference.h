// Inference on a whole dataset: in one call, in batches (--batch), or as a stream (--stream).
#pragma once

#include "train/data/dataset.h"

// Sets each output's `array` to its whole result.
bool infer(const Dataset *dataset, DataBindingList outputs);
