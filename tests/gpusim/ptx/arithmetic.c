// Translates the instructions by which each thread computes on its own registers.
#include "tests/gpusim/ptx/decoder.h"

#include <string.h>

static bool equal(const char *a, const char *b)
{
    return !strcmp(a, b);
}

static bool is_half(Type type)
{
    return type.kind == TYPE_FLOAT && strstr(type.name, "16");
}

static bool is_pair(Type type)
{
    return is_half(type) && type.bytes == 4;
}

// The type of each half of a pair; or the type itself.
static const char *element_name(Type type)
{
    return !is_pair(type) ? type.name : type.name[0] == 'b' ? "bf16" : "f16";
}

// The type in which the machine computes for this one.
static const char *machine_type(Type type)
{
    if (is_half(type))
        return "f32";
    if (type.bytes == 1 || type.bytes == 2)
        return type.kind == TYPE_SIGNED ? "s32" : type.kind == TYPE_BITS ? "b32" : "u32";
    return type.name;
}

static Location narrow(Decoder *decoder, uint32_t bits)
{
    return constant(decoder, bits, WIDTH_NARROW);
}

// The opcode with those of its modifiers that are among `choices`.
static const char *take_name(Decoder *decoder, const char *choices)
{
    Token opcode = decoder->statement.opcode;
    const char *name = arena_substring(decoder->arena, opcode.text, opcode.length);
    for (const char *modifier; *(modifier = take_any(decoder, choices));)
        name = arena_format(decoder->arena, "%s.%s", name, modifier);
    return name;
}

// An operand in its machine type; of a pair, the lower or upper half.
static Location input(Decoder *decoder, unsigned index, Type type, bool flush, bool upper)
{
    Location value = value_of(decoder, operand(decoder, index), type_width(type));
    if (upper)
        value = APPLY(decoder, "shr", "b32", value, narrow(decoder, 16));
    if (is_half(type))
        return APPLY(decoder, "to.f32", element_name(type), value);
    if (flush)
        return APPLY(decoder, "ftz", type.name, value);
    return extend(decoder, value, type, value.width);
}

// From f32 or f64 to f16 or bf16.
static Location round_to_half(Decoder *decoder, Location value, const char *format,
                              const char *rounding)
{
    if (value.width == WIDTH_NARROW)
        value = APPLY(decoder, "to.f64", "f32", value);
    value = APPLY(decoder, format[0] == 'b' ? "to.bf16" : "to.f16", "f64", value);
    round_last_step(decoder, rounding);
    return value;
}

// Computing in f64 keeps the second rounding, to 16 bits, from changing a result.
static Location compute_half(Decoder *decoder, const char *name, Type type, bool upper)
{
    bool single = equal(name, "ex2") || equal(name, "tanh");
    Location inputs[4] = {0};
    for (unsigned i = 0; i < 4 && i + 1 < decoder->statement.operand_count; i++) {
        inputs[i] = input(decoder, i + 1, type, false, upper);
        if (!single)
            inputs[i] = APPLY(decoder, "to.f64", "f32", inputs[i]);
    }
    Location result = apply(decoder, name, single ? "f32" : "f64", inputs);
    return round_to_half(decoder, result, type.name, "");
}

static Location compute_float(Decoder *decoder, const char *name, Type type)
{
    const char *rounding = take_any(decoder, "rn rz rm rp");
    take_any(decoder, "approx full");
    name = equal(name, "mad") ? "fma" : name;
    if (is_half(type)) {
        Location lower = compute_half(decoder, name, type, false);
        if (!is_pair(type))
            return lower;
        return APPLY(decoder, "join", "b32", lower, compute_half(decoder, name, type, true));
    }
    bool flush = take(decoder, "ftz");
    Location inputs[4] = {0};
    for (unsigned i = 0; i < 4 && i + 1 < decoder->statement.operand_count; i++)
        inputs[i] = input(decoder, i + 1, type, flush, false);
    Location result = apply(decoder, name, type.name, inputs);
    round_last_step(decoder, rounding);
    if (flush)
        result = APPLY(decoder, "ftz", type.name, result);
    return take(decoder, "sat") ? APPLY(decoder, "sat", type.name, result) : result;
}

