// --weights with --partial: starts those of a model's weights that a file has, and says what is
// left.
#pragma once

#include "driver/model.h"

bool load_partial_weights(const Model *model, const char *path);
