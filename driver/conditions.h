// The conditions on a model's sizes that are worth telling.
#pragma once

#include "ir/tensor/module.h"

// Whether the module's requirement of that number can fail for sizes that meet the others which are
// worth telling, and at which the caller's tensors have fewer than 2^31 elements.
bool condition_is_telling(const Module *module, size_t number);
