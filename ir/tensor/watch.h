// Outputs that a model did not ask for, through which a user looks inside it.
#pragma once

#include "ir/tensor/builder.h"

// The name of the output for a watched value, and the reverse: NULL for an ordinary output.
const char *watched_output_name(Arena *arena, const char *value);
const char *watched_value_name(const char *output);

// Does nothing if the module has that output already.
void add_watched_output(Builder *builder, const char *name, Node *value);
