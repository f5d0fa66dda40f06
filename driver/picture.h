// nnc check --graph: a model's picture, by way of graphviz.
#pragma once

#include "driver/context.h"
#include "frontend/frontend.h"

// Its layers, grouped as inference on --device fuses them.
bool draw_layers(Context *context, const Graph *graph);
// For a model that has no layers: its operations.
bool draw_operations(Context *context, const Module *module);
