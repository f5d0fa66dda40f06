// Finds a parameter whose new value would not be finite, for the runtime to name.
#pragma once

#include "ir/tensor/builder.h"

// An i32, set by a step that diverges: the number of a parameter that was the cause. They count
// backwards from 1, so that the greatest is the first. The runtime clears it once it has been told.
#define RESULT_CULPRIT "training.culprit"

// 0 where the value is finite, and NaN elsewhere. Flaws can be added up without overflow.
Node *build_flaw(Builder *builder, Node *value);
// The parameter's number where there is a flaw, and 0 elsewhere.
Node *build_blame(Builder *builder, Node *flaw, const Variable *parameter);
// Sets RESULT_CULPRIT to the greatest blame, if `condition` holds.
void record_culprit(Builder *builder, Node *blame, Node *condition);
