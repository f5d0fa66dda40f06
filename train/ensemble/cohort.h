// The members that train together, and their variables on the host. A single model is one member.
#pragma once

#include "driver/model.h"

typedef struct {
    const Model *whole; // has every member
    const Model *model; // has this rank's: [first, first + count) of the total
    int64_t first, count, total;
    // What the model is known to hold, so that a step need not set it again. NaN if unknown.
    double *samples, *rates;
} Cohort;

// One that has all the model's members.
Cohort cohort_create(const Model *model);

// These take a number for each of this rank's members.
double *cohort_numbers(const Cohort *cohort);
// How many leading samples of a call count. A single model takes them all.
bool cohort_set_samples(const Cohort *cohort, const double *samples);
bool cohort_set_rates(const Cohort *cohort, const double *rates);

// Turns the elements at the start of `numbers` into doubles, in place.
void widen(double *numbers, nnc_element element, int64_t count);
// A variable with one number for each of the model's members, as doubles.
bool get_each(const Model *model, const char *name, double *numbers);
bool set_each(const Model *model, const char *name, const double *numbers);

// All that a checkpoint would hold, with room for every member. A zeroed one is empty.
typedef struct {
    char **variables; // by the library's numbering; NULL for those that are not saved
} Snapshot;

// `model` is the whole one, or this rank's.
bool snapshot_take(const Cohort *cohort, const Model *model, Snapshot *snapshot);
bool snapshot_restore(const Cohort *cohort, const Model *model, const Snapshot *snapshot);
void snapshot_copy_member(const Cohort *cohort, Snapshot *to, const Snapshot *from, int64_t member);
bool snapshot_is_finite(const Cohort *cohort, const Snapshot *snapshot, int64_t member);
// Gives every rank the others' members.
void snapshot_exchange(const Cohort *cohort, Snapshot *snapshot);
