// Bytes by bytes, as pairs of 16-bit integers, whose products cannot saturate. A word makes two
// steps: its even bytes, and its odd ones.

typedef int16_t nnc_vi16 __attribute__((vector_size(NNC_VECTOR_BYTES)));

enum { NNC_EVEN_BYTES = 0x00ff00ff };

// Widens the rows where they lie, and so from the end.
NNC_OUT_OF_LINE int64_t nnc_settle_pairs(nnc_gathered *left, int64_t rows, int64_t length)
{
    nnc_vi32 *vectors = (nnc_vi32 *)left;
    for (int64_t i = (rows * length + NNC_VECTOR_BYTES - 1) / NNC_VECTOR_BYTES; i-- > 0;) {
        nnc_vi32 even = vectors[i] & NNC_EVEN_BYTES, odd = vectors[i] >> 8 & NNC_EVEN_BYTES;
        vectors[2 * i] = NNC_PICK(even, odd, NNC_ALTERNATE, 0);
        vectors[2 * i + 1] = NNC_PICK(even, odd, NNC_ALTERNATE, NNC_LANES / 2);
    }
    return 0;
}

NNC_OUT_OF_LINE void nnc_multiply_pairs(nnc_item item, nnc_packed right)
{
    nnc_expanded steps;
    for (int64_t column = 0; column < right.columns; column += 2 * NNC_LANES) {
        nnc_packed part = nnc_from_column(right, column);
        for (int64_t first = 0; first < part.count; first += NNC_CHUNK_STEPS / 2) {
            nnc_chunk chunk =
                nnc_chunk_of_words(&item, item.left_step / 2, column, &part, first, 2);
            for (int64_t word = 0; 2 * word < chunk.steps; word++)
                NNC_UNROLLED for (int vector = 0; vector < 2; vector++)
                {
                    nnc_vi32 words = nnc_load_step(&chunk, word, vector);
                    steps[2 * word][vector] = (nnc_vi32)((nnc_vi16)((nnc_vu32)words << 8) >> 8);
                    steps[2 * word + 1][vector] = (nnc_vi32)((nnc_vi16)words >> 8);
                }
            nnc_multiply_blocks(nnc_with_expanded(chunk, steps), nnc_add_pair_products, false);
        }
    }
}
