// Arithmetic, comparisons, logic and casts.
#include "frontend/onnx/formulas.h"

#include <math.h>
#include <stdlib.h>

enum { SWAPPED = 1 << 8 }; // added to an opcode: with the operands the other way round

// Before opset 7, `axis` may say where the second operand's axes lie among the first's.
static void take_pair(const OnnxCall *call, Node **pair, bool same_type)
{
    pair[0] = operand(call, 0);
    pair[1] = same_type ? operand_like(call, 1, pair[0]) : operand(call, 1);
    if (ATTRIBUTE(call, "axis", INT) && integer_attribute(call, "broadcast", 0)) {
        int rank = pair[1]->shape.rank;
        int after = pair[0]->shape.rank - axis_attribute(call, 0, pair[0]->shape.rank) - rank;
        if (after < 0)
            refuse(call->importer, "the second input has too many axes to start at 'axis'");
        pair[1] = insert_axes(call->importer, pair[1], axis_range(rank, rank + after));
    }
    broadcast_together(call->importer, pair, 2);
}

static Node *import_unary(OnnxCall *call)
{
    return build_unary(call->builder, call->row->variant, operand(call, 0));
}

static void check_divisor(const OnnxCall *call, Node *divisor)
{
    if (!element_is_float(divisor->element))
        check_at_run_time(call->importer, build_with_constant(call->builder, OP_EQUAL, divisor, 0),
                          "has an integer divided by zero");
}

static Node *import_binary(OnnxCall *call)
{
    Node *pair[2];
    take_pair(call, pair, true);
    bool swapped = call->row->variant & SWAPPED;
    return build_binary(call->builder, call->row->variant % SWAPPED, pair[swapped], pair[!swapped]);
}

Node *wrap_integer(const OnnxCall *call, Node *x, const Narrow *narrow)
{
    Node *low = plain_number(call, (double)narrow->low),
         *end = plain_number(call, (double)narrow->end);
    x = build_cast(call->builder, x,
                   x->element == ELEMENT_I32 && narrow->element == ELEMENT_I32 ? ELEMENT_I32
                                                                               : ELEMENT_I64);
    if (narrow->end != UINT64_END)
        return build_cast(call->builder, FORMULA(call, "_wrap", x, low, end), narrow->element);
    check_at_run_time(
        call->importer,
        FORMULA(call, "_is_outside", x, low,
                build_number(call->builder, ELEMENT_I64, (Number){.integer = UINT64_END - 1})),
        UNHELD_RESULT);
    return x;
}

static void take_numbers(const OnnxCall *call, Node **pair)
{
    take_pair(call, pair, true);
    if (pair[0]->element == ELEMENT_BOOL)
        refuse(call->importer, "%s on bool is not supported", call->row->name);
}

static Node *import_arithmetic(OnnxCall *call)
{
    Builder *builder = call->builder;
    Opcode opcode = call->row->variant;
    Node *pair[2];
    take_numbers(call, pair);
    if (opcode == OP_DIVIDE)
        check_divisor(call, pair[1]);
    if (!call->narrow)
        return build_binary(builder, opcode, pair[0], pair[1]);
    if (opcode == OP_MULTIPLY && call->narrow->element == ELEMENT_I64) {
        Node *rough = build_multiply(builder, build_cast(builder, pair[0], ELEMENT_F64),
                                     build_cast(builder, pair[1], ELEMENT_F64));
        check_at_run_time(
            call->importer,
            build_not(builder, build_with_constant(builder, OP_LESS, rough, (double)UINT64_END)),
            UNHELD_RESULT);
    }
    Node *wide = build_binary(builder, opcode, build_cast(builder, pair[0], ELEMENT_I64),
                              build_cast(builder, pair[1], ELEMENT_I64));
    return wrap_integer(call, wide, call->narrow);
}

static Node *import_variadic(OnnxCall *call)
{
    Node *total = operand(call, 0);
    for (int i = 1; i < call->operand_count; i++) {
        Node *pair[] = {total, operand_like(call, i, total)};
        broadcast_together(call->importer, pair, 2);
        total = build_binary(call->builder, call->row->variant, pair[0], pair[1]);
    }
    return total;
}

static Node *import_mean(OnnxCall *call)
{
    return build_with_constant(call->builder, OP_DIVIDE, import_variadic(call),
                               call->operand_count);
}

// ---- Rounding ----

Node *build_ceiling(Builder *builder, Node *x)
{
    Node *negated = build_unary(builder, OP_NEGATE, x);
    return build_unary(builder, OP_NEGATE, build_unary(builder, OP_FLOOR, negated));
}

static Node *import_ceil(OnnxCall *call)
{
    return build_ceiling(call->builder, operand(call, 0));
}

