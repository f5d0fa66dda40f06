// For kernels whose instructions cannot read the words as they are. Follows interface.h.
//
// nnc_multiply_expanded expands a chunk of the words into the first-level cache, and takes all the
// rows through it. A step is 32 bits of each row and column. The kernel defines the next three.

enum { NNC_CHUNK_STEPS = 128 };

NNC_INLINE void nnc_expand(nnc_vi32 (*steps)[2], const nnc_packed *right, int64_t first, int count);
NNC_INLINE nnc_vi32 nnc_multiply_add(nnc_vi32 left, nnc_vi32 right, nnc_vi32 sums);
NNC_INLINE nnc_vi32 nnc_add_sums(nnc_vi32 left, nnc_vi32 right);

typedef struct {
    int32_t *sums;
    const int32_t *left;
    int64_t sums_step, left_step;
    nnc_vi32 (*right)[2];
    int steps;
    bool adds; // to the sums of earlier chunks
} nnc_chunk;

// Takes `rows` rows off the chunk.
NNC_INLINE void nnc_multiply_block(nnc_chunk *chunk, int rows)
{
    nnc_vi32 sums[NNC_BLOCK_ROWS][2];
    NNC_UNROLLED for (int row = 0; row < rows; row++) sums[row][0] = sums[row][1] = (nnc_vi32){0};
    for (int64_t step = 0; step < chunk->steps; step++) {
        nnc_vi32 first = chunk->right[step][0], second = chunk->right[step][1];
        NNC_UNROLLED for (int row = 0; row < rows; row++)
        {
            nnc_vi32 left = NNC_SPLAT(nnc_vi32, chunk->left[row * chunk->left_step + step]);
            sums[row][0] = nnc_multiply_add(left, first, sums[row][0]);
            sums[row][1] = nnc_multiply_add(left, second, sums[row][1]);
        }
    }
    NNC_UNROLLED for (int row = 0; row < rows; row++)
        NNC_UNROLLED for (int vector = 0; vector < 2; vector++)
    {
        nnc_vi32 *to = (nnc_vi32 *)(chunk->sums + row * chunk->sums_step) + vector;
        *to = chunk->adds ? nnc_add_sums(*to, sums[row][vector]) : sums[row][vector];
    }
    chunk->sums += rows * chunk->sums_step;
    chunk->left += rows * chunk->left_step;
}

static __attribute__((noinline, unused)) void nnc_multiply_chunk(nnc_chunk chunk, int64_t rows)
{
    for (; rows >= NNC_BLOCK_ROWS; rows -= NNC_BLOCK_ROWS)
        nnc_multiply_block(&chunk, NNC_BLOCK_ROWS);
    for (; rows >= 4; rows -= 4)
        nnc_multiply_block(&chunk, 4);
    if (rows & 2)
        nnc_multiply_block(&chunk, 2);
    if (rows & 1)
        nnc_multiply_block(&chunk, 1);
}

// For two vectors of columns. `left_step` counts steps, and a word makes `word_steps` of them.
NNC_INLINE void nnc_multiply_expanded(void *sums, int64_t sums_step, const void *left,
                                      int64_t left_step, int64_t rows, const nnc_packed *right,
                                      int word_steps)
{
    nnc_vi32 steps[NNC_CHUNK_STEPS][2];
    const int words = NNC_CHUNK_STEPS / word_steps;
    for (int64_t first = 0; first < right->count; first += words) {
        int count = (int)nnc_minimum(right->count - first, words);
        for (int word = 0; word < count; word++) // the next chunk, which may be the next panel's
            nnc_prefetch_words(right->words + (first + words + word) * right->panel);
        nnc_expand(steps, right, first, count);
        nnc_multiply_chunk((nnc_chunk){sums, (const int32_t *)left + first * word_steps, sums_step,
                                       left_step, steps, count * word_steps, first > 0},
                           rows);
    }
}
