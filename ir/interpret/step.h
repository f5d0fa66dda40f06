// What the files of the interpreter share while they compute one node.
#pragma once

#include "ir/interpret/interpret.h"

typedef struct {
    int rank;
    int64_t extents[2 * MAX_RANK]; // a contraction has its summed axes too
    int64_t count;
} Box;

struct Tensor {
    Box box;
    Number *elements;
    int changed_in; // the last sweep that gave it other elements
};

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

// A sum of floats keeps what its additions round away, or a long one would drift further than the
// blocked sums of the back ends, which it is there to judge.
typedef struct {
    Number value;
    double lost;
} Total;

static inline void total_add_real(Total *total, double term)
{
    double before = total->value.real, after = before + term, added = after - before;
    total->value.real = after;
    total->lost += (before - (after - added)) + (term - added);
}

void total_combine(Total *total, Opcode opcode, Element element, Number term);
Number total_result(Total total);

Box extend_box(const Machine *machine, Box box, const Shape *shape);
int64_t index_at(const Size *index, const Point *point);
// False if the element is absent.
bool follow_map(const IndexMap *map, const Point *from, const Box *box, Point *to);

// One element of one operand.
typedef struct {
    int operand; // or -1 for a view's fill
    int64_t position;
} Place;

// Whether each element of the result is a copy of one place, and then which.
bool only_moves(Opcode opcode);
Place moved_from(const Step *step, const Box *box, Point point);

// The part of a reduction's operand that one element combines, and each point of it in turn.
Box reduced_box(const Step *step);
Point reduced_point(const Step *step, const Box *reduced, const Point *result, int64_t position);

typedef struct Contraction Contraction;

Contraction *contraction_create(Arena *arena, const Step *step, const Box *box);
Number contraction_element(const Contraction *contraction, Point point);

// `result` starts as zeros.
void interpret_attention(const Step *step, const Box *box, Number *result);