static Location compute_integer(Decoder *decoder, const char *name, Type type)
{
    // Products of 16 bits fit in the low half of a product of 32.
    bool high = type.bytes == 2 && equal(name, "mul.hi");
    bool wide = type.bytes == 2 && strstr(name, ".wide");
    if (type.bytes == 2 && equal(name, "mad.hi"))
        reject_statement(decoder, "unknown instruction");
    if (high || wide)
        name = name[1] == 'u' ? "mul.lo" : "mad.lo";

    const Operation *operation = find_operation(decoder, name, machine_type(type));
    Location inputs[4] = {0};
    for (unsigned i = 0; i < 4 && operation->operands[i]; i++) {
        inputs[i] = value_of(decoder, operand(decoder, i + 1), operation->operands[i]);
        bool has_32_bits = (i == 1 && !strncmp(name, "sh", 2)) || (i == 2 && wide);
        if (!has_32_bits)
            inputs[i] = extend(decoder, inputs[i], type, inputs[i].width);
    }
    Location result = apply(decoder, name, machine_type(type), inputs);
    return high ? APPLY(decoder, "shr", "b32", result, narrow(decoder, 16)) : result;
}

// CC.CF is a row of its own. A multiply-add is a product, and then an addition.
static void add_with_carry(Decoder *decoder, bool carries_in, bool carries_out)
{
    char kind = decoder->statement.opcode.text[0];
    Type type = take_type(decoder);
    Location a = input(decoder, 1, type, false, false), b = input(decoder, 2, type, false, false);
    if (kind == 'm') {
        a = APPLY(decoder, equal(take_any(decoder, "lo hi"), "hi") ? "mul.hi" : "mul.lo", type.name,
                  a, b);
        b = input(decoder, 3, type, false, false);
    }
    Operand flag = {OPERAND_REGISTER, .value = {SPECIAL_ROW(SPECIAL_CARRY), WIDTH_NARROW}};
    Location carry = carries_in ? flag.value : narrow(decoder, 0);
    Location sum = APPLY(decoder, kind == 's' ? "subc" : "addc", type.name, a, b, carry);
    if (carries_out)
        assign(decoder, &flag,
               APPLY(decoder, kind == 's' ? "borrow" : "carry", type.name, a, b, carry), type);
    assign(decoder, operand(decoder, 0), sum, type);
}

void translate_with_carry(Decoder *decoder)
{
    add_with_carry(decoder, true, take(decoder, "cc"));
}

// dp4a multiplies four bytes by four, and dp2a two halves by the lower or upper two bytes.
void translate_dot_product(Decoder *decoder)
{
    unsigned count = decoder->statement.opcode.text[2] == '2' ? 2 : 4;
    unsigned first = count == 2 && equal(take_any(decoder, "lo hi"), "hi") ? 2 : 0;
    Type left = take_type(decoder), right = take_type(decoder);
    Location a = input(decoder, 1, left, false, false), b = input(decoder, 2, right, false, false);
    Location sum = input(decoder, 3, left, false, false);
    for (unsigned i = 0, bits = 32 / count; i < count; i++) {
        Location x =
            APPLY(decoder, "bfe", left.name, a, narrow(decoder, i * bits), narrow(decoder, bits));
        Location y = APPLY(decoder, "bfe", right.name, b, narrow(decoder, (first + i) * 8),
                           narrow(decoder, 8));
        sum = APPLY(decoder, "mad.lo", "u32", x, y, sum);
    }
    assign(decoder, operand(decoder, 0), sum, left);
}

void translate_arithmetic(Decoder *decoder)
{
    if (take(decoder, "cc")) {
        add_with_carry(decoder, false, true);
        return;
    }
    const char *name = take_name(decoder, "lo hi wide l r wrap clamp shiftamt NaN");
    Type type = take_type(decoder);
    Location result = type.kind == TYPE_FLOAT ? compute_float(decoder, name, type)
                                              : compute_integer(decoder, name, type);
    if (type.kind == TYPE_FLOAT)
        decoder->statement.category = equal(name, "fma") ? CATEGORY_FMA : CATEGORY_FLOAT;
    assign(decoder, operand(decoder, 0), result, type);
}

