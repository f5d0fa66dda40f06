// Floor division of sizes. Its rules are what makes lengths after different strides compare equal,
// and what cancels the quotients and remainders of a reshape.
#include "ir/size/pool.h"

#include <assert.h>
#include <stdlib.h>

static int64_t greatest_common_divisor(int64_t left, int64_t right)
{
    return right ? greatest_common_divisor(right, left % right) : llabs(left);
}

// The quotient of two terms, if it is a term; else NULL.
static const Size *divide_terms(SizePool *pool, const Term *dividend, const Term *divisor)
{
    if (dividend->coefficient % divisor->coefficient)
        return NULL;
    const Atom *factors[MAX_FACTORS];
    Term quotient = {dividend->coefficient / divisor->coefficient, 0, factors};
    int matched = 0;
    for (int f = 0; f < dividend->factor_count; f++)
        if (matched < divisor->factor_count && dividend->factors[f] == divisor->factors[matched])
            matched++;
        else
            factors[quotient.factor_count++] = dividend->factors[f];
    return matched == divisor->factor_count ? size_of_term(pool, &quotient) : NULL;
}

// Takes as many whole multiples of `divisor` out of `*rest` as its terms show, and returns how
// many.
static const Size *take_multiples(const Size **rest, const Size *divisor)
{
    SizePool *pool = divisor->pool;
    Term leading = {.coefficient = divisor->constant};
    for (int t = 0; t < divisor->term_count; t++)
        if (divisor->terms[t].factor_count > leading.factor_count)
            leading = divisor->terms[t];

    const Size *dividend = *rest;
    const Size *count = size_constant(
        pool, size_is_constant(divisor) ? floor_divide(dividend->constant, divisor->constant) : 0);
    for (int t = 0; t < dividend->term_count; t++) {
        const Size *quotient = divide_terms(pool, &dividend->terms[t], &leading);
        if (quotient)
            count = size_add(count, quotient);
    }
    *rest = size_subtract(dividend, size_multiply(count, divisor));
    return count;
}

static bool is_remainder(const Size *size, const Size *divisor)
{
    return size_is_nonnegative(size) && size_is_below(size, divisor);
}

// `rest` holds no evident multiple of the divisor.
static const Size *divide_by_constant(const Size *rest, int64_t divisor)
{
    // (g a + b) / (g c) = a / c when b is in [0, g).
    for (int t = 0; t < rest->term_count; t++) {
        int64_t common = greatest_common_divisor(rest->terms[t].coefficient, divisor);
        if (common == 1)
            continue;
        const Size *small = rest, *factor = size_constant(rest->pool, common);
        const Size *large = take_multiples(&small, factor);
        if (is_remainder(small, factor))
            return size_over(large, divisor / common);
    }
    // (a / b + c) / d = (a + b c) / (b d)
    const Term *term = rest->terms;
    if (rest->term_count == 1 && term->coefficient == 1 && term->factor_count == 1 &&
        term->factors[0]->kind == ATOM_QUOTIENT) {
        const Atom *inner = term->factors[0];
        return size_divide(size_add(inner->left, size_times(inner->right, rest->constant)),
                           size_times(inner->right, divisor));
    }
    return size_of_atom(ATOM_QUOTIENT, rest, size_constant(rest->pool, divisor));
}

const Size *size_divide(const Size *left, const Size *positive)
{
    assert(!size_is_constant(positive) || positive->constant > 0);
    const Size *rest = left;
    const Size *whole = take_multiples(&rest, positive);
    if (size_is(rest, 0) || is_remainder(rest, positive))
        return whole;
    if (size_is_constant(positive))
        return size_add(whole, divide_by_constant(rest, positive->constant));
    return size_add(whole, size_of_atom(ATOM_QUOTIENT, rest, positive));
}

const Size *size_modulo(const Size *left, const Size *positive)
{
    return size_subtract(left, size_multiply(size_divide(left, positive), positive));
}

const Size *size_over(const Size *size, int64_t divisor)
{
    return divisor == 1 ? size : size_divide(size, size_constant(size->pool, divisor));
}

const Size *size_over_up(const Size *size, int64_t divisor)
{
    return size_over(size_plus(size, divisor - 1), divisor);
}

bool size_is_multiple(const Size *size, int64_t factor)
{
    for (int t = 0; t < size->term_count; t++) {
        const Term *term = &size->terms[t];
        bool multiple = term->coefficient % factor == 0;
        for (int f = 0; f < term->factor_count && !multiple; f++) {
            const Atom *atom = term->factors[f];
            multiple = (atom->kind == ATOM_MINIMUM || atom->kind == ATOM_MAXIMUM) &&
                       size_is_multiple(atom->left, factor) &&
                       size_is_multiple(atom->right, factor);
        }
        if (!multiple)
            return false;
    }
    return size->constant % factor == 0;
}
