// How far a library's results are from the interpreter's.
#pragma once

#include "driver/inspect/replay.h"

// One call on a few samples, and what the interpreter made of it.
typedef struct {
    ModelCall call;
    int64_t first_sample;     // in the data
    Table expected;           // by the name of an output: its elements, as doubles
    const char *wrong_length; // says which found size the two differ in, if they do
} Trial;

typedef LIST(Trial) TrialList;

// The largest error in one output. An error is relative to the expected element, or to their root
// mean square if that is larger, so that rounding near zero does not count for much.
typedef struct {
    const char *name;
    double error; // infinite if a whole number differs, or only one of the two is finite
    double found, expected;
    int rank;
    int64_t at[NNC_MAX_RANK];
    size_t trial;
    bool is_finite; // all that the library gave
} Discrepancy;

typedef LIST(Discrepancy) DiscrepancyList;

// `call` must outlive the trial. `values` are from read_instance.
Trial try_in_interpreter(const ModelCall *call, int64_t first_sample, const Table *values);
// One for each output, in the library's order.
DiscrepancyList find_discrepancies(Arena *arena, TrialList trials);
