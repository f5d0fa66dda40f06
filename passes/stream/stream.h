// What each value of a model is to a stream (analysis.c), whether its samples must keep in
// step (samples.c), and how long it can go on (clock.c).
#pragma once

#include "ir/tensor/builder.h"

typedef enum {
    TIMING_STATIC,  // the same however long the sequence is
    TIMING_STEPS,   // it has a time axis, and more input only adds steps to it
    TIMING_SUMMARY, // of the sequence so far: its last step, its mean
} Timing;

typedef struct {
    Timing timing;
    int axis;            // of time, for TIMING_STEPS
    int64_t history;     // how many steps from before a chunk its readers look at …
    int64_t cached;      // … and attention, which has a ring of its own
    const Node *summary; // where a summary began
    bool gives_output;   // otherwise it only looks for faults, in each chunk alone
    bool hides_absent;   // it is a mask's presence, or holds nothing of the absent steps
    bool gains_samples;  // it is the same for all samples, unless each has its own position
} Flow;

typedef struct {
    const Module *module;
    const Function *run;     // of the whole model, or of an entry
    Streaming streaming;     // all but `position`
    Flow *flows;             // by node id
    const Variable *lengths; // of a mask along the stream's time, or NULL
    bool by_sample;          // each sample can have its own position
    int64_t attention_capacity;
} StreamAnalysis;

// ---- analysis.c ----

// False, with a refusal, if some step would need a later one.
bool analyse_stream(StreamAnalysis *analysis);

// The node's index along the operand's time axis, if it reads the operand through a map and at
// other steps than its own; else NULL.
const Size *shifted_read(const StreamAnalysis *analysis, const Node *node, int which);
// For a view that reads row t of a table at step t, the table's axis of rows; else -1.
int table_axis(const StreamAnalysis *analysis, const Node *node);
// Whether an index node depends on the step, or on the length so far.
bool counts_steps(const StreamAnalysis *analysis, const Node *node);

// Returns false.
bool refuse_to_stream(StreamAnalysis *analysis, const Node *node, const char *cause);

// ---- samples.c ----

// Settles `by_sample`.
void find_own_positions(StreamAnalysis *analysis, const Function *run);
bool check_masked(StreamAnalysis *analysis, const Function *run);

// ---- clock.c ----

// Bounds on the strides and windows that are searched; real models stay far below them.
enum { LONGEST_PERIOD = 1 << 20, LONGEST_HISTORY = 1 << 24 };

// How many steps a value of this whole length has after `steps` of input.
const Size *length_after(const Streaming *streaming, const Size *length, const Size *steps);
int64_t length_at(const StreamAnalysis *analysis, const Size *length, int64_t steps);
// The fewest steps of input after which the length is at least `wanted`.
int64_t steps_to_reach(const StreamAnalysis *analysis, const Size *length, int64_t wanted);
// After how many steps of input the length's rounding repeats, or a multiple of that.
int64_t period_of(const Size *length);
void limit_capacity(StreamAnalysis *analysis, int64_t steps);
// For what needs the clock itself, which has 32 bits on the device.
void never_wrap(StreamAnalysis *analysis);
// Sizes the rings, and works out the period and the stride.
void set_clock(StreamAnalysis *analysis);
