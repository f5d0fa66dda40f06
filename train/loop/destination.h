// Where a run's weights go, so that neither they nor a file that is already there are lost.
#pragma once

#include "train/loop/checkpoint.h"
#include "train/train.h"

// How some weights compare with those that the run started from.
typedef enum { MERIT_UNCHANGED, MERIT_BETTER, MERIT_NO_BETTER, MERIT_RUINED } Merit;

typedef struct {
    const Model *model;
    bool occupied;       // the -o file was there before the run
    bool holds_start;    // and the run starts from it
    bool starts_trained; // the starting weights are not initial values
    const char *spare;   // beside an occupied file, for weights that may not replace it
    bool spare_is_used;
    const char *saved; // where the final weights went, or NULL
} WeightsDestination;

// Without -o, nothing is ever saved.
// Call it before anything changes the model's variables. All ranks get the same.
WeightsDestination destination_create(const Model *model);
Merit judge_loss(const WeightsDestination *destination, double start, double now);

// These save the model's variables: in case the process dies, and for good.
bool destination_save_progress(WeightsDestination *destination, const Standing *standing,
                               Merit merit);
bool destination_save(WeightsDestination *destination, const Standing *standing, Merit merit,
                      nnc_stop stop);
// Returns whether the run did not fail. If it did, or was cut short, says where `weights` went.
bool destination_explain(const WeightsDestination *destination, const char *weights, nnc_stop stop);
