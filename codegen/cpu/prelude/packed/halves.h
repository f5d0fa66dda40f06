// Products of 16-bit floats, with sums in f32 (schedule/halves.c).
//
// The right operand lies as it does for f32, so that one library can have versions with these
// kernels and without, and training needs no other copy. A chunk of it is expanded into pairs of
// bf16, or into f32, for the kernel's nnc_multiply_chunk.

// Each term of the sum has a line of columns.
typedef struct {
    const void *data;
    nnc_storage storage;
    const int32_t *lines;  // their offsets or NNC_ABSENT, up to the padded depth
    const int32_t *shifts; // within a line, for each vector of columns
    int64_t depth, columns;
    int64_t readable; // columns, with a panel's spare ones
    int64_t panel;    // its columns, or 0
    bool adds;        // to the sums of earlier terms
} nnc_lines;

// Two vectors of columns.
typedef struct {
    const void *starts[2];
    int counts[2];
} nnc_strip;

enum {
    NNC_STEP_TERMS = 4 / NNC_GATHERED_BYTES,
    NNC_CHUNK_TERMS = NNC_CHUNK_STEPS * NNC_STEP_TERMS,
    // Fewer rows than this do not repay expanding a chunk.
    NNC_FEW_ROWS = NNC_GATHERED_BYTES == 2 ? 8 : 16,
    NNC_SUM_SETS = 4, // of two vectors, which keep two multipliers with a latency of 4 busy
};

// A bf16 kernel rounds both operands, however many rows it has.
NNC_INLINE nnc_vector nnc_load_line(const nnc_strip *strip, nnc_storage storage, bool is_whole,
                                    int64_t line, int vector)
{
    if (line == NNC_ABSENT)
        return nnc_splat(0);
    nnc_vector value = nnc_load_stored(storage, strip->starts[vector], line,
                                       is_whole ? NNC_LANES : strip->counts[vector]);
    return storage == NNC_FULL && NNC_GATHERED_BYTES == 2 ? nnc_widen(NNC_BF16, nnc_to_bf16(value))
                                                          : value;
}

NNC_INLINE void nnc_expand(nnc_expanded steps, int64_t count, const nnc_strip *strip,
                           const int32_t *lines, nnc_storage storage, bool is_whole)
{
    for (int64_t step = 0; step < count; step++, lines += NNC_STEP_TERMS) {
        const int64_t low = lines[0], high = lines[NNC_STEP_TERMS - 1];
        NNC_UNROLLED for (int vector = 0; vector < 2; vector++)
        {
            nnc_vu32 bits = (nnc_vu32)nnc_load_line(strip, storage, is_whole, high, vector);
            if (NNC_STEP_TERMS == 2)
                bits |= (nnc_vu32)nnc_load_line(strip, storage, is_whole, low, vector) >> 16;
            steps[step][vector] = (nnc_vi32)bits;
        }
    }
}

// Takes 1, 2 or 4 rows off the chunk, in f32. With fewer rows, sets of sums take the terms in turn.
NNC_INLINE void nnc_multiply_lines(nnc_chunk *chunk, int rows, const nnc_strip *strip,
                                   const int32_t *lines, nnc_storage storage)
{
    nnc_vector sums[NNC_SUM_SETS][2] = {0};
    for (int64_t term = 0; term < chunk->steps * NNC_STEP_TERMS; term += NNC_SUM_SETS / rows)
        NNC_UNROLLED for (int turn = 0; turn < NNC_SUM_SETS / rows; turn++)
        {
            const int64_t line = lines[term + turn];
            nnc_vector first = nnc_load_line(strip, storage, true, line, 0),
                       second = nnc_load_line(strip, storage, true, line, 1);
            NNC_UNROLLED for (int row = 0; row < rows; row++)
            {
                nnc_gathered factor =
                    ((const nnc_gathered *)(chunk->left + row * chunk->left_step))[term + turn];
                nnc_vector left = NNC_GATHERED_BYTES == 2
                                      ? (nnc_vector)NNC_SPLAT(nnc_vu32, (uint32_t)factor << 16)
                                      : nnc_splat(factor);
                nnc_vector *set = sums[turn * rows + row];
                set[0] = nnc_fma(left, first, set[0]);
                set[1] = nnc_fma(left, second, set[1]);
            }
        }
    NNC_UNROLLED for (int set = NNC_SUM_SETS - 1; set >= 0; set--)
        NNC_UNROLLED for (int vector = 0; vector < 2; vector++)
    {
        if (set >= rows)
            sums[set - rows][vector] += sums[set][vector];
        else
            nnc_put_sums(chunk, set, vector, (nnc_vi32)sums[set][vector], true);
    }
    nnc_drop_rows(chunk, rows);
}

