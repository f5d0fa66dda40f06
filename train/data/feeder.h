// Brings batches of samples from the data files to the device.
#pragma once

#include "train/data/dataset.h"
#include "train/data/sampling.h"
#include "train/ensemble/cohort.h"

// Some samples, by their places in a subset.
typedef struct {
    const int64_t *places;
    int64_t count;
} Batch;

typedef struct Feeder Feeder;

// Each of this rank's members has one of `subsets`; shared tensors go by the first. `capacity` is
// the most samples in a call. With `one_batch`, every call of that size takes the same ones.
Feeder *feeder_create(const Dataset *dataset, const Cohort *cohort, const Subset *subsets,
                      int64_t capacity, bool one_batch);
void feeder_destroy(Feeder *feeder);

// The tensors for a call on `size` samples, valid until the next. A member whose batch has fewer is
// filled up with its first sample, or with NaN if `blank`. Returns NULL after an error.
void **feeder_tensors(Feeder *feeder, const Batch *batches, int64_t size, bool blank);
// Starts decoding the pictures and sounds that the next call is likely to ask for.
void feeder_foresee(Feeder *feeder, Batch batch);