Node *build_remainder(Builder *builder, Node *x, Node *divisor, bool sign_of_divisor)
{
    Node *multiple = build_multiply(builder, build_divide(builder, x, divisor), divisor);
    Node *rest = build_subtract(builder, x, multiple),
         *zero = build_constant(builder, x->element, 0);
    if (!sign_of_divisor)
        return rest;
    Node *is_opposite = build_select(builder, build_binary(builder, OP_LESS, divisor, zero),
                                     build_binary(builder, OP_LESS, zero, rest),
                                     build_binary(builder, OP_LESS, rest, zero));
    return build_select(builder, is_opposite, build_add(builder, rest, divisor), rest);
}

static Node *real_remainder(const OnnxCall *call, Node *const *pair)
{
    Builder *builder = call->builder;
    if (pair[0]->element != ELEMENT_F32 || !integer_attribute(call, "fmod", 0))
        refuse(call->importer, "Mod on floats is supported only in f32, and with 'fmod'");
    Node *x = build_cast(builder, pair[0], ELEMENT_F64),
         *y = build_cast(builder, pair[1], ELEMENT_F64);
    check_at_run_time(call->importer, FORMULA(call, "_has_long_quotient", x, y),
                      "has a Mod whose quotient is above 2^29, which is not supported");
    return build_cast(builder, FORMULA(call, "_real_remainder", x, y), ELEMENT_F32);
}

// In the algebra of sizes, which knows the range of a remainder. NULL unless both are known.
static Node *remainder_of_sizes(const OnnxCall *call, Node *const *pair)
{
    Importer *importer = call->importer;
    if (facts_of(importer, pair[0]).from_weights || facts_of(importer, pair[1]).from_weights)
        return NULL;
    Shape shape = broadcast_shape(pair, 2);
    const Cell *x = facts_of(importer, build_broadcast(call->builder, pair[0], shape)).cells;
    const Cell *y = facts_of(importer, build_broadcast(call->builder, pair[1], shape)).cells;
    SizeList rests = {0};
    for (int64_t i = 0; x && y && i < shape_count(importer->module->sizes, &shape)->constant; i++) {
        if (y[i].size || y[i].number.integer < 1 || y[i].number.integer > INT32_MAX ||
            (!x[i].size && llabs(x[i].number.integer) > INT32_MAX))
            return NULL;
        const Size *dividend = x[i].size ? x[i].size : fixed_size(importer, x[i].number.integer);
        if (integer_attribute(call, "fmod", 0) && !is_at_least(importer, dividend, 0))
            return NULL;
        LIST_PUSH(importer->arena, rests,
                  size_modulo(dividend, fixed_size(importer, y[i].number.integer)));
    }
    return rests.count ? build_sizes(importer, pair[0]->element, shape, rests.items) : NULL;
}

static Node *import_mod(OnnxCall *call)
{
    Node *pair[2];
    take_numbers(call, pair);
    if (element_is_float(pair[0]->element))
        return real_remainder(call, pair);
    check_divisor(call, pair[1]);
    Node *known = remainder_of_sizes(call, pair);
    return known ? known
                 : build_remainder(call->builder, pair[0], pair[1],
                                   !integer_attribute(call, "fmod", 0));
}

// ---- Other arithmetic ----

// By squaring. Only bases of 0 and ±1 have other exponents without overflow, and `rough` is right
// for those, and for negative or fractional exponents.
static Node *exact_power(Builder *builder, Node *base, Node *exponent, Node *rough)
{
    enum { EXPONENT_BITS = 6 };
    Node *one = build_constant(builder, ELEMENT_I64, 1), *power = one;
    Node *bounded = build_with_constant(
        builder, OP_MAXIMUM,
        build_with_constant(builder, OP_MINIMUM, exponent, (1 << EXPONENT_BITS) - 1), 0);
    Node *rest = build_cast(builder, bounded, ELEMENT_I64);
    Node *applies =
        build_binary(builder, OP_EQUAL, build_cast(builder, rest, ELEMENT_F64), exponent);
    for (int bit = 0; bit < EXPONENT_BITS; bit++) {
        Node *half = build_with_constant(builder, OP_DIVIDE, rest, 2);
        Node *is_even = build_binary(builder, OP_EQUAL, build_add(builder, half, half), rest);
        power = build_multiply(builder, power, build_select(builder, is_even, one, base));
        // A square that is not needed must not overflow.
        base = build_select(builder, build_with_constant(builder, OP_EQUAL, half, 0), one, base);
        base = build_multiply(builder, base, base);
        rest = half;
    }
    return build_select(builder, applies, power, rough);
}

