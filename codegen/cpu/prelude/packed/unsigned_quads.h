// Bytes by bytes, for Arm's first dot products, which cannot mix signed bytes with unsigned ones.
// Flipping its top bit adds 128 to each weight, and Σ aw = Σ a (w + 128) - Σ 128 a.

#define NNC_TOP_BITS NNC_SPLAT(nnc_vi32, (int32_t)0x80808080)

static inline nnc_vi32 nnc_dot_product(nnc_vi32 left, nnc_vi32 right, nnc_vi32 sums)
{
#if NNC_STAND_IN
    for (int shift = 0; shift < 32; shift += 8)
        sums += (left >> shift & UINT8_MAX) * (right >> shift & UINT8_MAX);
#else
    __asm__(NNC_INSTRUCTION " %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(left), "w"(right));
#endif
    return sums;
}

// Σ 128 a, for a row of that many words.
NNC_INLINE int32_t nnc_excess_of(const int32_t *row, int64_t count)
{
    nnc_vi32 sums = {0}, rest = {0};
    int64_t done = 0;
    for (; done + NNC_LANES <= count; done += NNC_LANES)
        sums = nnc_dot_product(NNC_UNALIGNED(nnc_vi32, row + done), NNC_TOP_BITS, sums);
    for (; done < count; done++)
        rest[done % NNC_LANES] = row[done];
    sums = nnc_dot_product(rest, NNC_TOP_BITS, sums);
    int32_t sum = 0;
    for (int lane = 0; lane < NNC_LANES; lane++)
        sum += sums[lane];
    return sum;
}

NNC_OUT_OF_LINE void nnc_multiply_unsigned_quads(nnc_item item, nnc_packed right)
{
    nnc_expanded steps;
    for (int64_t row = 0; row < item.rows; row++) {
        const uint8_t *bytes = (const uint8_t *)item.left + row * item.left_step;
        nnc_vi32 start = NNC_SPLAT(nnc_vi32, -nnc_excess_of((const int32_t *)bytes, right.count));
        for (int64_t column = 0; column < item.sums_step; column += NNC_LANES)
            *(nnc_vi32 *)((int32_t *)item.sums + row * item.sums_step + column) = start;
    }
    for (int64_t column = 0; column < right.columns; column += 2 * NNC_LANES) {
        nnc_packed part = nnc_from_column(right, column);
        for (int64_t first = 0; first < part.count; first += NNC_CHUNK_STEPS) {
            nnc_chunk chunk =
                nnc_chunk_of_words(&item, item.left_step / 4, column, &part, first, 1);
            for (int64_t step = 0; step < chunk.steps; step++)
                NNC_UNROLLED for (int vector = 0; vector < 2; vector++) steps[step][vector] =
                    nnc_load_step(&chunk, step, vector) ^ NNC_TOP_BITS;
            chunk.adds = true;
            nnc_multiply_blocks(nnc_with_expanded(chunk, steps), nnc_dot_product, false);
        }
    }
}
