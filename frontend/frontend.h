// From a model's source to its checked layer graph, and from there to the tensor IR.
#pragma once

#include "ir/tensor/module.h"
#include "support/diagnostics.h"

typedef struct {
    StringList definitions; // each "NAME=VALUE", as given to -D
    bool strict;            // an inserted preprocessor is an error
    bool double_precision;  // f64 instead of f32
    bool inference_only;    // check `train`, but lower only FUNCTION_RUN
} FrontendOptions;

typedef struct Graph Graph;

// Parses, expands and checks. Returns NULL if it reported any error; warnings may be left either
// way. The source must outlive the graph.
Graph *frontend_check(Arena *arena, const Source *source, const FrontendOptions *options,
                      Diagnostics *diagnostics);

// The layer table of `nnc check`: kinds, shapes, inserted preprocessors, parameters and FLOPs.
void graph_print(Writer *writer, const Graph *graph);
// Which tensors from ONNX files learn, and why.
void graph_print_imported(Writer *writer, const Graph *graph);

// Cannot fail. The module is named after `model`, or else the source's path. It has FUNCTION_RUN
// and, with `train`, an optimizer, FUNCTION_EVALUATE and the forward half of FUNCTION_GRADIENT.
Module *graph_lower(const Graph *graph);

// A row of that table, as data.
typedef struct {
    const char *name, *function, *kind;
    Shape shape;
    int64_t parameters;
    const Size *flops; // of a whole call
    LIST(Span) places; // where it is called, and then each def that led there
} LayerSummary;

typedef LIST(LayerSummary *) LayerSummaryList;
LayerSummaryList graph_summarize(const Graph *graph);

// The names of statements and of layers, and what they stand for; see graph_watch.
StringList graph_value_names(const Graph *graph);
// Makes the value of that name an output too, of the named entry unless that is NULL. Returns false
// if there is no such value. One that cannot be an output is reported.
bool graph_watch(Graph *graph, const char *name, const char *output, const char *entry,
                 Diagnostics *diagnostics);

// The picture of `nnc check --graph`, for graphviz. Each launch lists the layers that the passes
// fused into it for `device`, by the names that graph_lower_for_drawing gave them.
typedef LIST(StringList) LaunchList;
Module *graph_lower_for_drawing(const Graph *graph);
void graph_draw(Writer *writer, const Graph *graph, LaunchList launches, const char *device);
