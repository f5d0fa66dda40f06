// The pieces of reverse-mode differentiation.
//
// The cotangent of a node is the loss's derivative with respect to it. It may be smaller than the
// node, as long as it broadcasts to it: what is constant along an axis is then computed once.
#pragma once

#include "ir/tensor/attention.h"

// What an element-wise node passes to operand `which`, before broadcasting is undone; NULL if none.
Node *pointwise_gradient(Builder *builder, Node *node, Node *cotangent, int which);
Node *reduce_gradient(Builder *builder, Node *node, Node *cotangent);

// The transposes of the linear maps. The cotangent has the node's whole shape.
Node *view_gradient(Builder *builder, const Node *view, Node *cotangent);
Node *contract_gradient(Builder *builder, const Node *contract, Node *cotangent, int which);

// The gradient of each real operand. Those that are not used are dropped later.
void attend_gradients(Builder *builder, Node *attend, Node *cotangent, Node **gradients);

// Sums `term`, taken as broadcast to `whole`, down to something that broadcasts to `shape`.
// Nodes from `first_backward` on are part of the backward pass.
Node *sum_cotangent(Builder *builder, Node *term, const Shape *whole, const Shape *shape,
                    int first_backward);
