// Elementary functions of vectors, within a few units in the last place. Follows vector.h.
//
// Scalar code calls these too, so that a value has the same bits wherever it is recomputed.
// Single-precision coefficients are minimax fits; double-precision ones are Taylor's.

typedef NNC_VECTOR_OF(uint32_t) nnc_vu32;

#if NNC_REAL_BYTES == 4
#define NNC_FRACTION_BITS 23
#define NNC_EXPONENT_BIAS 127
#define NNC_SMALLEST_NORMAL 0x1p-126F
#define NNC_LN2_HIGH 0x1.62e4p-1F // short enough that its multiples are exact
#define NNC_LN2_LOW 0x1.7f7d1cp-20F
#define NNC_EXP_LOWEST (-104.0F) // exp is 0 below this, and infinite above the next
#define NNC_EXP_HIGHEST 89.0F
#else
#define NNC_FRACTION_BITS 52
#define NNC_EXPONENT_BIAS 1023
#define NNC_SMALLEST_NORMAL 0x1p-1022
#define NNC_LN2_HIGH 0x1.62e42feep-1
#define NNC_LN2_LOW 0x1.a39ef35793c76p-33
#define NNC_EXP_LOWEST (-746.0)
#define NNC_EXP_HIGHEST 710.0
#endif

#define NNC_LOG2_E ((nnc_real)1.4426950408889634)
// Adding this rounds to a whole number, and leaves that number in the lowest bits.
#define NNC_ROUNDER ((nnc_real)(3LL << (NNC_FRACTION_BITS - 1)))
#define NNC_BIASED (NNC_ROUNDER + NNC_EXPONENT_BIAS)

// The commonest activations work in place on up to NNC_MOST_COPIES vectors, and take each step for
// all of them before the next (emit/interleave.c).
enum { NNC_MOST_COPIES = 8 };
#define NNC_EACH NNC_UNROLLED for (int i = 0; i < count; i++)

// One step of Horner's rule.
NNC_INLINE nnc_vector nnc_horner(nnc_vector sum, nnc_vector x, nnc_real coefficient)
{
    return nnc_fma(sum, x, nnc_splat(coefficient));
}

// Integers as whole numbers.
NNC_INLINE nnc_vector nnc_from_bits(nnc_vbool whole)
{
    return (nnc_vector)(whole + (nnc_vbool)nnc_splat(NNC_ROUNDER)) - NNC_ROUNDER;
}

// 2^whole, from whole + NNC_BIASED. One step past the normal numbers, it gives 0 or infinity.
NNC_INLINE nnc_vector nnc_power_of_biased(nnc_vector biased)
{
    return (nnc_vector)((nnc_vbool)biased << NNC_FRACTION_BITS);
}

NNC_INLINE nnc_vector nnc_power_of_two(nnc_vector whole)
{
    return nnc_power_of_biased(whole + NNC_BIASED);
}

// value × 2^whole, where the power alone may be out of range.
NNC_INLINE nnc_vector nnc_scale(nnc_vector value, nnc_vector whole)
{
#if NNC_VECTOR_BYTES == 64
    __asm__("vscalef" NNC_PACKED " %1, %0, %0" : "+v"(value) : "v"(whole));
    return value;
#else
    nnc_vector half = nnc_horner(whole, nnc_splat(0.5F), NNC_ROUNDER) - NNC_ROUNDER;
    return value * nnc_power_of_two(half) * nnc_power_of_two(whole - half);
#endif
}

NNC_INLINE nnc_vector nnc_with_sign(nnc_vector magnitude, nnc_vector sign)
{
    return (nnc_vector)((nnc_vbool)magnitude | ((nnc_vbool)sign & (nnc_vbool)nnc_splat(-0.0F)));
}

