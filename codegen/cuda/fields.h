// Products whose weights are fields of words, as the pass `pack-products` leaves them.
#pragma once

#include "codegen/common/packed_weights.h"

// ---- Floats by weights that are widened ----

// Has no field unless each word shares one zero point and one scale.
PackedWeights find_widening(Arena *arena, const Stage *stage);

// ---- Bytes by bytes ----
//
// Such a product is scheduled as one of words, each with four steps of the depth. Tensor cores and
// dp4a take their operands so, and words move through memory just as floats do. So the families for
// floats serve it too, and differ only in the instruction that multiplies.

enum { BYTES_IN_WORD = 4 };

// If the stage multiplies unsigned bytes by signed ones, and each four of them are an aligned word,
// a copy whose operands are those words. Otherwise the stage itself.
const Stage *stage_in_words(Arena *arena, const Stage *stage);

// In such a copy, whether this is the operand with the unsigned bytes.
static inline bool is_word_of_bytes(const Scalar *operand)
{
    return operand->kind == SCALAR_LOAD && operand->access.buffer->bytes;
}

// Whether the stage is such a copy.
static inline bool multiplies_bytes(const Stage *stage)
{
    return stage->anchor == ANCHOR_CONTRACT &&
           is_word_of_bytes(stage->accumulators.items[0].term->operands[0]);
}

// The buffer that the plan knows.
static inline const Buffer *whole_buffer(const Buffer *buffer)
{
    return buffer->bytes ? buffer->bytes : buffer;
}
