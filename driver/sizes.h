// Run-time sizes on the command line: those to expect, and those of a call without data.
#pragma once

#include "driver/context.h"
#include "ir/tensor/module.h"
#include "runtime/descriptor.h"

// All the module's symbols but the position in a stream.
SymbolList sizes_of_calls(const Module *module);

// Gives the module's sizes the values that --expect names.
bool apply_expectations(Context *context, const Module *module);

// The sizes that a call takes, from --batch, --time and --size, or else the expected ones. They
// return NULL after an error.
int64_t *choose_sizes(Context *context, const Module *module);
int64_t *choose_library_sizes(Context *context, const nnc_descriptor *library);
const char *sizes_text(Arena *arena, StringList names, const int64_t *sizes); // "batch 1, time 9"
json_t *sizes_json(StringList names, const int64_t *sizes);
