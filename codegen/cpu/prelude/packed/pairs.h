// Bytes by bytes, as pairs of 16-bit integers. AVX2's instruction for bytes adds two products in 16
// bits, where they saturate; the one for pairs is exact. Follows expanded.h.

typedef int16_t nnc_gathered;
typedef int16_t nnc_vi16 __attribute__((vector_size(NNC_VECTOR_BYTES)));

// Each word's bytes go in the order 0, 2, 1, 3, since shifts pair up the weights so.
NNC_INLINE void nnc_gather_left(nnc_gathered *to, const uint8_t *from, int64_t step, int64_t count,
                                int bits)
{
    (void)bits;
    int64_t done = 0;
#if NNC_VECTOR_BYTES > 16 && !NNC_STAND_IN
    for (; step == 1 && done + 2 * NNC_LANES <= count; done += 2 * NNC_LANES) {
        nnc_vi16 wide;
        __asm__("vpmovzxbw %1, %0\n\tvpshuflw $0xd8, %0, %0\n\tvpshufhw $0xd8, %0, %0"
                : "=v"(wide)
                : "m"(*(const char(*)[2 * NNC_LANES])(from + done)));
        NNC_UNALIGNED(nnc_vi16, to + done) = wide;
    }
#endif
    for (; done < count; done += 4)
        NNC_UNROLLED for (int i = 0; i < 4; i++) to[done + i] =
            from[(done + i / 2 + i % 2 * 2) * step];
}

NNC_INLINE void nnc_expand(nnc_vi32 (*steps)[2], const nnc_packed *right, int64_t first, int count)
{
    for (int word = 0; word < count; word++)
        NNC_UNROLLED for (int vector = 0; vector < 2; vector++)
        {
            nnc_vi32 words = nnc_load_words(right, first + word, vector);
            steps[2 * word][vector] = (nnc_vi32)((nnc_vi16)((nnc_vu32)words << 8) >> 8);
            steps[2 * word + 1][vector] = (nnc_vi32)((nnc_vi16)words >> 8);
        }
}

NNC_INLINE nnc_vi32 nnc_multiply_add(nnc_vi32 left, nnc_vi32 right, nnc_vi32 sums)
{
    return nnc_add_pair_products(left, right, sums);
}

NNC_INLINE nnc_vi32 nnc_add_sums(nnc_vi32 left, nnc_vi32 right)
{
    return left + right;
}

static __attribute__((noinline)) void nnc_multiply_packed(int32_t *sums, int64_t sums_step,
                                                          const nnc_gathered *left,
                                                          int64_t left_step, int64_t rows,
                                                          nnc_packed right)
{
    for (int64_t column = 0; column < right.columns; column += 2 * NNC_LANES) {
        nnc_packed part = nnc_from_column(right, column);
        nnc_multiply_expanded(sums + column, sums_step, left, left_step / 2, rows, &part, 2);
    }
}
