// Calls on one part of the split, a batch at a time. Each member has batches of its own.
#pragma once

#include "train/data/feeder.h"
#include "train/train.h"

// Arrays without a remark are by this rank's members.
typedef struct {
    const Dataset *dataset;
    const Cohort *cohort;
    const Subset *subsets;
    Feeder *feeder;
    int64_t count;    // of the member that has the most, on any rank
    int64_t *counts;  // the last may be short, or hold a remainder too short to stand alone
    int64_t *sizes;   // by batch: the most samples that any member has in it
    int64_t *extents; // the library's sizes
    int64_t *orders;  // places in the subsets: `stride` apart for each member
    int64_t stride;
    Batch *taken;
    // Of the latest call: the samples that counted, and the loss, not finite where it diverged.
    double *samples, *losses;
    double *accuracies; // room for read_accuracies
} Batches;

// For calls of `entry`, whose sizes it checks. `subsets` has one for every member, and may all be
// empty. With `own_orders`, each member can be shuffled differently.
bool batches_create(Batches *batches, const Dataset *dataset, const Cohort *cohort,
                    const Subset *subsets, nnc_entry_kind entry, bool own_orders);
void batches_destroy(Batches *batches);
// Member k takes the order that a single model takes with `seed` + k.
void batches_shuffle(Batches *batches, int64_t seed, int64_t epoch);
void batches_unshuffle(Batches *batches);

// The tensors of the numbered batch, with `extents` and `samples` to match; NULL after an error.
// Only the `active` members, or all if that is NULL, are given their samples.
void **batches_prepare(Batches *batches, nnc_entry_kind entry, int64_t number, const bool *active);
// Calls the entry on the numbered batch. Divergence is no error.
bool batches_call(Batches *batches, nnc_entry_kind entry, int64_t number);
// The same for a single model, on `count` of the batch's samples.
bool batches_call_on_part(Batches *batches, nnc_entry_kind entry, int64_t number, int64_t first,
                          int64_t count);

// After a call that wrote `count` losses in the model's precision, widens them in place.
bool read_losses(const Model *model, nnc_status status, double *losses, int64_t count);
// After an evaluation: `accuracies` are NaN unless the model classifies.
bool read_accuracies(const Cohort *cohort, double *accuracies);
bool model_classifies(const Model *model);
