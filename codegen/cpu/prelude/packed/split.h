// Bytes by any weights with AVX2's instruction for bytes, exactly.
//
// Its sums of 16 bits are safe while the bytes on the left add up to at most 256, and after a relu
// they seldom add up to more. The bytes that are too much go on a list of remainders, whose
// products are added afterwards. Rows take the quickest kernel for which that list stays short.

typedef struct {
    uint16_t row, word;
    int32_t bytes;
} nnc_remainder;

// An item's note is its kernel, plus NNC_KERNELS for each remainder.
enum { NNC_AS_PAIRS, NNC_AS_QUADS, NNC_AS_OCTETS, NNC_KERNELS };

// A remainder costs about twice what a word does in a block, and as much again to find.
enum {
    NNC_QUAD_WORDS_FOR_A_REMAINDER = 8,
    NNC_OCTET_WORDS_FOR_A_REMAINDER = 16,
    NNC_SPLIT_VECTORS = NNC_LANES == 16 ? 4 : 8
};

// After the rows and a vector of zeros, in the room that widening would take.
NNC_INLINE nnc_remainder *nnc_remainders_after(const void *left, int64_t bytes)
{
    return (nnc_remainder *)((nnc_vi32 *)left + bytes / NNC_VECTOR_BYTES + 2);
}

typedef uint64_t nnc_doubled __attribute__((vector_size(NNC_VECTOR_BYTES))); // two words each

// A bit for each word with a half above 256.
NNC_INLINE unsigned nnc_find_large(nnc_vi16 sums)
{
    nnc_vi32 is_large = (nnc_vi32)(sums > 256) != 0;
#if NNC_VECTOR_BYTES == 64
    return __builtin_ia32_cvtd2mask512(is_large);
#elif NNC_VECTOR_BYTES == 32
    return __builtin_ia32_movmskps256((nnc_vector)is_large);
#else
    return (is_large[0] & 1) | (is_large[1] & 2) | (is_large[2] & 4) | (is_large[3] & 8);
#endif
}

// A bit for each of up to 64 words that is too large alone or, `as_octets`, beside the one before.
NNC_INLINE uint64_t nnc_scan_words(const int32_t *words, int count, bool as_octets)
{
    uint64_t large = 0;
    NNC_UNROLLED for (int first = 0; first < count; first += NNC_LANES)
    {
        nnc_vi16 sums =
            nnc_byte_products(*(const nnc_vi32 *)(words + first), NNC_SPLAT(nnc_vi32, 0x01010101));
        if (as_octets)
            sums += (nnc_vi16)((nnc_doubled)sums << 32);
        large |= (uint64_t)nnc_find_large(sums) << first;
    }
    return large;
}

// A word that is too large alone gives up its odd bytes. Of two that are too large for an octet,
// the second gives up everything. Returns the length of the list, or -1 if it would be too long.
NNC_INLINE int64_t nnc_list_remainders(nnc_remainder *list, const int32_t *words, int64_t rows,
                                       uint32_t row_words, bool as_octets)
{
    const int64_t all = rows * row_words;
    const int spacing =
        as_octets ? NNC_OCTET_WORDS_FOR_A_REMAINDER : NNC_QUAD_WORDS_FOR_A_REMAINDER;
    int64_t count = 0;
    for (int64_t first = 0; first < all; first += 64) {
        uint64_t large = all - first >= 64 ? nnc_scan_words(words + first, 64, as_octets)
                                           : nnc_scan_words(words + first, all - first, as_octets);
        for (; large; large &= large - 1) {
            if ((count + 2) * spacing > (3 * first + all) / 4) // or soon will be
                return -1;
            const uint32_t place = first + __builtin_ctzll(large), bytes = words[place];
            const uint32_t sums = (bytes & NNC_EVEN_BYTES) + (bytes >> 8 & NNC_EVEN_BYTES);
            const bool is_large = ((uint16_t)sums > 256) | (sums >> 16 > 256);
            nnc_remainder remainder = {place / row_words, place % row_words,
                                       is_large ? bytes & ~NNC_EVEN_BYTES : 0};
            list[count] = remainder;
            count += is_large;
            remainder.bytes ^= bytes;
            list[count] = remainder;
            count += as_octets && place % 2;
        }
    }
    return count;
}

NNC_OUT_OF_LINE int64_t nnc_settle_split(nnc_gathered *left, int64_t rows, int64_t length)
{
    int32_t *words = (int32_t *)left;
    const int64_t row_words = length / 4;
    NNC_UNALIGNED(nnc_vi32, words + rows * row_words) = (nnc_vi32){0};
    nnc_remainder *list = nnc_remainders_after(left, rows * length);
    int64_t count = row_words % 2 ? -1 : nnc_list_remainders(list, words, rows, row_words, true);
    const int kernel = count < 0 ? NNC_AS_QUADS : NNC_AS_OCTETS;
    if (count < 0)
        count = nnc_list_remainders(list, words, rows, row_words, false);
    if (count < 0) {
        nnc_settle_pairs(left, rows, length);
        return NNC_AS_PAIRS;
    }
    for (int64_t i = 0; i < count; i++)
        words[list[i].row * row_words + list[i].word] ^= list[i].bytes;
    return kernel + count * NNC_KERNELS;
}

// For up to NNC_SPLIT_VECTORS vectors of columns.
NNC_INLINE void nnc_add_remainders(const nnc_item *item, const nnc_packed *right, int64_t column,
                                   int vectors)
{
    const int32_t *words[NNC_SPLIT_VECTORS / 2];
    NNC_UNROLLED for (int pair = 0; pair < vectors / 2; pair++) words[pair] =
        nnc_from_column(*right, column + 2 * pair * NNC_LANES).words;
    const nnc_remainder *each = nnc_remainders_after(item->left, item->rows * item->left_step);
    for (int64_t count = item->note / NNC_KERNELS; count > 0; count--, each++) {
        nnc_vi32 *sums = (nnc_vi32 *)((int32_t *)item->sums + each->row * item->sums_step + column);
        const nnc_vi32 left = NNC_SPLAT(nnc_vi32, each->bytes);
        const int64_t step = each->word * right->panel;
        NNC_UNROLLED for (int i = 0; i < vectors; i++) sums[i] = nnc_dot_product(
            left, NNC_UNALIGNED(nnc_vi32, words[i / 2] + step + i % 2 * NNC_LANES), sums[i]);
    }
}

NNC_OUT_OF_LINE void nnc_multiply_split(nnc_item item, nnc_packed right)
{
    if (item.note == NNC_AS_PAIRS) {
        nnc_multiply_pairs(item, right);
        return;
    }
    if (item.note % NNC_KERNELS == NNC_AS_OCTETS)
        nnc_multiply_octets(item, right);
    else
        nnc_multiply_quads(item, right);
    int64_t column = 0;
    for (; column + NNC_SPLIT_VECTORS * NNC_LANES <= right.columns;
         column += NNC_SPLIT_VECTORS * NNC_LANES)
        nnc_add_remainders(&item, &right, column, NNC_SPLIT_VECTORS);
    for (; column < right.columns; column += 2 * NNC_LANES)
        nnc_add_remainders(&item, &right, column, 2);
}
