#include "codegen/cuda/fields.h"

#include "ir/kernel/scalars.h"

// ---- Floats by weights that are widened ----

PackedWeights find_widening(Arena *arena, const Stage *stage)
{
    PackedWeights found = find_widened_weights(stage);
    bool is_whole_word = found.field && !scalar_depends_on(arena, found.word, found.field) &&
                         !scalar_depends_on(arena, found.zero, found.field) &&
                         !scalar_depends_on(arena, found.scale, found.field);
    return is_whole_word ? found : (PackedWeights){0};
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
    PackedWeights weights = find_byte_weights(stage);
    const Symbol *field = weights.field;
    if (!field || stage->reduced.count < 2)
        return stage;
    const Scalar *product = stage->accumulators.items[0].term, *bytes = product->operands[0];
    if (scalar_depends_on(arena, weights.word, field) || !fills_words(bytes, field))
        return stage;
    Scalar *term = arena_copy(arena, product, sizeof *product);
    term->operands[0] = load_as_word(arena, bytes, field);
    term->operands[1] = weights.word;
    Stage *copy = stage_copy(arena, stage);
    copy->accumulators.items[0].term = term;
    copy->reduced = axes_replace(arena, stage->reduced, field, NULL, NULL);
    return copy;
}
