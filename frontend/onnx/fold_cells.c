// Element-wise arithmetic on numbers that may be expressions in the run-time sizes.
//
// Exporters scale a length as floor(float(length) × 0.5), so a float is held as a fraction. That is
// exact while the factors are short binary fractions and lengths stay below 2^24.
#include "frontend/onnx/importer.h"
#include "ir/interpret/interpret.h"

#include <math.h>
#include <string.h>

enum { LARGEST_DIVISOR = 1 << 12, LONGEST_TEXT = 2000 };

static Number rounded(Element element, Number number)
{
    return element == ELEMENT_F32 ? (Number){.real = (float)number.real} : number;
}

Cell cell_of_size(Element element, const Size *size, int64_t divisor)
{
    if (size_is_multiple(size, divisor)) {
        size = size_over(size, divisor);
        divisor = 1;
    }
    if (!size_is_constant(size))
        return (Cell){.size = size, .divisor = divisor};
    return (Cell){
        .number = rounded(element, number_from(element, (double)size->constant / (double)divisor))};
}

// Gives a constant a `size` and `divisor` too, if it is a short enough fraction.
static bool make_fraction(const Importer *importer, Element element, Cell *cell)
{
    double value = element_is_float(element) ? cell->number.real : (double)cell->number.integer;
    for (int64_t divisor = 1; !cell->size && divisor <= LARGEST_DIVISOR; divisor *= 2) {
        double scaled = value * (double)divisor;
        if (fabs(scaled) <= INT32_MAX && scaled == floor(scaled))
            *cell = (Cell){.size = fixed_size(importer, (int64_t)scaled), .divisor = divisor};
    }
    return cell->size;
}

static const Size *divide_toward_zero(const Importer *importer, const Size *dividend,
                                      const Size *positive)
{
    if (is_at_least(importer, dividend, 0))
        return size_divide(dividend, positive);
    const Size *zero = fixed_size(importer, 0);
    return size_subtract(size_divide(size_maximum(dividend, zero), positive),
                         size_divide(size_maximum(size_times(dividend, -1), zero), positive));
}

// Whether left `opcode` right, given right - left; -1 if that varies.
static int compare(const Importer *importer, Opcode opcode, const Size *excess)
{
    bool less = is_at_least(importer, excess, 1);
    bool greater = is_at_least(importer, size_times(excess, -1), 1);
    if (opcode == OP_LESS)
        return less ? 1 : is_at_least(importer, size_times(excess, -1), 0) ? 0 : -1;
    if (opcode == OP_LESS_EQUAL)
        return greater ? 0 : is_at_least(importer, excess, 0) ? 1 : -1;
    return size_is(excess, 0) ? 1 : less || greater ? 0 : -1;
}

// These return a cell without a size where they cannot tell.
static Cell apply_unary(const Importer *importer, Opcode opcode, Element to, Cell x)
{
    const Size *divisor = fixed_size(importer, x.divisor), *negated = size_times(x.size, -1);
    if (opcode == OP_NEGATE || opcode == OP_ABS)
        x.size = opcode == OP_NEGATE ? negated : size_maximum(x.size, negated);
    else if (opcode == OP_FLOOR)
        x = (Cell){.size = size_divide(x.size, divisor), .divisor = 1};
    else if (opcode != OP_CAST)
        x.size = NULL;
    else if (to == ELEMENT_BOOL)
        x = (Cell){.size = is_at_least(importer, x.size, 1) ? fixed_size(importer, 1) : NULL,
                   .divisor = 1};
    else if (!element_is_float(to) && x.divisor > 1)
        x = (Cell){.size = divide_toward_zero(importer, x.size, divisor), .divisor = 1};
    return x;
}

static Cell divide(const Importer *importer, Element element, Cell x, Cell y)
{
    if (!is_at_least(importer, y.size, 1))
        return (Cell){0};
    if (!element_is_float(element))
        return (Cell){.size = divide_toward_zero(importer, x.size, y.size), .divisor = 1};
    const Size *dividend = size_times(x.size, y.divisor), *whole = size_divide(dividend, y.size);
    if (size_multiply(whole, y.size) == dividend)
        return (Cell){.size = whole, .divisor = x.divisor};
    if (!size_is_constant(y.size) || y.size->constant > LARGEST_DIVISOR)
        return (Cell){0};
    return (Cell){.size = dividend, .divisor = x.divisor * y.size->constant};
}

static Cell apply_binary(const Importer *importer, Opcode opcode, Element from, Cell x, Cell y)
{
    if (size_degree(x.size) + size_degree(y.size) > MAX_FACTORS / 2)
        return (Cell){0};
    if (opcode == OP_DIVIDE)
        return divide(importer, from, x, y);
    const Size *left = size_times(x.size, y.divisor), *right = size_times(y.size, x.divisor);
    if (primitives[opcode].typing == TYPING_COMPARISON) {
        int truth = compare(importer, opcode, size_subtract(right, left));
        return (Cell){.size = truth < 0 ? NULL : fixed_size(importer, truth), .divisor = 1};
    }
    const Size *size = opcode == OP_ADD        ? size_add(left, right)
                       : opcode == OP_SUBTRACT ? size_subtract(left, right)
                       : opcode == OP_MULTIPLY ? size_multiply(x.size, y.size)
                       : opcode == OP_MINIMUM  ? size_minimum(left, right)
                       : opcode == OP_MAXIMUM  ? size_maximum(left, right)
                                               : NULL;
    return (Cell){.size = size, .divisor = x.divisor * y.divisor};
}

bool combine_cells(Importer *importer, Opcode opcode, Element to, Element from,
                   const Cell *operands, Cell *result)
{
    Cell x = operands[0], y = operands[primitives[opcode].arity > 1];
    if (opcode == OP_SELECT || opcode == OP_STOP_GRADIENT) {
        *result = opcode == OP_STOP_GRADIENT || x.number.integer ? y : operands[2];
        return true;
    }
    if (!x.size && !y.size) {
        Number number = interpret_pointwise(opcode, to, from, (Number[]){x.number, y.number});
        *result = (Cell){.number = rounded(to, number)};
        return true;
    }
    if (!make_fraction(importer, from, &x) || !make_fraction(importer, from, &y))
        return false;
    Cell cell = primitives[opcode].arity == 1 ? apply_unary(importer, opcode, to, x)
                                              : apply_binary(importer, opcode, from, x, y);
    if (!cell.size || cell.divisor > LARGEST_DIVISOR || strlen(size_text(cell.size)) > LONGEST_TEXT)
        return false;
    *result = cell_of_size(to, cell.size, cell.divisor);
    return true;
}
