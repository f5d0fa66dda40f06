// What the files of the interpreter share while they compute one node.
#pragma once

#include "ir/interpret/interpret.h"

typedef struct {
    int rank;
    int64_t extents[2 * MAX_RANK]; // a contraction has its summed axes too
    int64_t count;
} Box;

typedef struct {
    Box box;
    Number *elements;
    int changed_in; // the last sweep that gave it other elements
} Tensor;

typedef struct {
    const Machine *machine;
    int64_t at[2 * MAX_RANK];
} Point;

typedef struct {
    Machine *machine;
    const Node *node;
    const Tensor *tensors; // by node id
} Step;

static inline const Tensor *operand(const Step *step, int i)
{
    return &step->tensors[step->node->operands[i]->id];
}

static inline Point point_at(const Machine *machine, const Box *box, int64_t position)
{
    Point point = {.machine = machine};
    for (int d = box->rank - 1; d >= 0; d--) {
        point.at[d] = position % box->extents[d];
        position /= box->extents[d];
    }
    return point;
}

// Axes of extent 1 broadcast.
static inline int64_t position_of(const Box *box, const Point *point)
{
    int64_t position = 0;
    for (int d = 0; d < box->rank; d++)
        position = position * box->extents[d] + (box->extents[d] == 1 ? 0 : point->at[d]);
    return position;
}

static inline Number element_at(const Tensor *tensor, const Point *point)
{
    return tensor->elements[position_of(&tensor->box, point)];
}

static inline int64_t wrapped(int64_t position, int64_t length)
{
    return (position % length + length) % length;
}

// `result` starts as zeros.
void interpret_attention(const Step *step, const Box *box, Number *result);
