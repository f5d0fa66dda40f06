// Bitwise operators, as arithmetic on the bits one by one: the IR has none of its own.
#include "frontend/onnx/formulas.h"

typedef enum { BITS_AND, BITS_OR, BITS_XOR } BitOperation;

static int bit_count(const OnnxCall *call)
{
    const Narrow *narrow = call->narrow;
    if (narrow && narrow->end != UINT64_END)
        return __builtin_ctzll((uint64_t)(narrow->end - narrow->low));
    return 8 * element_bytes(operand(call, 0)->element);
}

// 1, 2, 4, … as i64.
static Node *powers_of_two(Importer *importer, int count)
{
    int64_t *powers = NEW_ARRAY(importer->arena, int64_t, (size_t)count);
    for (int i = 0; i < count; i++)
        powers[i] = INT64_C(1) << i;
    return constant_tensor(importer, "powers", ELEMENT_I64, SHAPE(fixed_size(importer, count)),
                           powers);
}

static Node *wide_operand(const OnnxCall *call, int position)
{
    return build_cast(call->builder, operand_like(call, position, operand(call, 0)), ELEMENT_I64);
}

static Node *import_bitwise(OnnxCall *call)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *pair[] = {wide_operand(call, 0), wide_operand(call, 1)};
    broadcast_together(importer, pair, 2);
    int bits = bit_count(call), rank = broadcast_shape(pair, 2).rank;
    bool is_signed = !call->narrow || call->narrow->low < 0;
    Node *terms =
        FORMULA(call, "_common_bit", insert_axes(importer, pair[0], 1U << pair[0]->shape.rank),
                insert_axes(importer, pair[1], 1U << pair[1]->shape.rank),
                powers_of_two(importer, bits - (is_signed || bits == 64)));
    Node *result =
        remove_axes(importer, build_reduce(builder, COMBINE_SUM, terms, 1U << rank), 1U << rank);
    if (is_signed)
        result = FORMULA(call, "_with_sign_bit", result, pair[0], pair[1],
                         build_number(builder, ELEMENT_I64,
                                      (Number){.integer = (int64_t)(UINT64_MAX << (bits - 1))}));
    if (call->row->variant != BITS_AND)
        result = FORMULA(call, call->row->variant == BITS_OR ? "_bitwise_or" : "_bitwise_xor",
                         pair[0], pair[1], result);
    return build_cast(builder, result, operand(call, 0)->element);
}

static Node *import_complement(OnnxCall *call)
{
    const Narrow *narrow = call->narrow;
    if (narrow && narrow->end == UINT64_END)
        refuse(call->importer, "BitwiseNot on uint64 is not supported");
    Node *x = operand(call, 0);
    return build_subtract(call->builder,
                          build_constant(call->builder, x->element,
                                         narrow && !narrow->low ? (double)narrow->end - 1 : -1),
                          x);
}

static Node *import_shift(OnnxCall *call)
{
    enum { POWERS = 63 };
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    const Narrow *narrow = call->narrow;
    if (!narrow || narrow->low || !text_attribute(call, "direction", NULL))
        refuse(importer, "BitShift needs unsigned integers and a 'direction'");
    Node *x = wide_operand(call, 0), *amount = wide_operand(call, 1);
    check_at_run_time(importer,
                      FORMULA(call, "_is_outside", amount, plain_number(call, 0),
                              plain_number(call, bit_count(call) - 1)),
                      "shifts by all the bits of its type, or more");
    Node *power = build_take(importer, powers_of_two(importer, POWERS), 0, amount);
    if (choice_attribute(call, "direction", "LEFT RIGHT"))
        return build_cast(builder, FORMULA(call, "divide", x, power), narrow->element);
    if (narrow->end == UINT64_END)
        check_at_run_time(
            importer,
            FORMULA(call, "_shifts_out", x, power, plain_number(call, (double)UINT64_END)),
            UNHELD_RESULT);
    return wrap_integer(call, FORMULA(call, "multiply", x, power), narrow);
}

const Operator bit_operators[] = {
    {"BitwiseAnd", import_bitwise, TAKES_INTEGERS, 2, 2, "", BITS_AND},
    {"BitwiseOr", import_bitwise, TAKES_INTEGERS, 2, 2, "", BITS_OR},
    {"BitwiseXor", import_bitwise, TAKES_INTEGERS, 2, 2, "", BITS_XOR},
    {"BitwiseNot", import_complement, TAKES_INTEGERS, 1, 1, "", 0},
    {"BitShift", import_shift, TAKES_INTEGERS, 2, 2, "direction", 0},
    {0},
};