// (exp(r) - 1 - r) / r², for |r| <= ln 2 / 2.
NNC_INLINE nnc_vector nnc_exp_series(nnc_vector r)
{
#if NNC_REAL_BYTES == 4
    nnc_vector sum = nnc_horner(nnc_splat(0.00139464787F), r, 0.00836660154F);
    sum = nnc_horner(sum, r, 0.0416662805F);
    sum = nnc_horner(sum, r, 0.166665435F);
#else
    nnc_vector sum = nnc_horner(nnc_splat(1.0 / 6227020800), r, 1.0 / 479001600);
    sum = nnc_horner(nnc_horner(sum, r, 1.0 / 39916800), r, 1.0 / 3628800);
    sum = nnc_horner(nnc_horner(sum, r, 1.0 / 362880), r, 1.0 / 40320);
    sum = nnc_horner(nnc_horner(sum, r, 1.0 / 5040), r, 1.0 / 720);
    sum = nnc_horner(nnc_horner(sum, r, 1.0 / 120), r, 1.0 / 24);
    sum = nnc_horner(sum, r, 1.0 / 6);
#endif
    return nnc_horner(sum, r, 0.5F);
}

// Splits x into whole × ln 2 + r, and returns exp(r) - 1.
NNC_INLINE nnc_vector nnc_exp_remainder(nnc_vector x, nnc_vector *whole)
{
    *whole = nnc_horner(x, nnc_splat(NNC_LOG2_E), NNC_ROUNDER) - NNC_ROUNDER;
    nnc_vector r = nnc_fma(*whole, nnc_splat(-NNC_LN2_HIGH), x);
    r = nnc_fma(*whole, nnc_splat(-NNC_LN2_LOW), r);
    return nnc_fma(nnc_exp_series(r), r * r, r);
}

NNC_INLINE nnc_vector nnc_exp(nnc_vector x)
{
    // Masked scores are often -infinity, and reaching 0 by underflow takes a microcode assist.
    nnc_vbool vanishes = x < NNC_EXP_LOWEST;
    x = nnc_smaller(nnc_splat(NNC_EXP_HIGHEST), (nnc_vector)((nnc_vbool)x & ~vanishes));
    nnc_vector whole;
    nnc_vector fraction = nnc_exp_remainder(x, &whole) + 1;
    return (nnc_vector)((nnc_vbool)nnc_scale(fraction, whole) & ~vanishes);
}

// For the difference of two scores in a softmax, x <= 0. It takes half the work: a result that
// would be subnormal may be 0, and ln 2 in one piece loses less than rounding x did.
NNC_INLINE nnc_vector nnc_exp_of_negative(nnc_vector x)
{
    x = nnc_larger(nnc_splat((nnc_real)(-0.693 * NNC_EXPONENT_BIAS)), x);
    nnc_vector biased = nnc_horner(x, nnc_splat(NNC_LOG2_E), NNC_BIASED);
    nnc_vector r = nnc_fma(biased - NNC_BIASED, nnc_splat(-NNC_LN2_HIGH - NNC_LN2_LOW), x);
    nnc_vector power = nnc_power_of_biased(biased);
    return nnc_fma(power, nnc_fma(nnc_exp_series(r), r * r, r), power);
}

NNC_INLINE void nnc_sigmoid_each(nnc_vector *x, const int count)
{
    nnc_vector biased[NNC_MOST_COPIES], r[NNC_MOST_COPIES];
    // Past 40 the result is 1 in either precision.
    NNC_EACH x[i] = nnc_smaller(nnc_splat(40), nnc_larger(nnc_splat(-NNC_EXP_HIGHEST), x[i]));
    NNC_EACH biased[i] = nnc_horner(x[i], nnc_splat(-NNC_LOG2_E), NNC_BIASED);
    NNC_EACH r[i] = nnc_fma(biased[i] - NNC_BIASED, nnc_splat(-NNC_LN2_HIGH), -x[i]);
    NNC_EACH r[i] = nnc_fma(biased[i] - NNC_BIASED, nnc_splat(-NNC_LN2_LOW), r[i]);
#if NNC_REAL_BYTES == 4
    // There is a division anyway, so exp r is Padé's (even + odd) / (even - odd).
    nnc_vector even[NNC_MOST_COPIES], odd[NNC_MOST_COPIES];
    NNC_EACH x[i] = r[i] * r[i];
    NNC_EACH odd[i] = r[i] * nnc_horner(x[i], nnc_splat(1.0F / 120), 0.5F);
    NNC_EACH even[i] = nnc_horner(x[i], nnc_splat(0.1F), 1);
    NNC_EACH x[i] = (even[i] - odd[i]) /
                    nnc_fma(even[i] + odd[i], nnc_power_of_biased(biased[i]), even[i] - odd[i]);
#else
    NNC_EACH x[i] = nnc_horner(nnc_horner(nnc_exp_series(r[i]), r[i], 1), r[i], 1);
    NNC_EACH x[i] = 1 / nnc_horner(x[i], nnc_power_of_biased(biased[i]), 1);
#endif
}

