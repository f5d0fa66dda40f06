// Whether a model computes each sample along a symbolic axis as it would have alone.
#pragma once

#include "ir/tensor/module.h"

// The first node that the outputs need and that may not, or NULL.
const Node *find_mixing_node(Arena *arena, const Function *function, NodeList outputs,
                             const Symbol *batch);
// The layer of such a node in inference, or NULL.
const char *find_mixing_layer(const Module *module);
// What the function assigns to the caller's outputs.
NodeList function_outputs(Arena *arena, const Function *function);
