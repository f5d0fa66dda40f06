// nnc run --summary: the mean and the deviation of an ensemble's members.
#pragma once

#include "driver/model.h"

// The metadata that lists the members that diverged in training, as a JSON array.
#define DIVERGED_KEY "diverged"

// Replaces the member axis by a last axis that holds the mean and then the deviation.
Array summarize_members(const Model *model, const Array *output);
