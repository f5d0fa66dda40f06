// The element-wise primitives on single numbers.
#include "ir/interpret/interpret.h"
#include "runtime/core/half.h"
#include "runtime/core/random.h"

#include <math.h>
#include <stdlib.h>

static double real_result(Opcode opcode, double x, double y)
{
    switch (opcode) {
    case OP_NEGATE:
        return -x;
    case OP_ABS:
        return fabs(x);
    case OP_RELU:
        return x < 0 ? 0 : x;
    case OP_FLOOR:
        return floor(x);
    case OP_ROUND:
        return rint(x);
    case OP_EXP:
        return exp(x);
    case OP_LOG:
        return log(x);
    case OP_LOG1P:
        return log1p(x);
    case OP_SQRT:
        return sqrt(x);
    case OP_SIN:
        return sin(x);
    case OP_COS:
        return cos(x);
    case OP_TANH:
        return tanh(x);
    case OP_SIGMOID:
        return 1 / (1 + exp(-x));
    case OP_ERF:
        return erf(x);
    case OP_NORMAL_CDF:
        return (1 + erf(x * M_SQRT1_2)) / 2;
    case OP_ADD:
        return x + y;
    case OP_SUBTRACT:
        return x - y;
    case OP_MULTIPLY:
        return x * y;
    case OP_DIVIDE:
        return x / y;
    case OP_POWER:
        return pow(x, y);
    case OP_MINIMUM:
        return x <= y || isnan(x) ? x : y;
    case OP_MAXIMUM:
        return x >= y || isnan(x) ? x : y;
    default:
        abort(); // the verifier admits nothing else on floats
    }
}

// Unsigned arithmetic wraps around, as the hardware does.
static uint64_t integer_result(Opcode opcode, int64_t x, int64_t y)
{
    switch (opcode) {
    case OP_NEGATE:
        return -(uint64_t)x;
    case OP_ABS:
        return x < 0 ? -(uint64_t)x : (uint64_t)x;
    case OP_RELU:
        return x < 0 ? 0 : x;
    case OP_ADD:
        return (uint64_t)x + (uint64_t)y;
    case OP_SUBTRACT:
        return (uint64_t)x - (uint64_t)y;
    case OP_MULTIPLY:
        return (uint64_t)x * (uint64_t)y;
    case OP_DIVIDE:
        return y == 0 ? 0 : y == -1 ? -(uint64_t)x : (uint64_t)(x / y);
    case OP_MINIMUM:
        return x < y ? x : y;
    case OP_MAXIMUM:
        return x > y ? x : y;
    case OP_AND:
        return (uint64_t)(x & y);
    case OP_SHIFT_LEFT:
        return (uint64_t)x << (y & 31);
    case OP_SHIFT_RIGHT:
        return (uint64_t)(x >> (y & 31));
    case OP_RANDOM:
        return nnc_random((int32_t)x, (int32_t)y);
    default:
        abort(); // the verifier admits nothing else on integers
    }
}

static Number integer_of(Element element, uint64_t bits)
{
    return (Number){.integer = element == ELEMENT_I32 ? (int32_t)bits : (int64_t)bits};
}

static Number convert(Number number, Element from, Element to)
{
    if (element_is_float(from))
        return number_from(to, number.real);
    if (to == ELEMENT_I32 || to == ELEMENT_I64)
        return integer_of(to, number.integer);
    return number_from(to, (double)number.integer);
}

static bool compare(Opcode opcode, Element element, Number x, Number y)
{
    bool real = element_is_float(element);
    bool less = real ? x.real < y.real : x.integer < y.integer;
    bool equal = real ? x.real == y.real : x.integer == y.integer;
    return opcode == OP_LESS ? less : opcode == OP_EQUAL ? equal : less || equal;
}

Number interpret_pointwise(Opcode opcode, Element to, Element from, const Number *operands)
{
    Number x = operands[0], y = operands[primitives[opcode].arity > 1];
    if (opcode == OP_STOP_GRADIENT)
        return x;
    if (opcode == OP_SELECT)
        return x.integer ? y : operands[2];
    if (opcode == OP_CAST)
        return convert(x, from, to);
    if (opcode == OP_FROM_BF16 || opcode == OP_FROM_F16)
        return (Number){
            .real = (opcode == OP_FROM_F16 ? nnc_from_f16 : nnc_from_bf16)((uint16_t)x.integer)};
    if (opcode == OP_TO_BF16 || opcode == OP_TO_F16)
        return (Number){.integer = (opcode == OP_TO_F16 ? nnc_to_f16 : nnc_to_bf16)(x.real)};
    if (primitives[opcode].typing == TYPING_COMPARISON)
        return (Number){.integer = compare(opcode, from, x, y)};
    if (element_is_float(to))
        return (Number){.real = real_result(opcode, x.real, y.real)};
    return integer_of(to, integer_result(opcode, x.integer, y.integer));
}
