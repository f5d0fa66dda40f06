// Turns a mask that is provably causal, or a window, into bounds on the keys that the loops skip.
#pragma once

#include "ir/tensor/attention.h"

// Sets the bounds among an attention's operands, which have none yet, and takes out the masks that
// then do nothing. Returns whether some query may have no score above -∞.
bool bound_keys(Builder *builder, Node **operands);
