// What the emitters need to know about a stage whose anchor is ANCHOR_ATTEND.
//
// Its `axes` pick one head of keys and values. Its `reduced` axes are always the ones below, and
// its `operands` are in the order of AttendOperand. Each store's value is the accumulator whose
// number is a Yield. Stores and matrix operands have offsets that are affine in the reduced axes,
// and are contiguous along their depth. The other operands are any scalars.
#pragma once

#include "ir/kernel/kernel.h"
#include "ir/tensor/attention.h"

typedef enum {
    ALONG_GROUP,
    ALONG_QUERIES,
    ALONG_KEYS,
    ALONG_SLOTS, // of the rings; of extent 0 if there are none
    ALONG_DEPTH,
    ALONG_VALUE_DEPTH,
    ALONG_STATISTICS,
    ALONG_COUNT
} AttentionAxis;

// Each sweep keeps the sums for one side on chip while the other side passes by, so none of them
// needs an atomic.
typedef enum {
    SWEEP_FORWARD, // the mix and the statistics
    SWEEP_QUERIES, // their gradient
    SWEEP_KEYS,    // their gradient, and the values'
} Sweep;

typedef struct {
    const Buffer *buffer;              // NULL if the stage has no such matrix
    const Size *start;                 // of the head
    const Size *group_step, *row_step; // in elements
} HeadMatrix;

static inline const Symbol *attention_axis(const Stage *stage, AttentionAxis axis)
{
    return stage->reduced.items[axis];
}

Sweep sweep_for(Yield yield);
Sweep stage_sweep(const Stage *stage);
const char *sweep_name(Sweep sweep);
bool stage_has_past(const Stage *stage);
const char *stage_operand_name(const Stage *stage, AttendOperand which);
bool stage_operand_is_matrix(const Stage *stage, AttendOperand which);
// Whether a mask, a bias or a factor changes nothing.
bool stage_operand_is_neutral(const Stage *stage, AttendOperand which);

// Query i sees no key outside [i + earliest, i + latest]. They are ∓INT32_MAX if nothing is known.
typedef struct {
    int64_t earliest, latest;
} KeyReach;

KeyReach stage_reach(const Stage *stage);
// Whether the scores are changed by more than the scale, and whether the weights are.
bool stage_modifies_scores(const Stage *stage);
bool stage_modifies_weights(const Stage *stage);

// After the kernels are finished.
HeadMatrix operand_matrix(const Stage *stage, AttendOperand which);
HeadMatrix result_matrix(const Stage *stage, Yield yield);

// The multiplications and additions that the result needs, going by the bounds where they are
// plain.
const Size *attention_flops(SizePool *pool, const Stage *stage);
