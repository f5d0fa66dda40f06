// The --log file: a line of JSON for each epoch, and one for the end. Only rank 0 writes it.
#pragma once

#include "driver/model.h"
#include "train/train.h"

typedef struct {
    Context *context;
    FILE *file;  // NULL if there is no log, and then nothing is written
    int failure; // an errno
} TrainingLog;

// The file keeps its lines for the first `epochs_done` epochs, and loses the rest.
bool log_open(TrainingLog *log, Context *context, int64_t epochs_done);
void log_epoch(TrainingLog *log, const nnc_epoch *epoch);
// `details` has further fields for the line, such as how the members of an ensemble fared.
void log_outcome(TrainingLog *log, const Model *model, const nnc_outcome *outcome,
                 int64_t kept_step, json_t *details);
// Returns whether all of it was written.
bool log_close(TrainingLog *log);
