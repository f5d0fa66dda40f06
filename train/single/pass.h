// Calls on the samples of one subset, a batch at a time.
#pragma once

#include "train/single/feeder.h"
#include "train/single/progress.h"

enum { MOST_QUEUED_STEPS = 256 };

typedef struct {
    const Dataset *dataset;
    Feeder *feeder;
    int64_t count, batch;
    int64_t batch_count; // the last may be short, or hold a remainder too short to stand alone
    int64_t *order;      // places in the subset
    int64_t *sizes;
    void *results;       // room for a result of every member
    void *queued_losses; // on the GPU, or NULL
} Pass;

// For calls of `entry`, whose sizes it checks. An empty subset makes a pass that does nothing.
bool pass_create(Pass *pass, const Dataset *dataset, Subset subset, nnc_entry_kind entry,
                 bool shuffled);
void pass_destroy(Pass *pass);

// The samples in the batch that starts after `done`.
int64_t pass_batch_size(const Pass *pass, int64_t done);
// Calls the entry on that batch. NNC_ERROR_DIVERGED is left for the caller to report.
nnc_status pass_call(Pass *pass, nnc_entry_kind entry, int64_t done, double *loss);
// The same on any `count` samples that start there.
nnc_status pass_call_on(Pass *pass, nnc_entry_kind entry, int64_t done, int64_t count,
                        double *loss);
// On a GPU, queues a training step on that batch, and leaves its loss there under this number.
bool pass_queue_step(Pass *pass, int64_t done, int number);
// Waits for the steps, and reads their losses. NNC_ERROR_DIVERGED is left for the caller to report.
nnc_status pass_collect_losses(Pass *pass, int count, double *losses);
// In a training step: 2 if batch norm would otherwise have one value for each feature, or else 1.
int64_t fewest_samples(const Dataset *dataset);

// Over all the samples.
bool pass_fit(Pass *pass);
bool pass_evaluate(Pass *pass, Score *score);
bool model_classifies(const Model *model);
