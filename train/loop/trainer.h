// The trainer, for single models and ensembles under any optimizer, on one rank or several.
//
// Every member has its own split, record and end. A Method takes the steps; the loop (trainer.c)
// counts epochs, stops and logs; and keeping.c chooses and saves the weights.
#pragma once

#include "train/data/dataset.h"
#include "train/data/sampling.h"
#include "train/ensemble/cohort.h"
#include "train/loop/destination.h"
#include "train/loop/log.h"
#include "train/loop/scoring.h"

// Every rank has those of all the members.
typedef struct {
    nnc_stop stop;
    int64_t epochs, kept_epoch, first_epoch;
    nnc_score scores[PART_COUNT]; // the latest; in the end, those of the weights kept
    nnc_score best;               // on the validation samples; not finite if there is none yet
    double first_loss;            // by which the starting weights are judged
} MemberRecord;

typedef struct Method Method;

typedef struct {
    Context *context;
    Dataset dataset;
    Dataset held_out[PART_COUNT];       // what --validation and --test give; the others are empty
    const Dataset *sources[PART_COUNT]; // whose rows each part has
    Cohort cohort;
    Model shard;               // this rank's members, if they are not all
    Subset *parts[PART_COUNT]; // by member
    MemberRecord *records;
    nnc_metric *metrics;
    double *metric_means[PART_COUNT]; // by metric: the latest, or NaN
    bool full_batch;                  // under scg and lm
    bool stepwise; // a single model under another optimizer: it can stop and save within an epoch
    bool in_step;  // shared data makes the members take the same samples at each step
    Method *method;
    int64_t steps_per_epoch;
    double rate; // the mean over the members at the latest step, or NaN

    Standing standing, kept_standing;
    int64_t first_step;
    Snapshot live, kept;
    WeightsDestination destination;
    TrainingLog log;
    nnc_callbacks callbacks;
    double reported_at, saved_at; // times
    bool interrupted;

    // Once the weights are chosen.
    bool concluded;
    nnc_outcome outcome;
    Merit merit;
    const char *kept_text; // "the best weights, from epoch 3,"
} Trainer;

// ---- setup.c ----

// What can be checked without the model.
bool trainer_check_options(Context *context);
// Resumes, reads the data, and scores the starting weights. Destroy the trainer whatever the
// result.
bool trainer_start(Trainer *trainer, Model *model);
void trainer_destroy(Trainer *trainer);

// ---- trainer.c ----

// Trains until a reason to stop, and leaves the weights to keep in the model and the -o file. Being
// stopped by a callback is no failure. With `leaps`, `on_epoch` may miss epochs of an ensemble.
bool trainer_run(Trainer *trainer, nnc_callbacks callbacks, bool leaps);
// Tells `on_step` if that is due, and saves within an epoch if that is. `loss` is the mean so far.
bool trainer_after_step(Trainer *trainer, double loss);
// Records every member's score on that part.
bool trainer_score(Trainer *trainer, SplitPart part);
void trainer_share_records(Trainer *trainer);

static inline MemberRecord *own_records(const Trainer *trainer)
{
    return trainer->records + trainer->cohort.first;
}

int64_t count_stops(const Trainer *trainer, nnc_stop stop);
// Whether no member is left that has not diverged.
bool all_diverged(const Trainer *trainer);

// ---- keeping.c ----

// Takes the starting weights as each member's best so far.
bool keep_start(Trainer *trainer);
bool is_out_of_patience(const MemberRecord *record, int64_t patience);
// After an epoch whose weights are in `live`: keeps the better, and stops the members out of
// patience.
void keep_best(Trainer *trainer);
// In case the process dies: if it is time to, or if the weights have just `improved`.
bool keep_saved(Trainer *trainer, bool improved);
// Puts the weights to keep in the model, scores them, and saves them.
bool keep_result(Trainer *trainer, nnc_stop stop);
// After a failure, puts the kept weights back in the model if it can.
void keep_what_is_left(Trainer *trainer);
