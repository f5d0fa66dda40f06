// Bytes by weights from -64 to 64, as quantizers make them for AVX2. Two such products fit in 16
// bits, so its instruction for bytes cannot saturate. Follows expanded.h.

typedef uint8_t nnc_gathered;

NNC_INLINE void nnc_gather_left(nnc_gathered *to, const uint8_t *from, int64_t step, int64_t count,
                                int bits)
{
    (void)bits;
    if (step == 1)
        __builtin_memcpy(to, from, count);
    else
        for (int64_t done = 0; done < count; done++)
            to[done] = from[done * step];
}

NNC_INLINE void nnc_expand(nnc_vi32 (*steps)[2], const nnc_packed *right, int64_t first, int count)
{
    for (int word = 0; word < count; word++)
        NNC_UNROLLED for (int vector = 0; vector < 2; vector++) steps[word][vector] =
            nnc_load_words(right, first + word, vector);
}

NNC_INLINE nnc_vi32 nnc_multiply_add(nnc_vi32 left, nnc_vi32 right, nnc_vi32 sums)
{
#if NNC_STAND_IN
    for (int lane = 0; lane < NNC_LANES; lane++)
        for (int half = 0; half < 32; half += 16) {
            int32_t pair = 0;
            for (int shift = half; shift < half + 16; shift += 8)
                pair += (uint8_t)(left[lane] >> shift) * (int8_t)(right[lane] >> shift);
            sums[lane] += pair > INT16_MAX ? INT16_MAX : pair < INT16_MIN ? INT16_MIN : pair;
        }
#else
    const nnc_vi32 ones = NNC_SPLAT(nnc_vi32, 0x10001);
    nnc_vi32 products;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
            : "+v"(sums), "=&v"(products)
            : "v"(left), "v"(right), "v"(ones));
#endif
    return sums;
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
        nnc_multiply_expanded(sums + column, sums_step, left, left_step / 4, rows, &part, 1);
    }
}
