// Numbers that are stored in 16 or 8 bits, and worked on in 32. Follows maths.h.

typedef enum { NNC_FULL, NNC_BF16, NNC_F16 } nnc_storage;
typedef NNC_VECTOR_OF(uint16_t) nnc_vhalves;

NNC_INLINE nnc_vector nnc_widen(nnc_storage storage, nnc_vhalves halves)
{
#if NNC_REAL_BYTES == 8
    (void)storage, (void)halves;
    __builtin_trap(); // a model in double precision stores nothing in 16 bits
#elif NNC_VECTOR_BYTES > 16
    nnc_vector wide;
    if (storage == NNC_F16) {
        __asm__("vcvtph2ps %1, %0" : "=v"(wide) : "vm"(halves));
        return wide;
    }
    __asm__("vpmovzxwd %1, %0" : "=v"(wide) : "vm"(halves));
    return (nnc_vector)((nnc_vu32)wide << 16);
#else
    nnc_vu32 bits = NNC_CONVERT(nnc_vu32, halves);
    if (storage == NNC_BF16)
        return (nnc_vector)(bits << 16);
    // Scaling moves the exponent, and makes the subnormal numbers normal.
    nnc_vu32 magnitude = (bits & 0x7fff) << 13;
    nnc_vu32 finite = (nnc_vu32)((nnc_vector)magnitude * 0x1p112F);
    nnc_vu32 special = (nnc_vu32)(magnitude >= 0x7c00U << 13) & 0x7f800000;
    return (nnc_vector)(finite | special | (bits & 0x8000) << 16);
#endif
}

// To nearest, with ties to even.
NNC_INLINE nnc_vhalves nnc_narrow(nnc_storage storage, nnc_vector value)
{
#if NNC_REAL_BYTES == 8
    (void)storage, (void)value;
    __builtin_trap();
#else
    nnc_vu32 bits = (nnc_vu32)value, is_nan = (nnc_vu32)((nnc_vi32)nnc_abs(value) > 0x7f800000);
    if (storage == NNC_BF16)
        return NNC_CONVERT(nnc_vhalves, ((bits + 0x7fff + (bits >> 16 & 1)) >> 16 & ~is_nan) |
                                            (0x7fc0 & is_nan));
        // Beyond the range it is NaN, since a tanh or a relu would turn an infinite sum into a
        // plausible number.
#if NNC_VECTOR_BYTES > 16
    nnc_vhalves halves;
    bits |= (nnc_vu32)(nnc_abs(value) >= 65520.0F);
    __asm__("vcvtps2ph $0, %1, %0" : "=v"(halves) : "v"(bits));
    return halves;
#else
    // Adding 0.5 rounds a subnormal result in the adder.
    nnc_vu32 magnitude = bits & 0x7fffffff, small = (nnc_vu32)(magnitude < 0x38800000);
    nnc_vu32 normal = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
    nnc_vu32 subnormal = (nnc_vu32)((nnc_vector)magnitude + 0.5F) - 0x3f000000;
    nnc_vu32 beyond = (nnc_vu32)(magnitude >= 0x477ff000);
    nnc_vu32 half = (((normal & ~small) | (subnormal & small)) & ~beyond) | (0x7e00 & beyond);
    return NNC_CONVERT(nnc_vhalves, half | (bits >> 16 & 0x8000));
#endif
#endif
}

NNC_INLINE nnc_vector nnc_widen_lanes(nnc_storage storage, const uint16_t *from, int first, int end)
{
    if (first == 0 && end == NNC_LANES)
        return nnc_widen(storage, NNC_UNALIGNED(nnc_vhalves, from));
    nnc_vhalves halves = {0};
    for (int lane = first; lane < end; lane++)
        halves[lane] = from[lane];
    return nnc_widen(storage, halves);
}

NNC_INLINE void nnc_narrow_lanes(nnc_storage storage, uint16_t *to, nnc_vector value, int end)
{
    nnc_vhalves halves = nnc_narrow(storage, value);
    if (end == NNC_LANES)
        NNC_UNALIGNED(nnc_vhalves, to) = halves;
    else
        for (int lane = 0; lane < end; lane++)
            to[lane] = halves[lane];
}

NNC_INLINE nnc_real nnc_widen_one(nnc_storage storage, uint16_t half)
{
    return nnc_widen(storage, (nnc_vhalves){half})[0];
}

NNC_INLINE uint16_t nnc_narrow_one(nnc_storage storage, nnc_real value)
{
    return nnc_narrow(storage, nnc_splat(value))[0];
}

// ---- Quantized numbers ----

// To nearest, with ties to even.
NNC_INLINE nnc_vector nnc_round(nnc_vector value)
{
#if NNC_VECTOR_BYTES == 64
    __asm__("vrndscale" NNC_PACKED " $8, %0, %0" : "+v"(value));
    return value;
#elif NNC_VECTOR_BYTES == 32
    __asm__("vround" NNC_PACKED " $8, %0, %0" : "+x"(value));
    return value;
#else
    // From this size on, every number is whole.
    nnc_vector large = nnc_splat(NNC_REAL_BYTES == 4 ? 0x1p23 : 0x1p52), size = nnc_abs(value);
    nnc_vbool sign = (nnc_vbool)value ^ (nnc_vbool)size;
    return nnc_select(size < large, (nnc_vector)((nnc_vbool)(size + large - large) | sign), value);
#endif
}

#if NNC_REAL_BYTES == 4

// nnc_to_i32 in each lane.
NNC_INLINE nnc_vi32 nnc_truncate(nnc_vector value)
{
    nnc_vbool is_large = value >= 0x1p31F, is_small = value < -0x1p31F;
    nnc_vbool fits = (value < 0x1p31F) & ~is_small;
    return NNC_CONVERT(nnc_vi32, (nnc_vector)((nnc_vbool)value & fits)) | (is_large & INT32_MAX) |
           (is_small & INT32_MIN);
}

// The same after a clamp to a range that includes 0, which NaN becomes.
NNC_INLINE nnc_vi32 nnc_truncate_within(nnc_vector value, int low, int high)
{
    if (low < 0)
        value = (nnc_vector)((nnc_vbool)value & (value == value)); // NOLINT
    return NNC_CONVERT(nnc_vi32, nnc_smaller(nnc_larger(value, nnc_splat(low)), nnc_splat(high)));
}

NNC_INLINE nnc_vi32 nnc_load_bytes(const uint8_t *from)
{
#if NNC_VECTOR_BYTES > 16
    return -nnc_load_bools(from);
#else
    return NNC_CONVERT(nnc_vi32, NNC_UNALIGNED(NNC_VECTOR_OF(uint8_t), from));
#endif
}

NNC_INLINE void nnc_store_bytes(uint8_t *to, nnc_vi32 value)
{
#if NNC_VECTOR_BYTES == 32 // GCC would narrow them one by one
    typedef int32_t four __attribute__((vector_size(16)));
    four high;
    __asm__("vextracti128 $1, %1, %0" : "=x"(high) : "x"(value));
    __asm__("vpackusdw %0, %x1, %0\n\tvpackuswb %0, %0, %0" : "+x"(high) : "x"(value));
    __builtin_memcpy(to, &high, NNC_LANES);
#else
    nnc_store_bools(to, -value);
#endif
}

#endif
