#include "codegen/common/packed_weights.h"

#include "ir/tensor/words.h"

// The scalar's operand of that number if it is such an operation, and otherwise NULL.
static const Scalar *operand_of(const Scalar *scalar, Opcode opcode, int which)
{
    return scalar && scalar->kind == SCALAR_POINTWISE && scalar->opcode == opcode
               ? scalar->operands[which]
               : NULL;
}

bool is_load_of(const Scalar *scalar, StoredAs stored)
{
    return scalar && scalar->kind == SCALAR_LOAD && !scalar->access.displacement &&
           scalar->access.buffer->layout.stored == stored;
}

static bool is_number(const Scalar *scalar, int64_t value)
{
    return scalar && scalar->kind == SCALAR_CONSTANT && scalar->number.integer == value;
}

// The reduced axis that counts the fields of a word, if the shift is first + step × that.
static const Symbol *field_axis(const Stage *stage, const Scalar *shift, int first, int step)
{
    FOR_EACH (axis, stage->reduced)
        if (shift && shift->kind == SCALAR_INDEX &&
            size_is(axis->extent, WORD_BITS / (step < 0 ? -step : step)) &&
            shift->index == size_plus(size_times(axis->value, step), first))
            return axis;
    return NULL;
}

// Of a contraction, and otherwise NULL.
static const Scalar *factor_of(const Stage *stage, int which)
{
    return stage->anchor == ANCHOR_CONTRACT ? stage->accumulators.items[0].term->operands[which]
                                            : NULL;
}

PackedWeights find_widened_weights(const Stage *stage)
{
    const Scalar *weight = factor_of(stage, 1);
    const Scalar *centred = operand_of(operand_of(weight, OP_MULTIPLY, 0), OP_CAST, 0);
    const Scalar *masked = operand_of(centred, OP_SUBTRACT, 0);
    const Scalar *shifted = operand_of(masked, OP_AND, 0), *mask = operand_of(masked, OP_AND, 1);
    int bits = is_number(mask, UINT8_MAX) ? 8 : 4;
    PackedWeights found = {.field =
                               field_axis(stage, operand_of(shifted, OP_SHIFT_RIGHT, 1), 0, bits),
                           .word = operand_of(shifted, OP_SHIFT_RIGHT, 0),
                           .zero = operand_of(centred, OP_SUBTRACT, 1),
                           .scale = operand_of(weight, OP_MULTIPLY, 1),
                           .bits = bits};
    bool matches = found.field && weight->element == ELEMENT_F32 &&
                   is_number(mask, (1 << bits) - 1) && is_load_of(found.word, STORED_FULL) &&
                   is_load_of(found.zero, STORED_U8) && is_load_of(found.scale, STORED_FULL);
    return matches ? found : (PackedWeights){0};
}

// What build_small clamps, or NULL if the scalar is something else.
static const Scalar *beneath_small_clamp(const Scalar *scalar)
{
    const Scalar *raised = operand_of(scalar, OP_MINIMUM, 0);
    return is_number(operand_of(scalar, OP_MINIMUM, 1), SMALL_WEIGHT) &&
                   is_number(operand_of(raised, OP_MAXIMUM, 1), -SMALL_WEIGHT)
               ? raised->operands[0]
               : NULL;
}

// A field is shifted to the top of its word and back, which extends its sign.
PackedWeights find_byte_weights(const Stage *stage)
{
    enum { BITS = 8, TOP = WORD_BITS - BITS };
    const Scalar *small = beneath_small_clamp(factor_of(stage, 1));
    const Scalar *weight = small ? small : factor_of(stage, 1);
    const Scalar *raised = operand_of(weight, OP_SHIFT_RIGHT, 0);
    PackedWeights found = {.field =
                               field_axis(stage, operand_of(raised, OP_SHIFT_LEFT, 1), TOP, -BITS),
                           .word = operand_of(raised, OP_SHIFT_LEFT, 0),
                           .bits = BITS,
                           .is_small = small != NULL};
    bool matches = found.field && is_number(operand_of(weight, OP_SHIFT_RIGHT, 1), TOP) &&
                   is_load_of(found.word, STORED_FULL) &&
                   is_load_of(factor_of(stage, 0), STORED_U8);
    return matches ? found : (PackedWeights){0};
}
