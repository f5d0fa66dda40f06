// A run's state: on disk, as a checkpoint, and in memory, as a snapshot to fall back on.
#pragma once

#include "driver/model.h"

// With the instance's variables and the settings, all that the rest of a run depends on.
typedef struct {
    int64_t samples;      // in the data
    uint32_t checksum;    // of the data, under scg and lm; or 0
    int64_t epoch;        // finished so far
    int64_t step;         // likewise
    int64_t samples_done; // of the next epoch
    double loss_sum;      // over those samples
    int64_t best_epoch;   // by validation loss; 0 for the starting weights, or if nothing validates
    double best_loss;
} Standing;

bool variable_is_saved(const nnc_variable *variable);
// Under loss scaling, says how many steps of the kept weights overflowed, if any did.
bool tell_of_skipped_steps(const Model *model);
// Under mpirun, only rank 0 writes.
bool checkpoint_save(const Model *model, const Standing *standing, const char *path);
// Loads --resume, and takes from it the settings that the command line does not give.
bool checkpoint_resume(const Model *model, Standing *standing);

// A zeroed snapshot is empty.
typedef struct {
    char *variables;
    Standing standing;
    bool finite; // all of its variables are
} Snapshot;

bool snapshot_take(const Model *model, const Standing *standing, Snapshot *snapshot);
bool snapshot_restore(const Model *model, const Snapshot *snapshot, Standing *standing);
