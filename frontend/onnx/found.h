// Lengths that only the call knows. Each becomes a found size (ir/tensor/found.h), and from there
// on is a size like any other, except that it may be 0.
#pragma once

#include "frontend/onnx/operator.h"
#include "ir/tensor/found.h"

enum { MOST_PLACES_IN_F32 = 1 << 24 };

// The integer scalar as a size. A call in which it is negative fails. `most` may be NULL.
const Size *find_length(const OnnxCall *call, Node *count, const Size *most);
// A size of its own for a sum of many found ones, which would otherwise be written out everywhere.
const Size *name_length(const OnnxCall *call, const Size *length);
// One integer of an operand, in row-major order, as an i64 scalar.
Node *integer_at(const OnnxCall *call, int position, int64_t number);
// That integer as a size, whether it is known when compiling or only to the call.
const Size *operand_length(const OnnxCall *call, int position, int64_t number, const Size *most);
// Adds the sizes to the module, once all the nodes are imported.
void declare_found_sizes(Importer *importer);

// ---- sort.c ----

// For rows [..., count, columns], their places [..., count] in ascending order. Equal rows keep
// their order, and none may hold a NaN.
Node *build_order(const OnnxCall *call, Node *rows);
// Each step of that goes over all the rows.
const Size *count_sorting_steps(const Importer *importer, const Size *length);
// A gather along one axis. On the others, the table and the places broadcast.
Node *gather_along(Builder *builder, Node *table, int axis, Node *places);

// ---- operators/selection.c ----

// How many are true along the last axis, as an i32 with an extent of 1 there.
Node *build_true_counts(Builder *builder, Node *mask);
// The places of the first `count` true elements along the last axis. In a row that has fewer, the
// rest are its last place.
Node *build_true_places(const OnnxCall *call, Node *mask, const Size *count);
// The same for all the true elements of a tensor, by their places in row-major order.
Node *find_true_places(const OnnxCall *call, Node *x);

// ---- operators/moving_slice.c and moving_pad.c, for operands that only the call knows ----

Node *import_moving_slice(const OnnxCall *call, IntegerList axes);
typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } PadMode;
Node *import_moving_pad(const OnnxCall *call, IntegerList axes, PadMode mode);