// Mixed types meet in f64, which holds every i32 power exactly.
static Node *import_pow(OnnxCall *call)
{
    Builder *builder = call->builder;
    Node *pair[2];
    take_pair(call, pair, false);
    Element result = pair[0]->element, working = element_is_float(result) ? result : ELEMENT_F64;
    Node *exponent = as_literal(call->importer, build_cast(builder, pair[1], working));
    Node *power = build_binary(builder, OP_POWER, build_cast(builder, pair[0], working), exponent);
    if (!element_is_float(result)) // so that 8.999…, from a vector pow, is not cut to 8
        power = build_with_constant(builder, OP_MULTIPLY, power, 1 + 0x1p-50);
    power = build_cast(builder, power, result);
    return result == ELEMENT_I64 ? exact_power(builder, pair[0], exponent, power) : power;
}

static Node *clip_bound(const OnnxCall *call, const char *name, int position)
{
    Node *x = operand(call, 0);
    if (ATTRIBUTE(call, name, FLOAT))
        return build_constant(call->builder, x->element, real_attribute(call, name, 0));
    return has_operand(call, position) && operand_like(call, position, x)
               ? scalar_operand(call, position)
               : NULL;
}

static Node *import_clip(OnnxCall *call)
{
    Node *x = operand(call, 0), *low = clip_bound(call, "min", 1),
         *high = clip_bound(call, "max", 2);
    x = low ? build_binary(call->builder, OP_MAXIMUM, x, low) : x;
    return high ? build_binary(call->builder, OP_MINIMUM, x, high) : x;
}

// ---- Logic ----

static Node *import_not(OnnxCall *call)
{
    return build_not(call->builder, operand(call, 0));
}

static Node *import_xor(OnnxCall *call)
{
    return build_not(call->builder, import_binary(call));
}

Node *build_is_nan(Builder *builder, Node *x)
{
    return build_not(builder, build_binary(builder, OP_EQUAL, x, x));
}

static Node *import_is_nan(OnnxCall *call)
{
    return build_is_nan(call->builder, operand(call, 0));
}

static Node *import_is_inf(OnnxCall *call)
{
    Builder *builder = call->builder;
    Node *x = operand(call, 0); // nothing equals NaN
    double positive = integer_attribute(call, "detect_positive", 1) ? INFINITY : NAN;
    double negative = integer_attribute(call, "detect_negative", 1) ? -INFINITY : NAN;
    Node *is_positive = build_with_constant(builder, OP_EQUAL, x, positive);
    return build_binary(builder, OP_MAXIMUM, is_positive,
                        build_with_constant(builder, OP_EQUAL, x, negative));
}

static Node *import_where(OnnxCall *call)
{
    Node *nodes[] = {operand(call, 0), operand(call, 1), operand_like(call, 2, operand(call, 1))};
    if (nodes[0]->element != ELEMENT_BOOL)
        refuse(call->importer, "the condition of Where must be bool");
    broadcast_together(call->importer, nodes, 3);
    return build_select(call->builder, nodes[0], nodes[1], nodes[2]);
}

// ---- Casts ----

// In a layer, the gradient passes through as it does through any other cast.
static Node *round_to_half(const OnnxCall *call, Node *x, StoredAs half)
{
    Builder *builder = call->builder;
    Node *bits = build_unary(builder, half == STORED_F16 ? OP_TO_F16 : OP_TO_BF16,
                             build_cast(builder, x, ELEMENT_F32));
    Node *rounded = build_cast(
        builder, build_unary(builder, half == STORED_F16 ? OP_FROM_F16 : OP_FROM_BF16, bits),
        x->element);
    return call->importer->options->sizes ? FORMULA(call, "_with_gradient_of", rounded, x)
                                          : rounded;
}

// A narrow integer keeps the low bits.
static Node *cast_to(OnnxCall *call, Type type)
{
    Builder *builder = call->builder;
    Node *x = operand(call, 0);
    bool fits =
        !type.narrow || x->element == ELEMENT_BOOL || call->operands[0].narrow == type.narrow;
    call->narrow = type.narrow;
    call->half = type.half;
    if (type.half && type.half != call->operands[0].half && x->element != ELEMENT_BOOL)
        return round_to_half(call, build_cast(builder, x, type.element), type.half);
    return fits ? build_cast(builder, x, type.element) : wrap_integer(call, x, type.narrow);
}

static Node *import_cast(OnnxCall *call)
{
    return cast_to(call, type_from_code(call->importer, required_integer(call, "to")));
}

static Node *import_cast_like(OnnxCall *call)
{
    return cast_to(
        call, (Type){operand(call, 1)->element, call->operands[1].narrow, call->operands[1].half});
}

#define OLD_BROADCAST "axis broadcast"

