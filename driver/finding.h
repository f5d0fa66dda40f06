// Calls of a library that finds lengths from its data.
#pragma once

#include "driver/model.h"

// Runs it on the inputs among `tensors`, and makes room there for its outputs. Their lengths go
// into `sizes`. Returns false after an error.
bool model_run_finding(const Model *model, int64_t *sizes, void **tensors);
// What its latest call found for one of the module's found sizes.
int64_t model_found_size(const Model *model, const Symbol *size);
