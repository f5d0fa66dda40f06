// Data-parallel training of one model: each rank takes its share of every batch.
#pragma once

#include "train/single/pass.h"

typedef struct Parallel Parallel;

// Returns NULL after an error, such as a loss that cannot be shared out.
Parallel *parallel_create(Pass *pass);
// As pass_call is for NNC_ENTRY_TRAIN_STEP, and with the same result on every rank.
nnc_status parallel_step(Parallel *parallel, int64_t done, double *loss);
