// The values of 16-bit floats in files. The compiler's readers use these too.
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
