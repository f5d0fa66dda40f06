// nnc run --summary: the mean and the deviation of an ensemble's members.
#pragma once

#include "driver/model.h"

// Replaces the member axis by a last axis that holds the mean and then the deviation.
Array summarize_members(const Model *model, const Array *output);