static Location compare(Decoder *decoder, Type type)
{
    const char *relation = take_any(decoder, "eq ne lt le gt ge equ neu ltu leu gtu geu num nan");
    if (!*relation)
        relation = take(decoder, "lo")   ? "lt"
                   : take(decoder, "ls") ? "le"
                   : take(decoder, "hi") ? "gt"
                   : take(decoder, "hs") ? "ge"
                                         : "";
    if (is_pair(type))
        reject_statement(decoder, "unknown instruction");
    if (type.kind == TYPE_FLOAT)
        decoder->statement.category = CATEGORY_FLOAT;
    bool flush = !is_half(type) && take(decoder, "ftz");
    Location a = input(decoder, 1, type, flush, false), b = input(decoder, 2, type, flush, false);
    return APPLY(decoder, arena_format(decoder->arena, "setp.%s", relation), machine_type(type), a,
                 b);
}

static Location combine(Decoder *decoder, const char *logic, Location truth)
{
    if (!*logic)
        return truth;
    return APPLY(decoder, logic, "pred", truth,
                 value_of(decoder, operand(decoder, 3), WIDTH_PREDICATE));
}

void translate_comparison(Decoder *decoder)
{
    const char *logic = take_any(decoder, "and or xor");
    const Operand *target = operand(decoder, 0);
    Location truth = compare(decoder, take_type(decoder)), opposite = {0};
    if (target->second)
        opposite = combine(decoder, logic, APPLY(decoder, "not", "pred", truth));
    assign(decoder, target, combine(decoder, logic, truth), type("pred"));
    if (target->second)
        assign(decoder, target->second, opposite, type("pred"));
}

void translate_set(Decoder *decoder)
{
    const char *logic = take_any(decoder, "and or xor");
    Type result = take_type(decoder);
    if (is_half(result))
        reject_statement(decoder, "unknown instruction");
    Location truth = combine(decoder, logic, compare(decoder, take_type(decoder)));
    Location yes = narrow(decoder, result.kind == TYPE_FLOAT ? 0x3f800000 : UINT32_MAX);
    assign(decoder, operand(decoder, 0),
           APPLY(decoder, "selp", "b32", yes, narrow(decoder, 0), truth), result);
}

void translate_test(Decoder *decoder)
{
    const char *relation = take(decoder, "finite")       ? "setp.lt"
                           : take(decoder, "infinite")   ? "setp.eq"
                           : take(decoder, "number")     ? "setp.num"
                           : take(decoder, "notanumber") ? "setp.nan"
                                                         : "";
    Type type = take_type(decoder);
    Location magnitude = APPLY(decoder, "abs", type.name, input(decoder, 1, type, false, false));
    Location infinity =
        constant(decoder, type.bytes == 8 ? 0x7ff0000000000000 : 0x7f800000, magnitude.width);
    assign(decoder, operand(decoder, 0), APPLY(decoder, relation, type.name, magnitude, infinity),
           type);
}

void translate_selection(Decoder *decoder)
{
    Type type = take_type(decoder);
    Location a = value_of(decoder, operand(decoder, 1), type_width(type));
    Location b = value_of(decoder, operand(decoder, 2), type_width(type));
    Location choice = value_of(decoder, operand(decoder, 3), WIDTH_PREDICATE);
    assign(decoder, operand(decoder, 0),
           APPLY(decoder, "selp", type.bytes == 8 ? "b64" : "b32", a, b, choice), type);
}

static Location join_parts(Decoder *decoder, Operand *const *parts, size_t count, unsigned bytes)
{
    if (count == 1)
        return value_of(decoder, parts[0], WIDTH_NARROW);
    Location low = join_parts(decoder, parts, count / 2, bytes / 2);
    Location high = join_parts(decoder, parts + count / 2, count / 2, bytes / 2);
    return APPLY(decoder, "join", bytes == 8 ? "b64" : bytes == 4 ? "b32" : "b16", low, high);
}

static void split_parts(Decoder *decoder, const Operand *parts, Location whole, Type whole_type)
{
    const char *name = whole.width == WIDTH_WIDE ? "b64" : "b32";
    whole = APPLY(decoder, "mov", name, whole); // a part may be the whole's own register
    FOR_EACH (part, parts->items) {
        Location shift = narrow(decoder, 8 * part_index * whole_type.bytes / parts->items.count);
        Location shifted = APPLY(decoder, "shr", name, whole, shift);
        assign(decoder, part, extend(decoder, shifted, type("b32"), WIDTH_NARROW), whole_type);
    }
}

