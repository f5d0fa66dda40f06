// Calls of a model on made-up data that is already on its device, to be timed.
#pragma once

#include "driver/model.h"

typedef struct {
    Model *model;
    nnc_entry_kind entry;
    const int64_t *sizes;
    void **tensors;   // NULL where the entry has no use for one
    int64_t streamed; // steps since the latest reset
} Workload;

// Makes the data, and fits the model if it needs that. End the workload whatever the result.
bool workload_start(Workload *workload, Model *model, nnc_entry_kind entry, const int64_t *sizes);
// Makes that many calls, waiting for each, and gives the time of one.
bool workload_time(Workload *workload, int64_t count, double *seconds);
void workload_end(Workload *workload);
