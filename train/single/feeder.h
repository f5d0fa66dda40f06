// Brings batches of samples from the data files to the device.
#pragma once

#include "train/data/dataset.h"
#include "train/single/sampling.h"

typedef struct Feeder Feeder;

// `capacity` is the most samples in a batch. `shuffled` says that batches will not be in order.
Feeder *feeder_create(const Dataset *dataset, Subset subset, int64_t capacity, bool shuffled);
void feeder_destroy(Feeder *feeder);

// The tensors for a call on the samples at `places` in the subset, valid until the next.
// Returns NULL after an error.
void *const *feeder_batch(Feeder *feeder, const int64_t *places, int64_t count);
