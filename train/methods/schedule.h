// The learning rate over a run.
#pragma once

#include "driver/options.h"

// What --schedule and --warmup multiply the rate by, at a step counted from 0.
double schedule_factor(const Options *options, int64_t step, int64_t steps_per_epoch);
// Whether the factor is 1 from this step on.
bool schedule_is_steady(const Options *options, int64_t step);
