// The launches of one call at given sizes, with what each holds and costs.
#pragma once

#include "driver/driver.h"

typedef struct {
    const Kernel *kernel;
    FunctionKind function;
    StringList layers;
    LaunchReport report;
    int64_t flops, bytes;
    int64_t repeats; // a loop on the host launches it this often
} Launch;

typedef struct {
    Driver driver;
    LibraryTarget target;
    StringList size_names;
    const int64_t *sizes;
    LIST(Launch) launches;
    int64_t launch_count, flops, bytes, workspace_bytes;
    double modelled_microseconds;
    size_t preparing_count; // launches that run only after the weights change
} Survey;

// Of the call that --train, --stream and the sizes describe, on --device.
bool survey_call(Context *context, Survey *survey);
