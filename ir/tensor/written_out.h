// Attention in ordinary operations, with a value for every query and key.
#pragma once

#include "ir/tensor/attention.h"

// What the node yields.
Node *write_out_attention(Builder *builder, const Node *attend);
// Given any gradient of an attention: what it passes to its bias or its factor, before
// broadcasting is undone.
Node *write_out_score_gradient(Builder *builder, const Node *gradient, AttendOperand which);
