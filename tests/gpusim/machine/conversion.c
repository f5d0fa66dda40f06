// The steps from which the reader builds every cvt. A name is the type converted to.
#include "tests/gpusim/machine/formats.h"
#include "tests/gpusim/machine/lanewise.h"

// Floats saturate when they become integers. NaN gives 0 from f32 to 32 bits, else the top bit.
#define SATURATED(T, a, lowest, beyond, highest, nan) \
    (isnan(a) ? (T)(nan) : (a) <= (lowest) ? (T)(lowest) : (a) >= (beyond) ? (T)(highest) : (T)(a))

// clang-format off
#define CONVERT(X, to, from, D, A, expression) \
    X(to##_from_##from, "to." #to, #from, D, A, none, none, none, expression)

#define WITH_INTEGERS(X, F, NARROW_NAN) \
    CONVERT(X, F, s32, F, s32, a) \
    CONVERT(X, F, u32, F, u32, a) \
    CONVERT(X, F, s64, F, s64, a) \
    CONVERT(X, F, u64, F, u64, a) \
    CONVERT(X, s32, F, s32, F, SATURATED(s32, a, -0x1p31, 0x1p31, INT32_MAX, NARROW_NAN)) \
    CONVERT(X, u32, F, u32, F, SATURATED(u32, a, 0, 0x1p32, UINT32_MAX, NARROW_NAN)) \
    CONVERT(X, s64, F, s64, F, SATURATED(s64, a, -0x1p63, 0x1p63, INT64_MAX, INT64_MIN)) \
    CONVERT(X, u64, F, u64, F, SATURATED(u64, a, 0, 0x1p64, UINT64_MAX, INT64_MIN))

#define CONVERSIONS(X) \
    CONVERT(X, b32, u8, u32, u32, a & 0xff) \
    CONVERT(X, b32, s8, s32, u32, (s32)(a << 24) >> 24) \
    CONVERT(X, b32, u16, u32, u32, a & 0xffff) \
    CONVERT(X, b32, s16, s32, u32, (s32)(a << 16) >> 16) \
    CONVERT(X, b32, b64, u32, u64, a) \
    CONVERT(X, b64, u32, u64, u32, a) \
    CONVERT(X, b64, s32, s64, s32, a) \
    WITH_INTEGERS(X, f32, 0) \
    WITH_INTEGERS(X, f64, INT32_MIN) \
    CONVERT(X, f64, f32, f64, f32, a) \
    CONVERT(X, f32, f64, f32, f64, a) \
    CONVERT(X, f32, f16, f32, u32, float_from_f16(a)) \
    CONVERT(X, f32, bf16, f32, u32, float_from_bf16(a)) \
    CONVERT(X, f16, f64, u32, f64, round_to_16_bits(a, 10)) \
    CONVERT(X, bf16, f64, u32, f64, round_to_16_bits(a, 7)) \
    UNARY(X, tf32_away, "to.tf32.rna", "f32", u32, round_to_tf32(a, 0x1000)) \
    UNARY(X, tf32_even, "to.tf32.rn", "f32", u32, round_to_tf32(a, tf32_even_increment(a))) \
    UNARY(X, tf32_to_zero, "to.tf32.rz", "f32", u32, round_to_tf32(a, 0))
// clang-format on

CONVERSIONS(AS_HANDLER)

const Operation conversion_operations[] = {CONVERSIONS(AS_OPERATION){0}};