NNC_INLINE void nnc_multiply_strip(nnc_chunk chunk, nnc_strip strip, const int32_t *lines,
                                   nnc_storage storage, bool is_whole)
{
    if (chunk.rows >= NNC_FEW_ROWS || !is_whole) {
        nnc_expanded steps;
        nnc_expand(steps, chunk.steps, &strip, lines, storage, is_whole);
        chunk = nnc_with_expanded(chunk, steps);
        nnc_multiply_chunk(&chunk);
        return;
    }
    while (chunk.rows >= 4)
        nnc_multiply_lines(&chunk, 4, &strip, lines, storage);
    if (chunk.rows >= 2)
        nnc_multiply_lines(&chunk, 2, &strip, lines, storage);
    if (chunk.rows)
        nnc_multiply_lines(&chunk, 1, &strip, lines, storage);
}

// Where there is no second vector, the first takes its place.
NNC_INLINE nnc_strip nnc_strip_at(const nnc_lines *right, int64_t column, int64_t bytes)
{
    nnc_strip strip;
    for (int vector = 0; vector < 2; vector++) {
        strip.starts[vector] =
            (const char *)right->data + right->shifts[column / NNC_LANES] * bytes;
        strip.counts[vector] = nnc_clamp_lane(right->readable - column);
        column += column + NNC_LANES < right->columns ? NNC_LANES : 0;
    }
    return strip;
}

NNC_OUT_OF_LINE void nnc_multiply_halves(nnc_item item, nnc_lines right)
{
    const int64_t depth = nnc_padded_depth(right.depth);
    const int64_t bytes = right.storage == NNC_FULL ? sizeof(float) : sizeof(uint16_t);
    if (!depth)
        __builtin_memset(item.sums, 0, item.rows * item.sums_step * sizeof(float));
    for (int64_t column = 0; column < right.columns; column += 2 * NNC_LANES) {
        const nnc_strip strip = nnc_strip_at(&right, column, bytes);
        for (int64_t first = 0; first < depth; first += NNC_CHUNK_TERMS) {
            const int64_t terms = nnc_minimum(depth - first, NNC_CHUNK_TERMS);
            const int32_t *lines = right.lines + first;
            const nnc_chunk chunk = {.sums = (int32_t *)item.sums + column,
                                     .left = (const int32_t *)item.left + first / NNC_STEP_TERMS,
                                     .rows = item.rows,
                                     .sums_step = item.sums_step,
                                     .left_step = item.left_step / NNC_STEP_TERMS,
                                     .steps = terms / NNC_STEP_TERMS,
                                     .adds = right.adds || first > 0,
                                     .wanted = (const char *)strip.starts[0] +
                                               (*lines + terms * right.panel) * bytes,
                                     .wanted_bytes = NNC_CHUNK_TERMS * right.panel * bytes};
            if (strip.counts[1] < NNC_LANES)
                nnc_multiply_strip(chunk, strip, lines, right.storage, false);
            else if (right.storage == NNC_FULL)
                nnc_multiply_strip(chunk, strip, lines, NNC_FULL, true);
            else if (right.storage == NNC_F16 && NNC_GATHERED_BYTES == 4)
                nnc_multiply_strip(chunk, strip, lines, NNC_F16, true);
            else
                nnc_multiply_strip(chunk, strip, lines, NNC_BF16, true);
        }
    }
}
