// --calibrate: the ranges of a model's activations on some data, and the error of rounding to them.
#pragma once

#include "driver/context.h"

// Runs the model on the data, reports the errors, and leaves the ranges in the context for the
// compilation that follows.
bool calibrate(Context *context);
