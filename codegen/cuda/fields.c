#include "codegen/cuda/fields.h"

#include "ir/kernel/scalars.h"
#include "ir/tensor/words.h"

// The scalar's operand of that number if it is such an operation, and otherwise NULL.
static const Scalar *operand_of(const Scalar *scalar, Opcode opcode, int which)
{
    return scalar && scalar->kind == SCALAR_POINTWISE && scalar->opcode == opcode
               ? scalar->operands[which]
               : NULL;
}

static bool is_load(const Scalar *scalar, StoredAs stored)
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

// ---- Floats by weights that are widened ----

Widening find_widening(Arena *arena, const Stage *stage)
{
    if (stage->anchor != ANCHOR_CONTRACT)
        return (Widening){0};
    const Scalar *weight = stage->accumulators.items[0].term->operands[1];
    const Scalar *centred = operand_of(operand_of(weight, OP_MULTIPLY, 0), OP_CAST, 0);
    const Scalar *masked = operand_of(centred, OP_SUBTRACT, 0);
    const Scalar *shifted = operand_of(masked, OP_AND, 0), *mask = operand_of(masked, OP_AND, 1);
    int bits = is_number(mask, UINT8_MAX) ? 8 : 4;
    Widening found = {field_axis(stage, operand_of(shifted, OP_SHIFT_RIGHT, 1), 0, bits),
                      operand_of(shifted, OP_SHIFT_RIGHT, 0), operand_of(centred, OP_SUBTRACT, 1),
                      operand_of(weight, OP_MULTIPLY, 1), bits};
    bool matches = found.field && weight->element == ELEMENT_F32 &&
                   is_number(mask, (1 << bits) - 1) && is_load(found.word, STORED_FULL) &&
                   is_load(found.zero, STORED_U8) && is_load(found.scale, STORED_FULL) &&
                   !scalar_depends_on(arena, found.word, found.field) &&
                   !scalar_depends_on(arena, found.zero, found.field) &&
                   !scalar_depends_on(arena, found.scale, found.field);
    return matches ? found : (Widening){0};
}

// ---- Bytes by bytes ----

// Before there are offsets, for the cost model, this is taken on trust.
static bool fills_words(const Scalar *bytes, const Symbol *field)
{
    if (!bytes->access.offset)
        return true;
    const Size *first = size_subtract(bytes->access.offset, field->value);
    return !size_depends_on(first, field) && size_is_multiple(first, BYTES_IN_WORD) &&
           !sizes_depend_on(bytes->guards, field);
}

static const Scalar *load_as_word(Arena *arena, const Scalar *bytes, const Symbol *field)
{
    const Buffer *whole = bytes->access.buffer;
    const Size *span = layout_span(field->value->pool, &whole->layout, &whole->shape);
    Buffer *words = NEW(arena, Buffer);
    *words = (Buffer){whole->kind, .element = ELEMENT_I32,
                      .shape = SHAPE(size_over(span, BYTES_IN_WORD)), .bytes = whole};
    Scalar *load = NEW(arena, Scalar);
    *load = (Scalar){SCALAR_LOAD, ELEMENT_I32, .guards = bytes->guards, .access.buffer = words};
    if (bytes->access.offset)
        load->access.offset =
            size_over(size_subtract(bytes->access.offset, field->value), BYTES_IN_WORD);
    return load;
}

const Stage *stage_in_words(Arena *arena, const Stage *stage)
{
    enum { BITS = WORD_BITS / BYTES_IN_WORD, TOP = WORD_BITS - BITS };
    if (stage->anchor != ANCHOR_CONTRACT || stage->reduced.count < 2)
        return stage;
    const Scalar *product = stage->accumulators.items[0].term;
    const Scalar *bytes = product->operands[0], *fields = product->operands[1];
    const Scalar *raised = operand_of(fields, OP_SHIFT_RIGHT, 0);
    const Scalar *words = operand_of(raised, OP_SHIFT_LEFT, 0);
    const Symbol *field = field_axis(stage, operand_of(raised, OP_SHIFT_LEFT, 1), TOP, -BITS);
    if (!field || !is_number(fields->operands[1], TOP) || !is_load(bytes, STORED_U8) ||
        !is_load(words, STORED_FULL) || scalar_depends_on(arena, words, field) ||
        !fills_words(bytes, field))
        return stage;
    Scalar *term = arena_copy(arena, product, sizeof *product);
    term->operands[0] = load_as_word(arena, bytes, field);
    term->operands[1] = words;
    Stage *copy = stage_copy(arena, stage);
    copy->accumulators.items[0].term = term;
    copy->reduced = axes_replace(arena, stage->reduced, field, NULL, NULL);
    return copy;
}
