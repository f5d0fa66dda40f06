// Appends nodes to a function. Misuse is a compiler bug and aborts; nothing is simplified here.
#pragma once

#include "ir/tensor/module.h"

typedef struct {
    Module *module;
    Function *function;
    Origin origin; // given to each new node
} Builder;

// ---- The primitives ----

Node *build_load(Builder *builder, Variable *variable);
void build_assign(Builder *builder, Variable *variable, Node *value);

// A scalar.
Node *build_constant(Builder *builder, Element element, double value);
Node *build_number(Builder *builder, Element element, Number number);
// result[i0, i1, …] = index, an expression in size_axis(…) and the run-time sizes.
Node *build_index(Builder *builder, Element element, Shape shape, const Size *index);

// The shape of an element-wise operation on these operands.
Shape broadcast_shape(Node *const *operands, int count);
Node *build_unary(Builder *builder, Opcode opcode, Node *operand);
Node *build_binary(Builder *builder, Opcode opcode, Node *left, Node *right);
Node *build_select(Builder *builder, Node *condition, Node *if_true, Node *if_false);
Node *build_cast(Builder *builder, Node *operand, Element element);

// result[i] = operand[map(i)], or `fill` where that is absent. Every transposition, slice,
// broadcast, padding, reversal and sliding window is one.
Node *build_view(Builder *builder, Node *operand, Shape shape, IndexMap map, double fill);
// The same elements in row-major order.
Node *build_reshape(Builder *builder, Node *operand, Shape shape);
// The same value, stored in a layout of its own.
Node *build_copy(Builder *builder, Node *operand, Layout layout);
Node *build_concat(Builder *builder, Node *const *operands, int count, int axis);

// Combines along the axes whose bits are set, and keeps them with extent 1.
Node *build_reduce(Builder *builder, Combiner combiner, Node *operand, unsigned axes);

// result[i] = Σ over k in `summed` of left[left_map(i, k)] × right[right_map(i, k)], leaving out
// absent elements. The maps number k's axes after i's. Weights go on the right.
Node *build_contract(Builder *builder, Node *left, IndexMap left_map, Node *right,
                     IndexMap right_map, Shape shape, Shape summed);

// result[i] = table[table_map(i)], except that the index along the table's `axis` is
// indices[indices_map(i)], clamped to that axis. Both maps hold only bare axes and zeros; give
// table_map a zero at `axis`.
Node *build_gather(Builder *builder, Node *table, IndexMap table_map, int axis, Node *indices,
                   IndexMap indices_map, Shape shape);
// The transpose of a gather: adds each updates[i], in order, to a table of zeros.
Node *build_scatter_add(Builder *builder, Node *updates, IndexMap table_map, int axis,
                        Node *indices, IndexMap indices_map, Shape table_shape);

// The ring, with element i of `steps` along the axis in slot (start + i) modulo its length. `start`
// is an i32 that broadcasts, with extent 1 along the axis. It works in place, so the ring is a load
// of a variable, and the result's only use is to be assigned to that.
Node *build_overwrite(Builder *builder, Node *ring, Node *steps, Node *start, int axis);

// A state carried along `axis`: result[t] is `initial` at the first step and next[t - 1] after it
// (from the last step and next[t + 1], if reversed). `initial` broadcasts, with extent 1 along the
// axis. `next` has the whole shape too, and is given later, because it may be computed from the
// scan; every node on such a cycle must keep the steps apart. Only those nodes run in the loop, so
// input projections and weight gradients are outside it by construction.
Node *build_scan(Builder *builder, Node *initial, Shape shape, int axis, bool reverse);
void scan_set_next(Node *scan, Node *next);

// A node like `model`, with other operands. Element-wise shapes are inferred again.
Node *build_like(Builder *builder, const Node *model, Node *const *operands);

// ---- Compositions (compose.c) ----

Node *build_add(Builder *builder, Node *left, Node *right);
Node *build_subtract(Builder *builder, Node *left, Node *right);
Node *build_multiply(Builder *builder, Node *left, Node *right);
Node *build_divide(Builder *builder, Node *left, Node *right);
// opcode(left, a constant of left's element type).
Node *build_with_constant(Builder *builder, Opcode opcode, Node *left, double right);
Node *build_not(Builder *builder, Node *condition);
// Of whole numbers, rounding down as sizes do.
Node *build_quotient(Builder *builder, Node *dividend, Node *positive);
Node *build_modulo(Builder *builder, Node *dividend, const Size *positive);
// A run-time size as a scalar.
Node *build_size(Builder *builder, Element element, const Size *size);

// Result axis d is the operand's axis order[d].
Node *build_permute(Builder *builder, Node *operand, const int *order);
// Elements [start, start + extent) along the axis; zero where there are none.
Node *build_slice(Builder *builder, Node *operand, int axis, const Size *start, const Size *extent);
// A gather along one axis, by indices that broadcast to `shape`. That may add axes to the table's.
Node *build_gather_along(Builder *builder, Node *table, int axis, Node *indices, Shape shape);
// From a scalar, or from the same rank with extents of 1.
Node *build_broadcast(Builder *builder, Node *operand, Shape shape);
// A rank-1 operand as axis `axis` of a rank-`rank` value whose other extents are 1.
Node *build_align(Builder *builder, Node *vector, int rank, int axis);

// The sum that undoes broadcasting from `shape`.
Node *build_sum_to(Builder *builder, Node *operand, Shape shape);
Node *build_mean(Builder *builder, Node *operand, unsigned axes);
// Over every axis, to a scalar.
Node *build_total(Builder *builder, Combiner combiner, Node *operand);
// The same over all the elements of several real tensors.
Node *build_grand_total(Builder *builder, Combiner combiner, NodeList tensors);
Node *build_softmax(Builder *builder, Node *operand, unsigned axes);
Node *build_log_softmax(Builder *builder, Node *operand, unsigned axes);

// Reports, from the device, the first sample (axis 0) with a true element; see Variable.fault.
void build_fault(Builder *builder, Node *is_bad, const char *message);
// The condition, but false while a fault that training looks for is waiting to be reported.
Node *build_unless_faulty(Builder *builder, Node *condition);
