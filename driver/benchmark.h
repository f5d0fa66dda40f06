// Times calls on made-up data that is already on the device.
#pragma once

#include "driver/profile.h"

typedef struct {
    nnc_entry_kind entry;
    const int64_t *sizes;
    double least_seconds, median_seconds; // for one call
    int64_t calls;
    const Profile *profile; // with --profile, or else NULL
} Benchmark;

// Of the call that --train, --stream and the sizes describe, for about --seconds.
bool benchmark_model(Model *model, Benchmark *benchmark);