NNC_INLINE nnc_vector nnc_sigmoid(nnc_vector x)
{
    nnc_sigmoid_each(&x, 1);
    return x;
}

// tanh |x| = e / (e + 2), where e = exp(2 |x|) - 1 is formed without cancellation.
NNC_INLINE nnc_vector nnc_tanh(nnc_vector x)
{
    nnc_vector twice = nnc_smaller(nnc_splat(40), nnc_abs(x + x));
    nnc_vector whole;
    nnc_vector remainder = nnc_exp_remainder(twice, &whole);
    nnc_vector power = nnc_power_of_two(whole);
    nnc_vector e = nnc_fma(power, remainder, power - 1);
    return nnc_with_sign(e / (e + 2), x);
}

// With x = 2^n (1 + f) and s = f / (2 + f), log x = n ln 2 + 2 atanh s, and 2 s = f - s f.
NNC_INLINE nnc_vector nnc_log(nnc_vector x)
{
    nnc_vbool subnormal = x < NNC_SMALLEST_NORMAL;
    nnc_vbool bits = (nnc_vbool)nnc_select(subnormal, x * 0x1p60F, x);
    nnc_vbool n = (bits - (nnc_vbool)nnc_splat((nnc_real)0.7071067811865476)) >> NNC_FRACTION_BITS;
    nnc_vector f = (nnc_vector)(bits - (n << NNC_FRACTION_BITS)) - 1;
    nnc_vector whole = nnc_from_bits(n - (subnormal & 60));
    nnc_vector s = f / (2 + f);
    nnc_vector z = s * s;
#if NNC_REAL_BYTES == 4
    nnc_vector sum = nnc_splat(2.0F / 9);
#else
    nnc_vector sum = nnc_horner(nnc_splat(2.0 / 21), z, 2.0 / 19);
    sum = nnc_horner(nnc_horner(sum, z, 2.0 / 17), z, 2.0 / 15);
    sum = nnc_horner(nnc_horner(sum, z, 2.0 / 13), z, 2.0 / 11);
    sum = nnc_horner(sum, z, 2.0 / 9);
#endif
    sum = nnc_horner(nnc_horner(sum, z, (nnc_real)2 / 7), z, (nnc_real)2 / 5);
    sum = nnc_horner(sum, z, (nnc_real)2 / 3);
    nnc_vector result = nnc_fma(s, nnc_fma(sum, z, -f), whole * NNC_LN2_LOW) + f;
    result = nnc_fma(whole, nnc_splat(NNC_LN2_HIGH), result);
    result = nnc_select(x == 0, nnc_splat(-INFINITY), result);
    result = nnc_select(x == INFINITY, x, result);
    return (nnc_vector)((nnc_vbool)result | ~(x >= 0));
}

// The logarithm of the rounded 1 + x, corrected by what the rounding lost.
NNC_INLINE nnc_vector nnc_log1p(nnc_vector x)
{
    nnc_vector rounded = 1 + x;
    nnc_vector correction = (x - (rounded - 1)) / rounded;
    nnc_vbool finite = (rounded > 0) & (rounded < INFINITY);
    return nnc_log(rounded) + (nnc_vector)((nnc_vbool)correction & finite);
}