const Operator elementwise_operators[] = {
    {"Abs", import_unary, TAKES_NUMBERS, 1, 1, "", OP_ABS},
    {"Neg", import_unary, TAKES_NUMBERS, 1, 1, "", OP_NEGATE},
    {"Cos", import_unary, TAKES_FLOATS, 1, 1, "", OP_COS},
    {"Erf", import_unary, TAKES_FLOATS, 1, 1, "", OP_ERF},
    {"Exp", import_unary, TAKES_FLOATS, 1, 1, "", OP_EXP},
    {"Floor", import_unary, TAKES_FLOATS, 1, 1, "", OP_FLOOR},
    {"Log", import_unary, TAKES_FLOATS, 1, 1, "", OP_LOG},
    {"Log1p", import_unary, TAKES_FLOATS, 1, 1, "", OP_LOG1P},
    {"Sin", import_unary, TAKES_FLOATS, 1, 1, "", OP_SIN},
    {"Sqrt", import_unary, TAKES_FLOATS, 1, 1, "", OP_SQRT},
    {"Ceil", import_ceil, TAKES_FLOATS, 1, 1, "", 0},
    {"Round", import_formula, TAKES_FLOATS, 1, 1, "", 0},
    {"Reciprocal", import_formula, TAKES_FLOATS, 1, 1, "", 0},
    {"Sign", import_formula, TAKES_NUMBERS, 1, 1, "", 0},
    {"Tan", import_formula, TAKES_FLOATS, 1, 1, "", 0},
    {"Acos", import_formula, TAKES_FLOATS, 1, 1, "", 0},
    {"Acosh", import_formula, TAKES_FLOATS, 1, 1, "", 0},
    {"Asin", import_formula, TAKES_FLOATS, 1, 1, "", 0},
    {"Asinh", import_formula, TAKES_FLOATS, 1, 1, "", 0},
    {"Atan", import_formula, TAKES_FLOATS, 1, 1, "", 0},
    {"Atanh", import_formula, TAKES_FLOATS, 1, 1, "", 0},
    {"Cosh", import_formula, TAKES_FLOATS, 1, 1, "", 0},
    {"Sinh", import_formula, TAKES_FLOATS, 1, 1, "", 0},
    {"Add", import_arithmetic, TAKES_ANY, 2, 2, OLD_BROADCAST, OP_ADD},
    {"Sub", import_arithmetic, TAKES_ANY, 2, 2, OLD_BROADCAST, OP_SUBTRACT},
    {"Mul", import_arithmetic, TAKES_ANY, 2, 2, OLD_BROADCAST, OP_MULTIPLY},
    {"Div", import_arithmetic, TAKES_ANY, 2, 2, OLD_BROADCAST, OP_DIVIDE},
    {"Pow", import_pow, TAKES_NUMBERS, 2, 2, OLD_BROADCAST, 0},
    {"Mod", import_mod, TAKES_ANY, 2, 2, "fmod", 0},
    {"Sum", import_variadic, TAKES_NUMBERS, 1, MANY, "", OP_ADD},
    {"Mean", import_mean, TAKES_FLOATS, 1, MANY, "", OP_ADD},
    {"Max", import_variadic, TAKES_ANY, 1, MANY, "", OP_MAXIMUM},
    {"Min", import_variadic, TAKES_ANY, 1, MANY, "", OP_MINIMUM},
    {"Clip", import_clip, TAKES_ANY, 1, 3, "min max", 0},
    {"Equal", import_binary, TAKES_ANY, 2, 2, OLD_BROADCAST, OP_EQUAL},
    {"Less", import_binary, TAKES_ANY, 2, 2, OLD_BROADCAST, OP_LESS},
    {"LessOrEqual", import_binary, TAKES_ANY, 2, 2, "", OP_LESS_EQUAL},
    {"Greater", import_binary, TAKES_ANY, 2, 2, OLD_BROADCAST, OP_LESS + SWAPPED},
    {"GreaterOrEqual", import_binary, TAKES_ANY, 2, 2, "", OP_LESS_EQUAL + SWAPPED},
    {"And", import_binary, TAKES_BOOLS, 2, 2, OLD_BROADCAST, OP_MINIMUM},
    {"Or", import_binary, TAKES_BOOLS, 2, 2, OLD_BROADCAST, OP_MAXIMUM},
    {"Xor", import_xor, TAKES_BOOLS, 2, 2, OLD_BROADCAST, OP_EQUAL},
    {"Not", import_not, TAKES_BOOLS, 1, 1, "", 0},
    {"IsNaN", import_is_nan, TAKES_FLOATS, 1, 1, "", 0},
    {"IsInf", import_is_inf, TAKES_FLOATS, 1, 1, "detect_negative detect_positive", 0},
    {"Where", import_where, TAKES_ANY, 3, 3, "", 0},
    {"Cast", import_cast, TAKES_ANY, 1, 1, "to saturate round_mode", 0},
    {"CastLike", import_cast_like, TAKES_ANY, 2, 2, "saturate round_mode", 0},
    {0},
};
