// Proves that an update will be finite without working it out.
#pragma once

#include "ir/tensor/builder.h"

// What one parameter's update reads. The moments are NULL where the optimizer has none.
typedef struct {
    const Optimizer *optimizer;
    Node *weight, *gradient, *rate;
    Node *mean, *mean_square; // `mean` is also a momentum buffer
} UpdateInputs;

// Not if the settings vary by member, or if eps is so small that sound steps would be refused.
bool update_has_bound(const Module *module, const Optimizer *optimizer);
// A flaw (flaws.h) wherever the new weight or a new moment might not be finite, given that Adam's
// corrections are. It also refuses changes that are merely close to overflow.
Node *build_bounded_flaw(Builder *builder, UpdateInputs inputs);
