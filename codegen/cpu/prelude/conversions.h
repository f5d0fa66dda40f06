// The caller's tensors of 8 and 16 bits, in a model of either precision. Follows vector.h.
//
// Unlike the storage of inner values, these keep infinities and round to them, as IEEE 754 does.

#define NNC_LOAD_SMALL(type, from) NNC_CONVERT(nnc_vi32, NNC_UNALIGNED(NNC_VECTOR_OF(type), from))
#define NNC_STORE_SMALL(type, to, value) \
    (NNC_UNALIGNED(NNC_VECTOR_OF(type), to) = NNC_CONVERT(NNC_VECTOR_OF(type), value))

#define NNC_CHOOSE(condition, if_true, if_false) \
    (((condition) & (if_true)) | (~(condition) & (if_false)))

NNC_INLINE nnc_vf32 nnc_bf16_values(nnc_vi32 bits)
{
    return (nnc_vf32)((nnc_vu32)bits << 16);
}

NNC_INLINE nnc_vi32 nnc_bf16_lanes(nnc_vf32 values)
{
    nnc_vu32 bits = (nnc_vu32)values;
    nnc_vi32 rounded = (nnc_vi32)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    return NNC_CHOOSE(((nnc_vi32)bits & 0x7fffffff) > 0x7f800000, 0x7fff, rounded);
}

NNC_INLINE nnc_vf32 nnc_f16_values(nnc_vi32 bits)
{
#if NNC_REAL_BYTES == 4 && NNC_VECTOR_BYTES > 16
    nnc_vf32 values;
    __asm__("vcvtph2ps %1, %0" : "=v"(values) : "v"(NNC_CONVERT(NNC_VECTOR_OF(uint16_t), bits)));
    return values;
#else
    // A subnormal f16 goes by way of an integer, since kernels flush a subnormal f32 to zero.
    nnc_vi32 magnitude = bits & 0x7fff, normal = (magnitude << 13) + 0x38000000;
    nnc_vi32 subnormal = (nnc_vi32)(NNC_CONVERT(nnc_vf32, magnitude) * 0x1p-24F);
    nnc_vi32 wide = NNC_CHOOSE(magnitude < 0x400, subnormal, normal);
    return (nnc_vf32)(wide | ((magnitude >= 0x7c00) & 0x7f800000) |
                      (nnc_vi32)(((nnc_vu32)bits & 0x8000) << 16));
#endif
}

NNC_INLINE nnc_vi32 nnc_f16_lanes(nnc_vf32 values)
{
#if NNC_REAL_BYTES == 4 && NNC_VECTOR_BYTES > 16
    NNC_VECTOR_OF(uint16_t) halves;
    __asm__("vcvtps2ph $0, %1, %0" : "=v"(halves) : "v"(values));
    return NNC_CONVERT(nnc_vi32, halves);
#else
    // Adding 0.5 rounds a subnormal result in the adder.
    nnc_vi32 magnitude = (nnc_vi32)values & 0x7fffffff;
    nnc_vi32 normal = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
    nnc_vi32 subnormal = (nnc_vi32)((nnc_vf32)magnitude + 0.5F) - 0x3f000000;
    nnc_vi32 finite = NNC_CHOOSE(magnitude < 0x38800000, subnormal, normal);
    nnc_vi32 beyond = 0x7c00 | ((magnitude > 0x7f800000) & 0x3ff);
    return NNC_CHOOSE(magnitude >= 0x477ff000, beyond, finite) | ((nnc_vi32)values >> 16 & 0x8000);
#endif
}

#define nnc_bf16_value(bits) nnc_bf16_values((nnc_vi32){bits})[0]
#define nnc_f16_value(bits) nnc_f16_values((nnc_vi32){bits})[0]
#define nnc_bf16_bits(value) nnc_bf16_lanes((nnc_vf32){value})[0]
#define nnc_f16_bits(value) nnc_f16_lanes((nnc_vf32){value})[0]
