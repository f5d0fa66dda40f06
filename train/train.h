// libnnc's trainer: all that `nnc train` and `nnc evaluate` do, on a model that a program holds.
// docs/training.md describes it.
#pragma once

#include "driver/libnnc.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// NaN where it was not measured. Only classifiers have an accuracy.
typedef struct {
    double loss, accuracy;
} nnc_score;

// A `metric` of the model, measured as the accuracy is.
typedef struct {
    const char *name;
    double training, validation;
} nnc_metric;

// Epochs and steps count from 1, with those before a resumed checkpoint. An ensemble's figures are
// means over the members that have not diverged.
typedef struct {
    int64_t epoch, step;
    nnc_score training, validation;
    double learning_rate, seconds;
    bool best;                 // a single model's validation loss is the lowest so far
    const nnc_metric *metrics; // up to one with a NULL name
} nnc_epoch;

typedef struct {
    int64_t epoch, step, last_step;
    double loss; // the mean in this epoch so far
} nnc_step;

// Either may be NULL. Returning false stops the run, which keeps and saves its work.
typedef struct {
    bool (*on_epoch)(const nnc_epoch *epoch, void *data);
    bool (*on_step)(const nnc_step *step, void *data); // at most ten times a second
    void *data;
} nnc_callbacks;

// Why a run or a member stopped. The first four are the values of "training.stopped".
typedef enum {
    NNC_STOP_NONE,     // it has not, or a callback stopped it
    NNC_STOP_PATIENCE, // the best validation loss is --patience epochs ago
    NNC_STOP_GRADIENT, // scg and lm: the gradient is under min_gradient
    NNC_STOP_DAMPING,  // scg and lm: no step helps any more
    NNC_STOP_DIVERGED,
    NNC_STOP_EPOCHS
} nnc_stop;

// How a run or a member ended. The scores are those of the weights kept.
typedef struct {
    nnc_stop stop;
    int64_t epochs, kept_epoch;
    nnc_score training, validation, test;
} nnc_outcome;

// Data in the host's memory, row-major. Any element type will do if the values fit the tensor's.
typedef struct {
    // That of an input or target, after "validation." or "test." if it is for those options; or
    // "training.samples", in place of --samples.
    const char *name;
    const void *data;
    nnc_element element;
    int rank;
    int64_t shape[NNC_MAX_RANK];
    // If not NULL, class names in UTF-8, up to a NULL. The elements are then places in this list.
    const char *const *classes;
} nnc_array;

// This process among those that mpirun started. Without mpirun, it is rank 0 of 1.
typedef struct {
    int rank, count;
    int gpu; // for nnc_options, so that the ranks on a machine take its GPUs in turn
} nnc_ranks;

// Every rank must call it. It starts MPI unless the program has, and then ends it at exit.
nnc_status nnc_join_ranks(nnc_context *context, nnc_ranks *ranks);

// Any of it may be left zero.
typedef struct {
    const nnc_array *arrays;    // up to one with a NULL name
    const nnc_setting *options; // the command's: {"--epochs", "200"}, {"--data", "x=iris.csv:1..4"}
    nnc_callbacks callbacks;
    nnc_outcome *members; // receives one for each member of an ensemble

    // Shares the run among the ranks, which must all make this call with the same model and data.
    bool on_all_ranks;
    // What nnc_load was given. A rank needs them to compile its share of an ensemble.
    const nnc_source *source;
    const nnc_options *instance_options;
} nnc_training;

// Trains on from the weights that the model has, and leaves it the ones to keep, even if it fails.
// A run that a callback stops is no failure. `outcome` may be NULL.
nnc_status nnc_train(nnc_context *context, const nnc_model *model, const nnc_training *training,
                     nnc_outcome *outcome);

// The caller names one of the model's metrics, and receives its mean.
typedef struct {
    const char *name;
    double mean;
} nnc_metric_mean;

// Any of it may be left zero.
typedef struct {
    const nnc_array *arrays;    // up to one with a NULL name
    const nnc_setting *options; // those of `nnc evaluate`: {"--data", "pets/test"}
    nnc_metric_mean *metrics;   // up to one with a NULL name
    nnc_score *members;         // receives one for each member of an ensemble
} nnc_evaluation;

// Scores the weights that the model has, as `nnc evaluate` does. `score` may be NULL.
nnc_status nnc_evaluate(nnc_context *context, const nnc_model *model,
                        const nnc_evaluation *evaluation, nnc_score *score);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
