// Gathers a left operand of bytes.

typedef uint8_t nnc_gathered;

NNC_INLINE void nnc_gather_left(nnc_gathered *to, const uint8_t *from, int64_t step, int64_t count,
                                int bits)
{
    (void)bits;
    int64_t done = 0;
    for (; step == 1 && done + NNC_VECTOR_BYTES <= count; done += NNC_VECTOR_BYTES)
        NNC_UNALIGNED(nnc_vi32, to + done) = NNC_UNALIGNED(nnc_vi32, from + done);
    if (step == 1)
        __builtin_memcpy(to + done, from + done, count % NNC_VECTOR_BYTES);
    else
        for (; done < count; done++)
            to[done] = from[done * step];
}
