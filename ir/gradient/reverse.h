// Takes a gradient inside any function. The result can be differentiated again.
#pragma once

#include "ir/tensor/builder.h"

typedef struct {
    Node **of; // for each x: a value of its shape, or NULL if y does not depend on it
    // NULL, or a node between an x and y that has no gradient, as the gradient of a fused attention
    // has none. `of` then takes it for a constant.
    const Node *obstacle;
} Gradient;

// Appends the gradient of the sum of seed × y with respect to each of `xs`, which may be any nodes.
// The seed broadcasts to y, and NULL stands for 1. Every scan in the function must be closed.
Gradient build_gradient(const Builder *builder, Node *y, NodeList xs, Node *seed);
