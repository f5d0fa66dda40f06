// What the passes on quantized values look for: the axes of weights, and the parts of a value.
#pragma once

#include "ir/tensor/builder.h"

// The axes of a product's weights by what they do, or those of a table whose rows are gathered.
typedef struct {
    // Outermost first: any that the other operand has too, the column, the taps, and the depth.
    int order[MAX_RANK];
    int column_place;                     // in `order`
    int64_t groups, columns, taps, depth; // the extents, in that order
} WeightAxes;

// False unless the node is a contraction or a gather with weights that are worth packing, and that
// it reads whole. `fixed` is from find_fixed_values.
bool find_weight_axes(const Node *node, const bool *fixed, WeightAxes *axes);

static inline int weight_operand(const Node *node)
{
    return node->opcode == OP_CONTRACT;
}

// A value that is (integers - zero) × scale, with at most 256 different integers. `zero` is i32.
// It and `scale` have the value's shape, or are scalars, or are NULL.
typedef struct {
    Node *integers, *zero, *scale;
} Quantized;

// Whether the value is of that kind, through any views. It may build nodes even if not.
bool take_apart(Builder *builder, Node *value, Quantized *parts);

// Whether a part of weights with these axes stays the same within each `block` steps of the depth,
// or with a block of 0 within each column.
bool is_even_within(const Node *part, const WeightAxes *axes, int64_t block);
