// Conversions of single 16-bit floats. The compiler uses these too.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

static inline double nnc_from_f16(uint16_t bits)
{
    int exponent = (bits >> 10) & 0x1f, fraction = bits & 0x3ff;
    double magnitude = exponent == 0x1f ? (fraction ? NAN : INFINITY)
                       : exponent == 0  ? fraction * 0x1p-24
                                        : (fraction + 0x400) * 0x1p-25 * (1 << exponent);
    return bits & 0x8000 ? -magnitude : magnitude;
}

static inline double nnc_from_bf16(uint16_t bits)
{
    uint32_t widened = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &widened, sizeof value);
    return value;
}

// The bits of the nearest float with that many bits of fraction, with ties to even. Beyond its
// range that is an infinity.
static inline uint16_t nnc_to_half(double value, int fraction_bits)
{
    int sign = signbit(value) ? 0x8000 : 0, infinity = 0x7fff >> fraction_bits << fraction_bits;
    if (!isfinite(value))
        return (uint16_t)(sign | (isnan(value) ? 0x7fff : infinity));
    int least_exponent = 2 - (1 << (14 - fraction_bits));
    int exponent = fabs(value) < ldexp(1, least_exponent) ? least_exponent : ilogb(value);
    // The leading 1 adds itself to the exponent's field, as does a carry from the rounding.
    int bits = ((exponent - least_exponent) << fraction_bits) +
               (int)rint(ldexp(fabs(value), fraction_bits - exponent));
    return (uint16_t)(sign | (bits < infinity ? bits : infinity));
}

static inline uint16_t nnc_to_f16(double value)
{
    return nnc_to_half(value, 10);
}

static inline uint16_t nnc_to_bf16(double value)
{
    return nnc_to_half(value, 7);
}
