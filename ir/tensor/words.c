#include "ir/tensor/words.h"

// first + step × the place along the last axis, for each field of a word.
static Node *build_shifts(Builder *builder, int rank, int bits, int first, int step)
{
    SizePool *pool = builder->module->sizes;
    Shape shape = {0};
    for (int d = 0; d < rank; d++)
        shape_append(&shape, size_constant(pool, d == rank - 1 ? WORD_BITS / bits : 1));
    return build_index(builder, ELEMENT_I32, shape,
                       size_plus(size_times(size_axis(pool, rank - 1), step), first));
}

static Node *build_low_bits(Builder *builder, Node *value, int bits)
{
    return build_with_constant(builder, OP_AND, value, (1 << bits) - 1);
}

Node *build_fields(Builder *builder, Node *words, int bits, bool is_signed)
{
    int rank = words->shape.rank, top = WORD_BITS - bits;
    if (!is_signed)
        return build_low_bits(builder,
                              build_binary(builder, OP_SHIFT_RIGHT, words,
                                           build_shifts(builder, rank, bits, 0, bits)),
                              bits);
    Node *raised =
        build_binary(builder, OP_SHIFT_LEFT, words, build_shifts(builder, rank, bits, top, -bits));
    return build_with_constant(builder, OP_SHIFT_RIGHT, raised, top);
}

Node *build_words(Builder *builder, Node *fields, int bits)
{
    int rank = fields->shape.rank;
    Node *placed = build_binary(builder, OP_SHIFT_LEFT, build_low_bits(builder, fields, bits),
                                build_shifts(builder, rank, bits, 0, bits));
    return build_reduce(builder, COMBINE_SUM, placed, 1U << (rank - 1));
}

Node *build_small(Builder *builder, Node *fields)
{
    return build_with_constant(builder, OP_MINIMUM,
                               build_with_constant(builder, OP_MAXIMUM, fields, -SMALL_WEIGHT),
                               SMALL_WEIGHT);
}

static bool shifts_words(const Node *node)
{
    return (node->opcode == OP_SHIFT_LEFT || node->opcode == OP_SHIFT_RIGHT) &&
           node->operands[1]->opcode == OP_INDEX;
}

bool is_unpacked(const Node *node)
{
    enum { LONGEST_CHAIN = 5 }; // scale, cast, zero point, mask and shift
    for (int i = 0; i < LONGEST_CHAIN && opcode_is_pointwise(node->opcode); i++) {
        if (shifts_words(node))
            return true;
        node = node->operands[0];
    }
    return false;
}

bool unpacks_in_kernel(const Node *node)
{
    return shifts_words(node) && node->operands[0]->opcode == OP_COPY;
}
