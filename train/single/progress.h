// What a run shows: a line for each epoch, a bar on a terminal, and the --log file.
#pragma once

#include "driver/context.h"

// NaN where it was not measured.
typedef struct {
    double loss, accuracy;
} Score;

typedef struct {
    int64_t epoch, step;
    Score training, validation;
    double learning_rate, seconds;
    bool best;
} EpochRecord;

typedef struct {
    const char *model, *device;
    const char *reason; // "epochs", "patience", "converged", "interrupted" or "diverged"
    int64_t kept_epoch, kept_step;
    double kept_validation_loss; // or NaN
    Score test;
    json_t *members; // how those of an ensemble fared, or NULL; the log takes the reference
} RunRecord;

typedef struct {
    Context *context;
    FILE *log;
    int log_failure; // an errno
    bool on_terminal, bar_shown;
    int64_t first_step, last_step;
    double start, drawn; // times
} Progress;

// The log keeps its lines for the first `epochs_done` epochs, and loses the rest.
bool progress_start(Progress *progress, Context *context, int64_t epochs_done, int64_t first_step,
                    int64_t last_step);
void progress_step(Progress *progress, int64_t epoch, int64_t step, double loss);
void progress_epoch(Progress *progress, const EpochRecord *record);
// `record` is NULL if the run failed. Returns whether the whole log was written.
bool progress_finish(Progress *progress, const RunRecord *record);