void translate_move(Decoder *decoder)
{
    Type type = take_type(decoder);
    const Operand *target = operand(decoder, 0), *source = operand(decoder, 1);
    Location value = source->kind == OPERAND_VECTOR
                         ? join_parts(decoder, source->items.items, source->items.count, type.bytes)
                         : value_of(decoder, source, type_width(type));
    if (target->kind == OPERAND_VECTOR)
        split_parts(decoder, target, value, type);
    else
        assign(decoder, target, value, type);
}

typedef struct {
    Type to, from;
    const char *rounding, *integral;
    bool flush, saturate, rectify;
} Conversion;

// Clamps an integer of the machine type `name` to the range of a smaller type.
static Location clamp(Decoder *decoder, Location value, const char *name, Type to)
{
    bool is_signed = to.kind == TYPE_SIGNED;
    uint64_t highest = (to.bytes == 1   ? UINT8_MAX
                        : to.bytes == 2 ? UINT16_MAX
                                        : UINT32_MAX) >>
                       is_signed;
    if (name[0] == 's')
        value = APPLY(decoder, "max", name, value,
                      constant(decoder, is_signed ? ~highest : 0, value.width));
    return APPLY(decoder, "min", name, value, constant(decoder, highest, value.width));
}

static Location convert_to_integer(Decoder *decoder, const Conversion *how, Location value)
{
    const char *from = machine_type(how->from), *to = machine_type(how->to);
    if (how->from.kind == TYPE_FLOAT) {
        value = APPLY(decoder, arena_format(decoder->arena, "to.%s", to), from, value);
        return how->to.bytes < 4 ? clamp(decoder, value, to, how->to) : value;
    }
    if (how->saturate && how->to.bytes >= how->from.bytes)
        reject_statement(decoder, "unknown instruction");
    if (how->saturate)
        value = clamp(decoder, value, from, how->to);
    value = extend(decoder, value, type(from), type_width(how->to));
    return extend(decoder, value, how->to, value.width);
}

static Location convert_to_float(Decoder *decoder, const Conversion *how, Location value)
{
    const char *from = machine_type(how->from), *to = machine_type(how->to);
    if (equal(to, "tf32"))
        return APPLY(decoder, arena_format(decoder->arena, "to.tf32.%s", how->rounding), from,
                     value);
    to = is_half(how->to) ? "f64" : to;
    if (!equal(from, to)) {
        value = APPLY(decoder, arena_format(decoder->arena, "to.%s", to), from, value);
        round_last_step(decoder, how->rounding);
    }
    if (how->flush && equal(to, "f32"))
        value = APPLY(decoder, "ftz", to, value);
    if (how->saturate)
        value = APPLY(decoder, "sat", to, value);
    if (how->rectify)
        value = APPLY(decoder, "max.NaN", to, value, constant(decoder, 0, value.width));
    return is_half(how->to) ? round_to_half(decoder, value, how->to.name, how->rounding) : value;
}

static Location convert(Decoder *decoder, const Conversion *how, unsigned index)
{
    Location value =
        input(decoder, index, how->from, how->flush && equal(how->from.name, "f32"), false);
    if (*how->integral)
        value = APPLY(decoder, how->integral, machine_type(how->from), value);
    return how->to.kind == TYPE_FLOAT ? convert_to_float(decoder, how, value)
                                      : convert_to_integer(decoder, how, value);
}

void translate_conversion(Decoder *decoder)
{
    Conversion how = {.to = take_type(decoder)};
    how.from = take_type(decoder);
    how.rounding = take_any(decoder, "rn rz rm rp rna");
    how.integral = take_any(decoder, "rni rzi rmi rpi");
    how.flush = take(decoder, "ftz");
    how.saturate = take(decoder, "sat");
    how.rectify = is_half(how.to) && take(decoder, "relu");
    Location result = convert(decoder, &how, 1);
    if (is_pair(how.to)) // the first operand goes to the upper half
        result = APPLY(decoder, "join", "b32", convert(decoder, &how, 2), result);
    assign(decoder, operand(decoder, 0), result, how.to);
}
