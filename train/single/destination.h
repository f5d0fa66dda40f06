// Where a run's weights go, so that neither they nor a file that is already there are lost.
#pragma once

#include "train/single/checkpoint.h"

// How some weights compare with those that the run started from.
typedef enum { VERDICT_UNCHANGED, VERDICT_BETTER, VERDICT_NO_BETTER, VERDICT_RUINED } Verdict;
typedef enum { ENDING_FINISHED, ENDING_INTERRUPTED, ENDING_DIVERGED } Ending;

typedef struct {
    const Model *model;
    bool occupied;       // the -o file was there before the run
    bool holds_start;    // and the run starts from it
    bool starts_trained; // the starting weights are not initial values
    const char *spare;   // beside an occupied file, for weights that may not replace it
    bool spare_is_used;
    const char *saved; // where the final weights went, or NULL
} Destination;

// Call it before anything changes the model's variables. All ranks get the same.
Destination destination_create(const Model *model);
Verdict judge_loss(const Destination *destination, double start, double now);

// These save the model's variables: in case the process dies, and for good.
bool destination_save_progress(Destination *destination, const Standing *standing, Verdict verdict);
bool destination_save(Destination *destination, const Standing *standing, Verdict verdict,
                      Ending ending);
// Says where `weights` went, and returns whether the run is a success.
bool destination_explain(const Destination *destination, const char *weights, Verdict verdict,
                         Ending ending);