NNC_INLINE nnc_vector nnc_erf(nnc_vector x)
{
#if NNC_REAL_BYTES == 4
    // erf t = 1 - (1 - u)⁴ for a u that one polynomial fits up to t = 4. Each 2 u - u² below
    // squares 1 - u, without cancellation.
    nnc_vector t = nnc_smaller(nnc_splat(4), nnc_abs(x));
    // Two terms at a time, since what limits this function is the length of its chain.
    nnc_vector square = t * t, u = nnc_horner(nnc_splat(-2.10475378e-06F), t, 2.83508434e-05F);
    u = nnc_fma(u, square, nnc_horner(nnc_splat(-9.29079542e-05F), t, -0.000316030346F));
    u = nnc_fma(u, square, nnc_horner(nnc_splat(0.00210719625F), t, 0.00108268019F));
    u = nnc_fma(u, square, nnc_horner(nnc_splat(-0.0185626149F), t, -0.0154762305F));
    u = nnc_fma(u, square, nnc_horner(nnc_splat(0.119367346F), t, 0.282094777F)) * t;
    u = nnc_fma(-u, u, u + u);
    return nnc_with_sign(nnc_fma(-u, u, u + u), x);
#else
    for (int lane = 0; lane < NNC_LANES; lane++)
        x[lane] = erf(x[lane]);
    return x;
#endif
}

// Its error is below 3 epsilons of 1, and not of the result.
NNC_INLINE void nnc_normal_cdf_each(nnc_vector *x, const int count)
{
#if NNC_REAL_BYTES == 4
    // The tail beyond t is u⁴, for a u that one polynomial fits up to where ½ hides the tail.
    nnc_vector t[NNC_MOST_COPIES], u[NNC_MOST_COPIES];
    NNC_EACH t[i] = nnc_smaller(nnc_splat(5.5F), nnc_abs(x[i]));
    NNC_EACH u[i] = nnc_horner(nnc_splat(-3.444703e-06F), t[i], 5.90260533e-05F);
    NNC_EACH u[i] = nnc_horner(u[i], t[i], -0.000310742907F);
    NNC_EACH u[i] = nnc_horner(u[i], t[i], -2.60485813e-05F);
    NNC_EACH u[i] = nnc_horner(u[i], t[i], 0.00378187792F);
    NNC_EACH u[i] = nnc_horner(u[i], t[i], 0.00466086902F);
    NNC_EACH u[i] = nnc_horner(u[i], t[i], -0.0502023026F);
    NNC_EACH u[i] = nnc_horner(u[i], t[i], -0.167733252F);
    NNC_EACH u[i] = nnc_horner(u[i], t[i], 0.840896428F);
    NNC_EACH u[i] *= u[i];
    NNC_EACH x[i] = 0.5F + nnc_with_sign(nnc_horner(-u[i], u[i], 0.5F), x[i]);
#else
    NNC_EACH x[i] = (1 + nnc_erf(x[i] * 0.7071067811865476)) / 2;
#endif
}

NNC_INLINE nnc_vector nnc_normal_cdf(nnc_vector x)
{
    nnc_normal_cdf_each(&x, 1);
    return x;
}

// Rounds toward zero and into [-largest - 1, largest]; NaN gives 0.
NNC_INLINE int64_t nnc_saturate(double value, int64_t largest)
{
    if (value >= (double)largest)
        return largest;
    return value <= (double)(-largest - 1) ? -largest - 1 : isnan(value) ? 0 : (int64_t)value;
}

#define nnc_to_i32(value) nnc_saturate(value, INT32_MAX)
#define nnc_to_i64(value) nnc_saturate(value, INT64_MAX)

// nnc_random in each lane. These are macros because their vectors may be narrower than a register.
#define NNC_MIX_STEP(bits, shift) ((bits) ^ ((bits) >> (shift)))
#define NNC_MIX(bits) \
    NNC_MIX_STEP(NNC_MIX_STEP(NNC_MIX_STEP(bits, 16) * NNC_MIX_FIRST, 15) * NNC_MIX_SECOND, 16)
#define NNC_RANDOM(key, counter)                                \
    __extension__({                                             \
        nnc_vu32 mixed = (nnc_vu32)(counter) ^ (nnc_vu32)(key); \
        mixed = NNC_MIX(mixed) + (nnc_vu32)(key);               \
        (nnc_vi32)(NNC_MIX(mixed) >> 1);                        \
    })
