#include "ir/tensor/extremes.h"

#include "ir/tensor/views.h"

#include <math.h>

enum {
    MOST_VISITS = 256,      // of nodes for one question, which keeps compile time linear
    MOST_SCANNED = 1 << 16, // elements of a constant
};

static const Extremes unbounded = {-INFINITY, INFINITY};

static Extremes extremes_of(const Node *node, int *visits);

static Extremes just(Element element, Number number)
{
    double value = element_is_float(element) ? number.real : (double)number.integer;
    return isnan(value) ? unbounded : (Extremes){value, value};
}

static Extremes hull(Extremes left, Extremes right)
{
    return (Extremes){fmin(left.low, right.low), fmax(left.high, right.high)};
}

static Extremes of_variable(const Variable *variable)
{
    if (variable->role == ROLE_INPUT && variable->low && size_is_constant(variable->low) &&
        variable->end && size_is_constant(variable->end))
        return (Extremes){(double)variable->low->constant, (double)variable->end->constant - 1};
    StoredAs stored = variable->layout.stored;
    if (variable->role == ROLE_INPUT && stored_is_integer(stored))
        return (Extremes){(double)stored_least(stored), (double)stored_most(stored)};
    if (variable->role != ROLE_CONSTANT || !variable->data || !variable->shape.rank)
        return unbounded;
    int64_t count = shape_count(variable->shape.extents[0]->pool, &variable->shape)->constant;
    if (count == 0 || count > MOST_SCANNED)
        return unbounded;
    Extremes all = {INFINITY, -INFINITY};
    for (int64_t i = 0; i < count; i++)
        all = hull(all, just(variable->element, number_load(variable->element, variable->data, i)));
    return all;
}

static Extremes of_operands(const Node *node, int first, int end, int *visits)
{
    Extremes all = extremes_of(node->operands[first], visits);
    for (int i = first + 1; i < end; i++)
        all = hull(all, extremes_of(node->operands[i], visits));
    return all;
}

// NaN becomes 0.
static Extremes of_cast(const Node *cast, int *visits)
{
    Extremes from = extremes_of(cast->operands[0], visits);
    if (cast->element != ELEMENT_I32)
        return unbounded;
    return element_is_float(cast->operands[0]->element)
               ? hull((Extremes){trunc(from.low), trunc(from.high)}, (Extremes){0, 0})
               : from;
}

static Extremes of_pair(const Node *node, int *visits)
{
    // A clamp's bound is on the right, and the left may use up all the visits.
    Extremes right = extremes_of(node->operands[1], visits);
    if (node->opcode == OP_AND)
        return right.low >= 0 ? (Extremes){0, right.high} : unbounded;
    Extremes left = extremes_of(node->operands[0], visits);
    if (node->opcode == OP_MINIMUM)
        return (Extremes){fmin(left.low, right.low), fmin(left.high, right.high)};
    if (node->opcode == OP_MAXIMUM)
        return (Extremes){fmax(left.low, right.low), fmax(left.high, right.high)};
    if (node->element != ELEMENT_I32)
        return unbounded;
    return node->opcode == OP_ADD ? (Extremes){left.low + right.low, left.high + right.high}
                                  : (Extremes){left.low - right.high, left.high - right.low};
}

static Extremes of_operation(const Node *node, int *visits)
{
    switch (node->opcode) {
    case OP_CONSTANT:
        return just(node->element, node->number);
    case OP_LOAD:
        return of_variable(node->variable);
    case OP_CAST:
        return of_cast(node, visits);
    case OP_ADD:
    case OP_SUBTRACT:
    case OP_MINIMUM:
    case OP_MAXIMUM:
    case OP_AND:
        return of_pair(node, visits);
    case OP_SELECT:
        return of_operands(node, 1, 3, visits);
    case OP_CONCAT:
        return of_operands(node, 0, node->operand_count, visits);
    case OP_VIEW:
        return view_is_whole(node)
                   ? of_operands(node, 0, 1, visits)
                   : hull(of_operands(node, 0, 1, visits), just(node->element, node->number));
    case OP_RESHAPE:
    case OP_COPY:
    case OP_GATHER:
        return of_operands(node, 0, 1, visits);
    default:
        return unbounded;
    }
}

static Extremes extremes_of(const Node *node, int *visits)
{
    Extremes extremes = ++*visits > MOST_VISITS ? unbounded : of_operation(node, visits);
    bool wraps =
        node->element == ELEMENT_I32 && !extremes_are_within(extremes, INT32_MIN, INT32_MAX);
    return wraps ? (Extremes){INT32_MIN, INT32_MAX} : extremes;
}

Extremes node_extremes(const Node *node)
{
    return extremes_of(node, &(int){0});
}
