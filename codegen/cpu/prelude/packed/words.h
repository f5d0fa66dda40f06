// A right operand of weights in words (ir/tensor/words.h).

// Some columns from the start of a panel. Zero points and scales are only for widened weights.
typedef struct {
    int64_t columns;
    const int32_t *words;
    int64_t panel;      // its columns, and so the step from one word of a column to its next
    int64_t next_words; // from panel to panel
    int64_t count;      // of words in a column
    int bits;           // of a field
    int64_t block;      // words that share a zero point and a scale, or 0 if there are none
    const uint8_t *zeros;
    const float *scales;
    int64_t zero_step, scale_step; // from block to block
    int64_t next_zeros, next_scales;
} nnc_packed;

// For the two vectors of columns that start there.
NNC_INLINE nnc_packed nnc_from_column(nnc_packed right, int64_t column)
{
    int64_t panels = (uint64_t)column / right.panel, within = (uint64_t)column % right.panel;
    right.words += panels * right.next_words + within;
    if (right.block) {
        right.zeros += panels * right.next_zeros + within;
        right.scales += panels * right.next_scales + within;
    }
    return right;
}

NNC_INLINE void nnc_prefetch_words(const int32_t *words)
{
    for (int byte = 0; byte < 2 * NNC_VECTOR_BYTES; byte += 64)
        __builtin_prefetch((const char *)words + byte);
}

NNC_INLINE nnc_vi32 nnc_load_words(const nnc_packed *right, int64_t word, int vector)
{
    return NNC_UNALIGNED(nnc_vi32, right->words + word * right->panel + vector * NNC_LANES);
}

NNC_INLINE nnc_vi32 nnc_load_zeros(const nnc_packed *right, int64_t block, int vector)
{
    return nnc_load_bytes(right->zeros + block * right->zero_step + vector * NNC_LANES);
}

NNC_INLINE nnc_vector nnc_load_scales(const nnc_packed *right, int64_t block, int vector)
{
    return nnc_load(right->scales + block * right->scale_step + vector * NNC_LANES);
}

// Each lane has two signed 16-bit integers on either side.
static inline nnc_vi32 nnc_add_pair_products(nnc_vi32 left, nnc_vi32 right, nnc_vi32 sums)
{
#if NNC_VECTOR_BYTES > 16 && !NNC_STAND_IN
    nnc_vi32 products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+v"(sums), "=&v"(products)
            : "v"(left), "v"(right));
    return sums;
#elif defined(__SSE2__) && !NNC_STAND_IN
    __asm__("pmaddwd %1, %0" : "+x"(left) : "x"(right));
    return sums + left;
#else
    nnc_vi32 low_left = (nnc_vi32)((nnc_vu32)left << 16) >> 16;
    nnc_vi32 low_right = (nnc_vi32)((nnc_vu32)right << 16) >> 16;
    return sums + low_left * low_right + (left >> 16) * (right >> 16);
#endif
}

// The chunk of two vectors of columns that starts at the word `first`. A word makes `word_steps`
// steps; if that is not 1, the caller expands them. `left_step` counts steps.
NNC_INLINE nnc_chunk nnc_chunk_of_words(const nnc_item *item, int64_t left_step, int64_t column,
                                        const nnc_packed *part, int64_t first, int word_steps)
{
    const int64_t longest = nnc_minimum(part->count, NNC_CHUNK_STEPS / word_steps);
    const int64_t count = nnc_minimum(part->count - first, longest);
    const int32_t *words = part->words + first * part->panel;
    return (nnc_chunk){.sums = (int32_t *)item->sums + column,
                       .left = (const int32_t *)item->left + first * word_steps,
                       .right = words,
                       .rows = item->rows,
                       .sums_step = item->sums_step,
                       .left_step = left_step,
                       .right_step = part->panel,
                       .steps = count * word_steps,
                       .adds = first > 0,
                       .wanted = (const char *)(words + count * part->panel),
                       .wanted_bytes = longest * part->panel * sizeof *words};
}
