// Streaming, in two steps: what each value is to a stream (stream_analysis.c), and the function
// that computes it chunk by chunk (stream.c).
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
    int64_t history;     // how many steps from before a chunk its readers look at
    const Node *summary; // where a summary began
} Flow;

typedef struct {
    const Module *module;
    Streaming streaming; // all but `position`
    Flow *flows;         // by node id
    int64_t attention_capacity;
} StreamAnalysis;

// False, with a refusal, if some step would need a later one.
bool analyse_stream(StreamAnalysis *analysis);

// The node's index along the operand's time axis, if it reads the operand through a map and at
// other steps than its own; else NULL.
const Size *shifted_read(const StreamAnalysis *analysis, const Node *node, int which);
// How many steps a value of this whole length has after `steps` of input.
const Size *length_after(const Streaming *streaming, const Size *length, const Size *steps);
