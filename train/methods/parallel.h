// Data-parallel training of one model: each rank takes its share of every batch.
#pragma once

#include "train/data/batches.h"

typedef struct Parallel Parallel;

// Returns NULL after an error, such as a loss that cannot be shared out.
Parallel *parallel_create(Batches *batches);
// As batches_call is for NNC_ENTRY_TRAIN_STEP, and with the same loss on every rank.
bool parallel_step(Parallel *parallel, int64_t number);
