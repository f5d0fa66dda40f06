// Attention stays one operation, so that a back end never needs memory for every query and key.
//
// Queries are [..., group, query, depth]. Keys and values are [..., 1, key, depth]: all the heads
// of a group share them. Query i sees the keys j with first <= j < end, and for those
//
//     score  = (scored ? scale × query · key : 0) + bias
//     weight = the softmax of the scores over j, or 0 if no score is above -∞
//     mix    = Σ weight × factor × value
//
// Any chain of scaling, adding and masking comes down to `scale`, `scored` and `bias`, and dropout
// is a `factor`. The node says what it yields, and nodes with the same operands share their work.
#pragma once

#include "ir/tensor/builder.h"

typedef enum {
    ATTEND_QUERIES,
    ATTEND_KEYS,
    ATTEND_VALUES,
    ATTEND_FIRST, // i32; these two broadcast to [..., group, query, 1]
    ATTEND_END,
    ATTEND_SCORED, // bool; these three broadcast to [..., group, query, key]
    ATTEND_BIAS,
    ATTEND_FACTOR,
    ATTEND_OPERAND_COUNT,

    // A stream's keys and values from before the chunk stay in their rings, as the keys j < 0.
    // Key j is in slot (next slot + j) modulo the rings' length.
    ATTEND_PAST_KEYS = ATTEND_OPERAND_COUNT,
    ATTEND_PAST_VALUES,
    ATTEND_NEXT_SLOT, // i32; broadcasts to [..., 1, 1, 1]

    // A gradient has these instead.
    ATTEND_COTANGENT = ATTEND_OPERAND_COUNT, // of the mix
    ATTEND_STATISTICS,
    ATTEND_EXPECTED, // [..., group, query, 1]: cotangent · mix

    ATTEND_MOST_OPERANDS,
} AttendOperand;

// The log-sum-exp is kept in two parts, since a mask of -10³⁸ would round the second away.
enum {
    STATISTIC_LARGEST, // score; finite even if the query sees nothing
    STATISTIC_INVERSE, // 1 / Σ exp(score - largest), or 0 if the query sees nothing
    STATISTIC_COUNT
};

// Axes, counted back from the rank.
enum { GROUP_AXIS = -3, ROW_AXIS = -2, DEPTH_AXIS = -1 };

static inline const Size *extent_from_end(const Node *node, int axis)
{
    return node->shape.extents[node->shape.rank + axis];
}

extern const char *const yield_names[YIELD_COUNT];

static inline bool yield_is_gradient(Yield yield)
{
    return yield >= YIELD_QUERY_GRADIENT;
}

static inline bool attend_has_past(const Node *attend)
{
    return !yield_is_gradient(attend->yield) && attend->operand_count > ATTEND_OPERAND_COUNT;
}

// Whether the operand has a row for each query or key. The others broadcast.
bool attend_operand_is_matrix(Yield yield, AttendOperand which);

// Of the first ATTEND_OPERAND_COUNT operands, those that are NULL get a value that changes nothing.
// The others are all given or all NULL.
Node *build_attend(Builder *builder, Yield yield, double scale,
                   Node *const operands[ATTEND_MOST_OPERANDS]);
// The same attention, yielding something else. A gradient takes three more operands.
Node *build_attend_sibling(Builder *builder, const Node *attend, Yield yield, Node *const *more);
Node *build_statistic(Builder *builder, Node *statistics, int which);

const char *attend_problem(const Node *attend);
