// One member of an ensemble, as the weights of an ordinary model.
#pragma once

#include "driver/context.h"

// The metadata that lists, in JSON, the members that diverged in training.
#define DIVERGED_KEY "diverged"

// Takes --member from the command's file, and writes it to -o.
bool extract_member(Context *context);
