// Multiplies a chunk of pairs of bf16 with Arm's BFMMLA. It takes two steps of two rows, and two
// steps of two columns, each side by side, and adds to a square of sums that lies row by row.
// The steps are even in number, and the scratch has spare rows up to a multiple of 8.

_Static_assert(NNC_LANES == 4, "BFMMLA has vectors of 16 bytes");

enum { NNC_SQUARE_ROWS = 8 };

// The first halves of two vectors, with a `start` of 0, or the second.
#define NNC_HALVES(lane, start) ((start) + (lane) % 2 + (lane) / 2 * NNC_LANES)

NNC_INLINE nnc_vi32 nnc_add_square(nnc_vi32 rows, nnc_vi32 columns, nnc_vi32 sums)
{
#if NNC_STAND_IN
    for (int step = 0; step < 2; step++)
        sums = nnc_dot_product(
            (nnc_vi32){rows[step], rows[step], rows[2 + step], rows[2 + step]},
            (nnc_vi32){columns[step], columns[2 + step], columns[step], columns[2 + step]}, sums);
#else
    __asm__(NNC_INSTRUCTION " %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(rows), "w"(columns));
#endif
    return sums;
}

NNC_INLINE void nnc_multiply_squares(const nnc_chunk *chunk, nnc_expanded columns)
{
    typedef int64_t two_rows __attribute__((vector_size(16)));
    nnc_vi32 sums[NNC_SQUARE_ROWS / 2][4] = {0};
    for (int64_t step = 0; step < chunk->steps; step += 2)
        NNC_UNROLLED for (int row = 0; row < NNC_SQUARE_ROWS; row += 2)
        {
            const int32_t *left = chunk->left + row * chunk->left_step + step;
            two_rows rows = {*(const int64_t *)left, *(const int64_t *)(left + chunk->left_step)};
            NNC_UNROLLED for (int square = 0; square < 4; square++) sums[row / 2][square] =
                nnc_add_square((nnc_vi32)rows, columns[step + square % 2][square / 2],
                               sums[row / 2][square]);
        }
    NNC_UNROLLED for (int row = 0; row < NNC_SQUARE_ROWS; row += 2)
        NNC_UNROLLED for (int vector = 0; vector < 2; vector++)
    {
        nnc_vi32 first = sums[row / 2][2 * vector], second = sums[row / 2][2 * vector + 1];
        nnc_put_sums(chunk, row, vector, NNC_PICK(first, second, NNC_HALVES, 0), true);
        nnc_put_sums(chunk, row + 1, vector, NNC_PICK(first, second, NNC_HALVES, 2), true);
    }
}

NNC_OUT_OF_LINE void nnc_multiply_chunk(const nnc_chunk *whole)
{
    nnc_expanded columns;
    for (int64_t step = 0; step < whole->steps; step += 2)
        NNC_UNROLLED for (int vector = 0; vector < 2; vector++)
        {
            nnc_vi32 first = nnc_load_step(whole, step, vector),
                     second = nnc_load_step(whole, step + 1, vector);
            columns[step][vector] = NNC_PICK(first, second, NNC_ALTERNATE, 0);
            columns[step + 1][vector] = NNC_PICK(first, second, NNC_ALTERNATE, 2);
        }
    for (nnc_chunk chunk = *whole; chunk.rows > 0; nnc_drop_rows(&chunk, NNC_SQUARE_ROWS)) {
        nnc_prefetch_share(&chunk, NNC_SQUARE_ROWS);
        nnc_multiply_squares(&chunk, columns);
    }
}
