// What a layer's `lower` function works with.
#pragma once

#include "frontend/graph/graph.h"
#include "ir/tensor/layers.h"

struct Lowering {
    // The layer at hand.
    const Layer *layer;
    Shape shape;
    NodeList operands;

    const Graph *graph;
    Builder *builder;
    SizePool *sizes;
    Element real;
    bool training;
    const char *(*name_site)(Arena *arena, const Site *site);
    Node **nodes;  // by layer
    Table lengths; // by mask
    Table updates; // by statistic: its value after the layers so far
};

// The operand, or NULL if the layer has fewer.
Node *optional_operand(const Lowering *at, size_t position);
const Size *axis_index(const Lowering *at, int axis);
const Size *fixed_index(const Lowering *at, int64_t value);
// 0, 1, 2, … along one axis of a value whose other extents are 1.
Node *lower_positions(Lowering *at, Element element, int rank, int axis, const Size *extent);

// For layers that change only the type.
Node *lower_unchanged(Lowering *at);
Node *lower_port(Lowering *at);
Node *lower_parameter(Lowering *at);

// Moves the features behind the other axes, or back.
Node *lower_channels_last(Lowering *at, Node *x);
Node *lower_channels_first(Lowering *at, Node *x);
// Adds axes of extent 1 at the end, or keeps only the first element along those past `rank`.
Node *lower_to_rank(Lowering *at, Node *x, int rank);
// An operand of a merge, with the extents of `shape` where only a requirement makes them equal.
Node *lower_merged(Lowering *at, size_t position, const Shape *shape);

// i32 [batch, 1, 1].
Node *lower_lengths(Lowering *at, const Mask *mask);
// A bool that broadcasts to the type, or NULL if it has no mask.
Node *lower_presence(Lowering *at, const Type *type);
// The same for the layer at hand, whose batch may hold the steps of a masked sequence.
Node *lower_own_presence(Lowering *at);
// Reports the first sample with a true element, whichever axis the samples are along.
void lower_fault(Lowering *at, Node *is_bad, const char *message);
// The integers that a node of whole numbers holds, without a way through the reals if it can.
Node *lower_whole(Lowering *at, Node *x);
// Reports samples with an index outside [0, count). `meaning` is "token" or "label".
void lower_index_check(Lowering *at, Node *indices, const Size *count, const char *meaning);

// Splits each axis of the function that holds the fold's steps into two: batch and time (unfold.c).
void unfold_steps(Builder *builder, const Size *batch, const Size *time);
