// The floating-point formats that C lacks, and the operands of tensor cores.
#pragma once

#include "tests/gpusim/machine/kernel.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

enum { TF32_DROPPED_BITS = 0x1fff };

static inline float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_from_bf16(uint32_t bits)
{
    return float_from_bits(bits << 16);
}

static inline float float_from_f16(uint32_t bits)
{
    uint32_t magnitude = (bits & 0x7fff) << 13;
    // The product moves the exponent from one bias to the other, subnormal or not.
    uint32_t finite = float_bits(float_from_bits(magnitude) * 0x1p112F);
    uint32_t result = (bits & 0x7c00) == 0x7c00 ? magnitude | 0x7f800000 : finite;
    return float_from_bits(result | (bits & 0x8000) << 16);
}

static inline uint32_t round_to_tf32(uint32_t bits, uint32_t increment)
{
    bool finite = (bits & 0x7f800000) != 0x7f800000;
    uint32_t special = bits & 0x007fffff ? 0x7fffffff : bits;
    return (finite ? bits + increment : special) & ~(uint32_t)TF32_DROPPED_BITS;
}

static inline uint32_t tf32_even_increment(uint32_t bits)
{
    return 0xfff + (bits >> 13 & 1);
}

// Tensor cores ignore the low bits of a tf32.
static inline void widen(float *to, const void *from, MatrixFormat format, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        if (format == MATRIX_TF32)
            to[i] = float_from_bits(((const uint32_t *)from)[i] & ~(uint32_t)TF32_DROPPED_BITS);
        else if (format == MATRIX_BF16)
            to[i] = float_from_bf16(((const uint16_t *)from)[i]);
        else if (format == MATRIX_F16)
            to[i] = float_from_f16(((const uint16_t *)from)[i]);
        else if (format == MATRIX_S8)
            to[i] = ((const int8_t *)from)[i];
        else
            to[i] = ((const uint8_t *)from)[i];
    }
}

// One instruction's products of bytes add up to less than 2^24, so a float holds their `total`.
static inline int32_t add_to_integer(int32_t sum, float total, bool saturates)
{
    int64_t exact = sum + (int64_t)total;
    if (saturates && exact != (int32_t)exact)
        return exact < 0 ? INT32_MIN : INT32_MAX;
    return (int32_t)exact;
}

// Rounds in the current mode to a 16-bit format with so many bits of fraction.
static inline uint32_t round_to_16_bits(double value, int fraction_bits)
{
    if (isnan(value))
        return 0x7fff;
    int bias = (1 << (14 - fraction_bits)) - 1;
    uint32_t sign = signbit(value) ? 0x8000 : 0;
    uint32_t infinity = (uint32_t)(2 * bias + 1) << fraction_bits;
    if (isinf(value))
        return sign | infinity;
    int exponent = value == 0 || ilogb(value) < 1 - bias ? 1 - bias : ilogb(value);
    if (exponent > bias) // too large: infinite, unless the mode rounds towards zero
        return sign | (infinity - (nearbyint(copysign(0.75, value)) == 0));
    // The leading one, and any carry out of the fraction, add to the exponent field.
    uint32_t significand = (uint32_t)fabs(nearbyint(ldexp(value, fraction_bits - exponent)));
    return sign | (((uint32_t)(exponent + bias - 1) << fraction_bits) + significand);
}
