// Bytes by any weights with AVX2's instruction for bytes, exactly.
//
// It can saturate only where two neighbours on the left add up to more than 256, which is rare
// after a relu. Such a word is split: its even bytes stay, and its odd ones go on a list whose
// products are added afterwards. Rows with too many such words are multiplied as pairs instead,
// which takes four instructions for every three.

typedef struct {
    uint16_t row, word;
    int32_t odd_bytes;
} nnc_remainder;

// A remainder costs about twice what a word does in a block.
enum {
    NNC_WORDS_FOR_A_REMAINDER = 8,
    NNC_AS_PAIRS = -1,
    NNC_SPLIT_VECTORS = NNC_LANES == 16 ? 4 : 8
};

// After the rows and a vector of zeros, in the room that widening would take.
NNC_INLINE nnc_remainder *nnc_remainders_after(const void *left, int64_t bytes)
{
    return (nnc_remainder *)((nnc_vi32 *)left + bytes / NNC_VECTOR_BYTES + 2);
}

// A bit for each word that has to be split.
NNC_INLINE unsigned nnc_find_large(nnc_vi32 words)
{
#if NNC_STAND_IN
    nnc_vi32 pairs = (words & NNC_EVEN_BYTES) + (words >> 8 & NNC_EVEN_BYTES);
#else
    nnc_vi32 pairs, ones = NNC_SPLAT(nnc_vi32, 0x01010101);
    __asm__("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(words), "v"(ones));
#endif
    nnc_vi32 is_large = (pairs + (512 - 257) * 0x10001 & 512 * 0x10001) > 0;
#if NNC_VECTOR_BYTES == 64
    return __builtin_ia32_cvtd2mask512(is_large);
#elif NNC_VECTOR_BYTES == 32
    return __builtin_ia32_movmskps256((nnc_vector)is_large);
#else
    return (is_large[0] & 1) | (is_large[1] & 2) | (is_large[2] & 4) | (is_large[3] & 8);
#endif
}

// Returns the number of remainders, or NNC_AS_PAIRS.
NNC_OUT_OF_LINE int64_t nnc_settle_split(nnc_gathered *left, int64_t rows, int64_t length)
{
    int32_t *words = (int32_t *)left;
    const int64_t row_words = length / 4, all = rows * row_words;
    NNC_UNALIGNED(nnc_vi32, words + all) = (nnc_vi32){0};
    nnc_remainder *list = nnc_remainders_after(left, rows * length);
    int64_t count = 0, row = 0;
    for (int64_t first = 0; first < all; first += NNC_LANES)
        for (unsigned large = nnc_find_large(*(nnc_vi32 *)(words + first)); large;
             large &= large - 1) {
            if (count * NNC_WORDS_FOR_A_REMAINDER >= (3 * first + all) / 4) { // or soon will be
                nnc_settle_pairs(left, rows, length);
                return NNC_AS_PAIRS;
            }
            const int64_t place = first + __builtin_ctz(large);
            while (place >= (row + 1) * row_words)
                row++;
            list[count++] =
                (nnc_remainder){row, place - row * row_words, words[place] & ~NNC_EVEN_BYTES};
        }
    for (int64_t i = 0; i < count; i++)
        words[list[i].row * row_words + list[i].word] &= NNC_EVEN_BYTES;
    return count;
}

// For up to NNC_SPLIT_VECTORS vectors of columns, whose sums stay in registers for a whole row.
NNC_INLINE void nnc_add_remainders(const nnc_item *item, const nnc_packed *right, int64_t column,
                                   int vectors)
{
    const int32_t *words[NNC_SPLIT_VECTORS / 2];
    NNC_UNROLLED for (int pair = 0; pair < vectors / 2; pair++) words[pair] =
        nnc_from_column(*right, column + 2 * pair * NNC_LANES).words;
    const nnc_remainder *each = nnc_remainders_after(item->left, item->rows * item->left_step);
    for (const nnc_remainder *end = each + item->note; each < end;) {
        const int64_t row = each->row;
        nnc_vi32 *stored = (nnc_vi32 *)((int32_t *)item->sums + row * item->sums_step + column);
        nnc_vi32 sums[NNC_SPLIT_VECTORS];
        NNC_UNROLLED for (int i = 0; i < vectors; i++) sums[i] = stored[i];
        for (; each < end && each->row == row; each++)
            NNC_UNROLLED for (int i = 0; i < vectors; i++) sums[i] =
                nnc_dot_product(NNC_SPLAT(nnc_vi32, each->odd_bytes),
                                NNC_UNALIGNED(nnc_vi32, words[i / 2] + each->word * right->panel +
                                                            i % 2 * NNC_LANES),
                                sums[i]);
        NNC_UNROLLED for (int i = 0; i < vectors; i++) stored[i] = sums[i];
    }
}

NNC_OUT_OF_LINE void nnc_multiply_split(nnc_item item, nnc_packed right)
{
    if (item.note == NNC_AS_PAIRS) {
        nnc_multiply_pairs(item, right);
        return;
    }
    nnc_multiply_quads(item, right);
    int64_t column = 0;
    for (; column + NNC_SPLIT_VECTORS * NNC_LANES <= right.columns;
         column += NNC_SPLIT_VECTORS * NNC_LANES)
        nnc_add_remainders(&item, &right, column, NNC_SPLIT_VECTORS);
    for (; column < right.columns; column += 2 * NNC_LANES)
        nnc_add_remainders(&item, &right, column, 2);
}
