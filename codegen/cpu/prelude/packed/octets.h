// Bytes by bytes, eight at a time, with AVX2's instruction for bytes.
//
// The products of two words are added while they are still in 16 bits, and widened together. That
// takes three multiplications where quads.h takes four. The sums overflow unless the first halves
// of both words on the left add up to at most 256, and so do their second halves.

enum { NNC_OCTET_ROWS = 4 }; // leave registers for two words of each column

NNC_INLINE nnc_vi16 nnc_byte_products(nnc_vi32 left, nnc_vi32 right)
{
    nnc_vi16 sums;
#if NNC_STAND_IN
    for (int half = 0; half < 2 * NNC_LANES; half++) {
        int16_t bytes = ((nnc_vi16)left)[half], weights = ((nnc_vi16)right)[half];
        int32_t pair = (uint8_t)bytes * (int8_t)weights + (uint8_t)(bytes >> 8) * (weights >> 8);
        sums[half] = (int16_t)(pair > INT16_MAX ? INT16_MAX : pair < INT16_MIN ? INT16_MIN : pair);
    }
#else
    __asm__ volatile("vpmaddubsw %2, %1, %0" : "=v"(sums) : "v"(left), "v"(right));
#endif
    return sums;
}

NNC_INLINE nnc_vi16 nnc_octet_products(const nnc_vi32 *left, nnc_vi32 first, nnc_vi32 second)
{
    return nnc_byte_products(left[0], first) + nnc_byte_products(left[1], second);
}

// The ones come from memory, since the registers are full.
NNC_INLINE nnc_vi32 nnc_add_widened(nnc_vi16 halves, nnc_vi32 sums)
{
    static const int16_t ones[32] __attribute__((aligned(64))) = {[0 ... 31] = 1};
#if NNC_STAND_IN
    return nnc_add_pair_products((nnc_vi32)halves, *(const nnc_vi32 *)ones, sums);
#else
    __asm__ volatile("vpmaddwd %2, %1, %1\n\tvpaddd %1, %0, %0"
                     : "+v"(sums), "+v"(halves)
                     : "m"(*(const nnc_vi16 *)ones));
    return sums;
#endif
}

NNC_INLINE void nnc_multiply_octet_block(nnc_chunk *chunk, int rows, int64_t pace)
{
    nnc_vi32 sums[NNC_OCTET_ROWS][2];
    NNC_UNROLLED for (int row = 0; row < rows; row++) sums[row][0] = sums[row][1] = (nnc_vi32){0};
    for (int64_t step = 0; step < chunk->steps; step += 2) {
        nnc_prefetch_turn(chunk, pace);
        nnc_vi32 right[2][2];
        NNC_UNROLLED for (int i = 0; i < 4; i++) right[i / 2][i % 2] =
            nnc_load_step(chunk, step + i / 2, i % 2);
        NNC_UNROLLED for (int row = 0; row < rows; row++)
        {
            const int32_t *words = chunk->left + row * chunk->left_step + step;
            nnc_vi32 left[] = {NNC_SPLAT(nnc_vi32, words[0]), NNC_SPLAT(nnc_vi32, words[1])};
            nnc_vi16 first = nnc_octet_products(left, right[0][0], right[1][0]);
            nnc_vi16 second = nnc_octet_products(left, right[0][1], right[1][1]);
            sums[row][0] = nnc_add_widened(first, sums[row][0]);
            sums[row][1] = nnc_add_widened(second, sums[row][1]);
        }
    }
    NNC_UNROLLED for (int row = 0; row < rows; row++)
        NNC_UNROLLED for (int vector = 0; vector < 2; vector++)
            nnc_put_sums(chunk, row, vector, sums[row][vector], false);
    nnc_drop_rows(chunk, rows);
}

// A row must have an even number of words.
NNC_OUT_OF_LINE void nnc_multiply_octets(nnc_item item, nnc_packed right)
{
    for (int64_t column = 0; column < right.columns; column += 2 * NNC_LANES) {
        nnc_packed part = nnc_from_column(right, column);
        for (int64_t first = 0; first < part.count; first += NNC_CHUNK_STEPS) {
            nnc_chunk chunk =
                nnc_chunk_of_words(&item, item.left_step / 4, column, &part, first, 1);
            const int64_t pace = nnc_pace(&chunk, NNC_OCTET_ROWS, chunk.steps / 2);
            while (chunk.rows >= NNC_OCTET_ROWS)
                nnc_multiply_octet_block(&chunk, NNC_OCTET_ROWS, pace);
            while (chunk.rows)
                nnc_multiply_octet_block(&chunk, 1, pace);
        }
    }
}
