// One row of floats by weights of 4 or 8 bits. Converting each weight to a float takes longer than
// fetching it, so the row is rounded to 16-bit integers instead, with a scale for each group of 32.
// That error is at most 1/256 of what rounding a weight to 8 bits makes of the group's largest
// element.

enum { NNC_GROUP = 32, NNC_WORDS_AHEAD = 8 };

typedef uint16_t nnc_vu16 __attribute__((vector_size(NNC_VECTOR_BYTES)));

// The pairs are those that a mask picks from a word: a field of its low half, and one of its high.
typedef struct {
    int32_t pairs[NNC_GROUP / 2];
    float scale, sum; // of the integers
} nnc_gathered;

NNC_INLINE void nnc_gather_left(nnc_gathered *to, const float *from, int64_t step, int64_t count,
                                int bits)
{
    (void)step; // it is 1
    const int half = 16 / bits;
    for (; count > 0; count -= NNC_GROUP, from += NNC_GROUP, to++) {
        nnc_vector sizes = {0}, sums = {0};
        NNC_UNROLLED for (int i = 0; i < NNC_GROUP; i += NNC_LANES) sizes =
            nnc_max(sizes, nnc_abs(nnc_load(from + i)));
        // NaN and infinity stay in the scale. The addend keeps it a normal number.
        to->scale = nnc_fold_maximum(sizes, NNC_LANES) / INT16_MAX + 0x1p-126F;
        int32_t integers[NNC_GROUP];
        NNC_UNROLLED for (int i = 0; i < NNC_GROUP; i += NNC_LANES)
        {
            nnc_vector steps = nnc_round(nnc_load(from + i) / to->scale);
            NNC_UNALIGNED(nnc_vi32, integers + i) = nnc_truncate(steps);
            sums += steps;
        }
        to->sum = nnc_fold_sum(sums, NNC_LANES);
        NNC_UNROLLED for (int pair = 0; pair < NNC_GROUP / 2; pair++)
        {
            const int32_t *low = integers + pair / half * 2 * half + pair % half;
            to->pairs[pair] = (int32_t)((uint16_t)low[0] | (uint32_t)low[half] << 16);
        }
    }
}

// Adds a group's products with two vectors of columns, and prefetches `ahead` elements on.
NNC_INLINE void nnc_add_group(float *sums, const nnc_gathered *left, const nnc_packed *right,
                              int64_t first, int64_t ahead)
{
    const int bits = right->bits, half = 16 / bits;
    const uint16_t mask = (1U << bits) - 1;
    nnc_vi32 products[2] = {0};
    NNC_UNROLLED for (int word = 0; word < NNC_GROUP * bits / 32; word++)
    {
        nnc_prefetch_words(right->words + (first + word) * right->panel + ahead);
        NNC_UNROLLED for (int field = 0; field < half; field++)
        {
            nnc_vi32 pair = NNC_SPLAT(nnc_vi32, left->pairs[word * half + field]);
            NNC_UNROLLED for (int vector = 0; vector < 2; vector++)
            {
                nnc_vu16 words = (nnc_vu16)nnc_load_words(right, first + word, vector);
                words >>= field * bits;
                if (field < half - 1)
                    words &= mask;
                products[vector] = nnc_add_pair_products(pair, (nnc_vi32)words, products[vector]);
            }
        }
    }
    int64_t block = (uint32_t)first / (uint32_t)right->block;
    NNC_UNROLLED for (int vector = 0; vector < 2; vector++)
    {
        nnc_vector zeros = NNC_CONVERT(nnc_vector, nnc_load_zeros(right, block, vector));
        nnc_vector centred =
            nnc_fma(-zeros, nnc_splat(left->sum), NNC_CONVERT(nnc_vector, products[vector]));
        nnc_vector *total = (nnc_vector *)sums + vector;
        *total = nnc_fma(centred * left->scale, nnc_load_scales(right, block, vector), *total);
    }
}

// The panels take turns, since a core reads four streams from memory a quarter faster than one.
NNC_INLINE void nnc_multiply_fixed_row(nnc_item item, nnc_packed right)
{
    float *sums = item.sums;
    const nnc_gathered *left = item.left;
    const int64_t panels = item.sums_step / right.panel; // to the same place in the next call
    __builtin_memset(sums, 0, item.sums_step * sizeof *sums);
    for (int64_t first = 0; first < right.count; first += NNC_GROUP * right.bits / 32, left++) {
        int64_t ahead = NNC_WORDS_AHEAD * right.panel;
        if (first + NNC_WORDS_AHEAD >= right.count)
            ahead += panels * right.next_words - right.count * right.panel;
        for (int64_t column = 0; column < right.columns; column += 2 * NNC_LANES) {
            nnc_packed part = nnc_from_column(right, column);
            if (right.scale_step) {
                int64_t block = (uint32_t)first / (uint32_t)right.block;
                __builtin_prefetch(part.scales + block * right.scale_step +
                                   panels * right.next_scales);
                __builtin_prefetch(part.zeros + block * right.zero_step +
                                   panels * right.next_zeros);
            }
            nnc_add_group(sums + column, left, &part, first, ahead);
        }
    }
}
