// Takes all the rows through a chunk of the right operand, which stays in the first-level cache,
// with a block of sums in registers. A step is 32 bits of each row and column.

// At most 16 KB, unless the sums are in tiles, which are slow to load and to store.
#if NNC_VECTOR_BYTES < 64 || defined(NNC_TILE_INSTRUCTION)
enum { NNC_CHUNK_STEPS = 256 };
#else
enum { NNC_CHUNK_STEPS = 128 };
#endif

// Two vectors of columns. Distances count 32 bits.
typedef struct {
    int32_t *sums;
    const int32_t *left, *right;
    int64_t rows, sums_step, left_step, right_step;
    int64_t steps;
    bool adds;          // to the sums of earlier chunks
    const char *wanted; // by the next chunk
    int64_t wanted_bytes;
} nnc_chunk;

typedef nnc_vi32 nnc_expanded[NNC_CHUNK_STEPS][2];
typedef nnc_vi32 nnc_multiply_add(nnc_vi32 left, nnc_vi32 right, nnc_vi32 sums);

NNC_INLINE nnc_vi32 nnc_load_step(const nnc_chunk *chunk, int64_t step, int vector)
{
    return NNC_UNALIGNED(nnc_vi32, chunk->right + step * chunk->right_step + vector * NNC_LANES);
}

NNC_INLINE nnc_chunk nnc_with_expanded(nnc_chunk chunk, nnc_expanded steps)
{
    chunk.right = (const int32_t *)steps;
    chunk.right_step = 2 * NNC_LANES;
    return chunk;
}

// How far each of a block's `turns` has to prefetch, for the whole blocks to cover what is wanted.
// A processor stalls on a burst of prefetches, or drops them.
NNC_INLINE int64_t nnc_pace(const nnc_chunk *chunk, int block_rows, int64_t turns)
{
    const uint32_t all_turns = (uint32_t)nnc_maximum(chunk->rows / block_rows * turns, 1);
    return nnc_minimum((uint32_t)chunk->wanted_bytes / all_turns + 1, 64);
}

NNC_INLINE void nnc_prefetch_turn(nnc_chunk *chunk, int64_t pace)
{
    __builtin_prefetch(chunk->wanted, 0, 2);
    chunk->wanted += pace;
}

// For kernels whose turns are too few for that: a block's share, at its start.
NNC_INLINE void nnc_prefetch_share(nnc_chunk *chunk, int64_t rows)
{
    int64_t bytes = (uint32_t)(chunk->wanted_bytes * rows) / (uint32_t)chunk->rows;
    for (; bytes > 0 && chunk->wanted_bytes > 0; bytes -= 64, chunk->wanted_bytes -= 64) {
        __builtin_prefetch(chunk->wanted, 0, 2);
        chunk->wanted += 64;
    }
}

NNC_INLINE void nnc_put_sums(const nnc_chunk *chunk, int row, int vector, nnc_vi32 sums,
                             bool are_floats)
{
    nnc_vi32 *to = (nnc_vi32 *)(chunk->sums + row * chunk->sums_step) + vector;
    if (chunk->adds)
        sums = are_floats ? (nnc_vi32)((nnc_vector)*to + (nnc_vector)sums) : *to + sums;
    *to = sums;
}

NNC_INLINE void nnc_drop_rows(nnc_chunk *chunk, int64_t rows)
{
    chunk->sums += rows * chunk->sums_step;
    chunk->left += rows * chunk->left_step;
    chunk->rows -= rows;
}

NNC_INLINE void nnc_multiply_block(nnc_chunk *chunk, int rows, int64_t pace,
                                   nnc_multiply_add *multiply_add, bool are_floats)
{
    nnc_vi32 sums[NNC_BLOCK_ROWS][2];
    NNC_UNROLLED for (int row = 0; row < rows; row++) sums[row][0] = sums[row][1] = (nnc_vi32){0};
    for (int64_t step = 0; step < chunk->steps; step++) {
        nnc_prefetch_turn(chunk, pace);
        nnc_vi32 first = nnc_load_step(chunk, step, 0), second = nnc_load_step(chunk, step, 1);
        NNC_UNROLLED for (int row = 0; row < rows; row++)
        {
            nnc_vi32 left = NNC_SPLAT(nnc_vi32, chunk->left[row * chunk->left_step + step]);
            sums[row][0] = multiply_add(left, first, sums[row][0]);
            sums[row][1] = multiply_add(left, second, sums[row][1]);
        }
    }
    NNC_UNROLLED for (int row = 0; row < rows; row++)
        NNC_UNROLLED for (int vector = 0; vector < 2; vector++)
            nnc_put_sums(chunk, row, vector, sums[row][vector], are_floats);
    nnc_drop_rows(chunk, rows);
}

NNC_INLINE void nnc_multiply_blocks(nnc_chunk chunk, nnc_multiply_add *multiply_add,
                                    bool are_floats)
{
    const int64_t pace = nnc_pace(&chunk, NNC_BLOCK_ROWS, chunk.steps);
    while (chunk.rows >= NNC_BLOCK_ROWS)
        nnc_multiply_block(&chunk, NNC_BLOCK_ROWS, pace, multiply_add, are_floats);
    while (chunk.rows >= 4)
        nnc_multiply_block(&chunk, 4, pace, multiply_add, are_floats);
    if (chunk.rows >= 2)
        nnc_multiply_block(&chunk, 2, pace, multiply_add, are_floats);
    if (chunk.rows)
        nnc_multiply_block(&chunk, 1, pace, multiply_add, are_floats);
}
