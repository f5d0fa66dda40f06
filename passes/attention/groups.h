// Gives queries, keys and values their axis of groups. Exporters repeat each head of keys and
// values for the queries that share it, and scale the keys as well as the queries; both are undone.
#pragma once

#include "ir/tensor/attention.h"

// The three matrices among the operands have the same leading axes, and are replaced. Returns the
// constant that was taken out of their scores.
double form_groups(Builder *builder, Node **operands);

// What broadcasts against the matrices as they were, for the same use against `queries`.
Node *to_groups(Builder *builder, Node *mask, const Node *queries);
