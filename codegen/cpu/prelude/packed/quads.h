// Bytes by bytes, four at a time, as the words hold them.
//
// Without NNC_INSTRUCTION it uses AVX2's instruction for bytes, which adds each two products in 16
// bits. That saturates unless the weights lie from -64 to 64, or two neighbours on the left add up
// to at most 256.

// Each lane has four unsigned bytes on the left, and four signed ones on the right.
static inline nnc_vi32 nnc_dot_product(nnc_vi32 left, nnc_vi32 right, nnc_vi32 sums)
{
#if NNC_STAND_IN
    for (int lane = 0; lane < NNC_LANES; lane++)
        for (int half = 0; half < 32; half += 16) {
            int32_t pair = 0;
            for (int shift = half; shift < half + 16; shift += 8)
                pair += (uint8_t)(left[lane] >> shift) * (int8_t)(right[lane] >> shift);
#ifndef NNC_INSTRUCTION
            pair = pair > INT16_MAX ? INT16_MAX : pair < INT16_MIN ? INT16_MIN : pair;
#endif
            sums[lane] += pair;
        }
#elif defined(__aarch64__)
    __asm__(NNC_INSTRUCTION " %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(left), "w"(right));
#elif defined(NNC_INSTRUCTION)
    __asm__(NNC_INSTRUCTION " %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
#else
    const nnc_vi32 ones = NNC_SPLAT(nnc_vi32, 0x10001);
    nnc_vi32 products;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
            : "+v"(sums), "=&v"(products)
            : "v"(left), "v"(right), "v"(ones));
#endif
    return sums;
}

NNC_OUT_OF_LINE void nnc_multiply_quads(nnc_item item, nnc_packed right)
{
    for (int64_t column = 0; column < right.columns; column += 2 * NNC_LANES) {
        nnc_packed part = nnc_from_column(right, column);
        for (int64_t first = 0; first < part.count; first += NNC_CHUNK_STEPS)
            nnc_multiply_blocks(
                nnc_chunk_of_words(&item, item.left_step / 4, column, &part, first, 1),
                nnc_dot_product, false);
    }
}
