// What a program gives to the public calls that train and evaluate.
#pragma once

#include "driver/context.h"
#include "train/train.h"

// Checks that the model has a loss, and puts the arrays and the options in the context.
bool take_request(Context *context, const nnc_model *model, const nnc_array *arrays,
                  const nnc_setting *options);
