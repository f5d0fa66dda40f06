// What the files that train an instance offer each other.
#pragma once

#include "runtime/core/instance.h"

// To be called before kernels change the weights.
static inline nnc_status nnc_make_trainable(nnc_instance *instance)
{
    return instance->extras.store ? instance->extras.store->make_trainable(instance) : NNC_OK;
}

// Drops the sums of `standardize`, so that no more batches can be added.
void nnc_end_fitting(nnc_instance *instance);
// See nnc_training_calls.
nnc_status nnc_check_divergence(nnc_instance *instance, const char *steps);
