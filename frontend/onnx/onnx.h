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
    int64_t most_turns;    // of a Loop that does not say; 0 for the default
    bool keeps_past;       // a decoder loses its past, its mask and its positions, so as to stream
    bool keeps_types;      // inputs and outputs of 8 and 16 bits are not widened
    // Values to give as further outputs, if the graph has them; see ir/tensor/watch.h.
    StringList watched;

    // For a model inside another: the outer one's sizes, the shapes that it gives the inputs in
    // order, the one output to keep (NULL if there is only one), and the place for messages. That
    // output is the module's last variable.
    SizePool *sizes;
    LIST(Shape) input_shapes;
    const char *output;
    Span span;
    StringList frozen, learned, tied; // names of stored tensors, as onnx(…) takes them
} OnnxOptions;

typedef enum { ONNX_LEARNED, ONNX_FROZEN, ONNX_UNDECIDED } OnnxUse;

// A tensor that a layer holds for its model.
typedef struct {
    const char *name;
    Shape shape;
    const void *data;         // in the model's precision
    const Variable *variable; // what stands for it in the module, or NULL if nothing reads it
    OnnxUse use;
    const char *reason;
    const char *source;      // the weight that bears its initializer's name, or NULL
    const char *shared_name; // of a stored tensor that may be one weight or several, or NULL
} OnnxWeight;

typedef LIST(const OnnxWeight *) OnnxWeightList;

// A module with FUNCTION_RUN, named after the file. Returns NULL if it reported an error.
Module *onnx_import(Arena *arena, const char *path, const OnnxOptions *options,
                    Diagnostics *diagnostics);

// The same for a model inside another. Variables with data that are not among `weights` are
// constants, whatever their role.
Module *onnx_import_layer(Arena *arena, const char *path, const OnnxOptions *options,
                          OnnxWeightList *weights, Diagnostics *diagnostics);

// The run-time size that stands for a symbolic axis.
const char *onnx_size_name(Arena *arena, const char *axis);
