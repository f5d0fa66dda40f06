// The way from a model's file to its library, in steps at which a command may stop.
#pragma once

#include "codegen/library/library.h"
#include "driver/context.h"
#include "driver/tuning_file.h"
#include "frontend/frontend.h"
#include "passes/pipeline.h"

typedef enum { DEVICE_CPU, DEVICE_CUDA } Device;

typedef struct {
    Context *context;
    PassOptions passes;
    Module *module;     // after the graph passes
    Module *reference;  // for --find-nan, verify and explore: the same, with no optional pass
    const Graph *graph; // of a .nn file
    Library library;
    Tuning *trial; // if set, takes the place of the tuning file
} Driver;

// Whether the file is one to compile, rather than a compiled library.
bool is_model_source(const char *path);

// Reads and checks a .nn file. Returns NULL after an error.
Graph *driver_check(Context *context, bool training);
// Reads a .nn, .onnx or .ir file, embeds the `weights` if any, and runs the graph passes.
bool driver_start(Driver *driver, Context *context, bool training, const char *weights);
// The same without weights; unless `members` is 0, an ensemble gets that many.
bool driver_start_share(Driver *driver, Context *context, bool training, int64_t members);
// Runs the device's passes and emits its code into the library. Returns NULL after an error.
LibraryTarget *driver_add_target(Driver *driver, Device device);
// After CUDA is added.
Build driver_build(const Driver *driver);
bool driver_write_library(Context *context, const Library *library, const char *path);
