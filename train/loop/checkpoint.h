// A run's state on disk.
#pragma once

#include "driver/model.h"

// With the instance's variables and the settings, all that the rest of a run depends on.
typedef struct {
    int64_t samples;      // in the data
    bool has_validation;  // of its own, from --validation
    uint32_t checksum;    // of the data, under scg and lm; or 0
    int64_t epoch;        // finished so far
    int64_t step;         // likewise
    int64_t samples_done; // of the next epoch
    double loss_sum;      // over those samples
    // By member of an ensemble: its "training.step" when the run began. NULL if all were 0.
    double *earlier_steps;
} Standing;

// Under loss scaling, says how many steps of the kept weights overflowed, if any did.
bool tell_of_skipped_steps(const Model *model);
// Under mpirun, only rank 0 writes.
bool checkpoint_save(const Model *model, const Standing *standing, const char *path);
// Loads --resume, and takes from it the settings that the command line does not give.
bool checkpoint_resume(const Model *model, Standing *standing);
