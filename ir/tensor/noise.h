// Random numbers, for every front end. They follow from the instance's seed and counters, and from
// a `source` that tells one layer's from another's.
#pragma once

#include "ir/tensor/builder.h"

// i32: how many calls of inference have drawn noise.
#define STATE_SAMPLINGS "training.samplings"

typedef enum { DISTRIBUTION_UNIFORM, DISTRIBUTION_NORMAL } Distribution;

// 31 bits for each of the i32 counters, which are new at each gradient.
Node *build_draws(Builder *builder, int32_t source, Node *counters);
// From [0, 1), or with mean 0 and deviation 1. They are new at each call of inference too.
Node *build_noise(Builder *builder, int32_t source, Distribution distribution, Element element,
                  Shape shape);
