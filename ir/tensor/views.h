// How the axes of a view or a reshape correspond to its operand's.
#pragma once

#include "ir/tensor/module.h"

// Whether the view holds each element of its operand once. If so, its axis d is the operand's
// order[d], or -1 for a new axis of extent 1.
bool view_is_permutation(const Node *view, int *order);

// What the node is a view or a reshape of, through any number of them; or else the node.
const Node *beneath_views(const Node *node);

// The least or the greatest value of an index of one of the node's maps.
const Size *index_extreme(const Node *node, const Size *index, bool greatest);
// Whether none of the view's elements can be absent.
bool view_is_whole(const Node *view);

// A reshape only mixes the axes within runs: `from` [from_begin, from_end) holds the same elements
// as `to` [to_begin, to_end). Axes of extent 1 lie inside runs or in none.
typedef struct {
    int from_begin, from_end, to_begin, to_end;
} AxisRun;

// Fills `runs`, which has room for MAX_RANK, and returns their number.
int reshape_runs(SizePool *pool, const Shape *from, const Shape *to, AxisRun *runs);
// The index in `to` of the element at `index` in `from`.
void reshape_index(SizePool *pool, const Shape *from, const Size *const *index, const Shape *to,
                   const Size **result);
