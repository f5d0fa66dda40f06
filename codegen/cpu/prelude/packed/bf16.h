// The dot product of two pairs of bf16. Every such instruction takes subnormal numbers as zeros.

NNC_INLINE nnc_vector nnc_flush(nnc_vu32 bits)
{
    return (nnc_vector)(bits & ~((nnc_vu32)((bits & 0x7f800000) == 0) >> 1));
}

static inline __attribute__((unused)) nnc_vi32 nnc_dot_product(nnc_vi32 left, nnc_vi32 right,
                                                               nnc_vi32 sums)
{
#if NNC_STAND_IN
    for (int shift = 0; shift <= 16; shift += 16)
        sums = (nnc_vi32)nnc_flush(
            (nnc_vu32)nnc_fma(nnc_flush((nnc_vu32)left << shift & 0xffff0000),
                              nnc_flush((nnc_vu32)right << shift & 0xffff0000), (nnc_vector)sums));
#elif defined(__x86_64__)
    __asm__(NNC_INSTRUCTION " %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
#endif
    return sums;
}
