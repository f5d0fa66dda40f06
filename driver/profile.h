// The time of each kernel, for `nnc bench --profile`.
#pragma once

#include "codegen/cpu/profile.h"
#include "driver/model.h"

typedef struct {
    const char *name, *function;
    StringList layers;
    int64_t flops;
    double seconds; // the least in one call; infinite if it has not run
    double flops_per_second, share_of_peak, share_of_time;
} KernelTiming;

typedef struct {
    // One for each timer, until profile_finish drops those that did not run and fills in the rates.
    LIST(KernelTiming) timings;
    KernelTiming total;
    double peak; // FLOP/s of one core

    // In the library
    double *timers;
    const int *threads;
    PeakFunction *measure_peak;
} Profile;

// Refuses what cannot be profiled, before any compiling, and settles the device.
bool profile_check_options(Context *context);

// Forgets the calls made so far, and measures the peak. Returns NULL after an error.
Profile *profile_start(const Model *model, const int64_t *sizes);
// Takes in the `calls` made since the start, or since the previous time.
void profile_record(Profile *profile, int64_t calls);
// Measures the peak again, in case the core was busy the first time.
void profile_finish(Profile *profile);
