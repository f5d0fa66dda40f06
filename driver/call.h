// What stands behind each public call of libnnc.
#pragma once

#include "driver/libnnc.h"
#include "driver/model.h"

// Runs `work` in a Context of its own, with the defaults of the command's options. Its messages go
// to `handle`, running out of memory becomes a status, and its arena is gone afterwards.
nnc_status call_run(nnc_context *handle, CommandKind command,
                    bool (*work)(Context *context, void *data), void *data);

// These set the caller's options; the second, those of a source, with its path and constants.
bool call_set_options(Context *context, const nnc_setting *options);
bool call_set_source(Context *context, const nnc_source *source);

// The caller's model, which stays the caller's to close.
Model call_model(Context *context, const nnc_model *model);

// Runs `function` in the caller's own locale and floating-point mode, as its callbacks expect.
void call_back(Context *context, void (*function)(void *data), void *data);
