// The training loop of nnc train.
#pragma once

#include "train/data/dataset.h"
#include "train/single/checkpoint.h"

// Trains on from `standing` until a reason to stop, and leaves the weights to keep in the -o file.
bool train_on(const Dataset *dataset, Standing standing);
