// From an ONNX file to the tensor IR (docs/onnx.md).
#pragma once

#include "ir/tensor/module.h"
#include "support/diagnostics.h"

// Fixed contents for an input.
typedef struct {
    const char *name;
    Element element; // of `data`, which is converted to the input's own type
    int rank;
    const int64_t *extents;
    const void *data;
} OnnxBinding;

typedef struct {
    StringList definitions; // each "AXIS=LENGTH", as given to -D
    LIST(OnnxBinding) bindings;
    bool double_precision; // f64 for every float

    // For a model inside another: the outer one's sizes, the shapes that it gives the inputs in
    // order, the one output to keep (NULL if there is only one), and the place for messages. That
    // output is the module's last variable.
    SizePool *sizes;
    LIST(Shape) input_shapes;
    const char *output;
    Span span;
} OnnxOptions;

// A module with FUNCTION_RUN, named after the file. Returns NULL if it reported an error.
Module *onnx_import(Arena *arena, const char *path, const OnnxOptions *options,
                    Diagnostics *diagnostics);

// The run-time size that stands for a symbolic axis.
const char *onnx_size_name(Arena *arena, const char *axis);
