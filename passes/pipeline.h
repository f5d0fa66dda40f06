// The way from a front end's module to a target's kernels.
#pragma once

#include "ir/kernel/target.h"
#include "ir/text/history.h"

typedef struct {
    bool optimize;                   // false under -O0
    StringList skipped;              // optional passes to leave out, by name
    bool scales_loss;                // since gradients will be rounded to f16
    StoredAs stored;                 // for the keys and values that a stream keeps
    int weight_bits;                 // 8 or 4 under --quantize; otherwise 0
    bool embeds_steps;               // of quantized weights, in place of the originals
    struct Calibration *calibration; // under --calibrate
    History *history; // gets the IR's text after each pass that it wants; may be NULL
    // The steps that a stream through attention without a window can hold. 0 leaves streaming out.
    int64_t stream_capacity;
} PassOptions;

// In order, starting with "lower", which stands for the front end's result.
StringList pass_names(Arena *arena);

// Adds the gradient and the update if the module has an optimizer, then simplifies.
void run_graph_passes(Module *module, const PassOptions *options);

// Works on a clone, so the same module can serve the next target.
Program *run_target_passes(const Module *module, const Target *target, const PassOptions *options);
