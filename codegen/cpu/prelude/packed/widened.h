// Floats by weights of 4 or 8 bits, which are widened on the way.

typedef float nnc_gathered;

NNC_INLINE void nnc_gather_left(nnc_gathered *to, const float *from, int64_t step, int64_t count,
                                int bits)
{
    (void)bits;
    int64_t done = 0;
    for (; step == 1 && done + NNC_LANES <= count; done += NNC_LANES)
        nnc_store(to + done, nnc_load(from + done));
    for (; done < count; done++)
        to[done] = from[done * step];
}

// ---- Several rows ----

NNC_INLINE void nnc_expand(nnc_expanded steps, const nnc_packed *right, int64_t first, int count)
{
    const int bits = right->bits, fields = 32 / bits;
    for (int word = 0; word < count; word++)
        NNC_UNROLLED for (int vector = 0; vector < 2; vector++)
        {
            int64_t block = (uint32_t)(first + word) / (uint32_t)right->block;
            nnc_vi32 words = nnc_load_words(right, first + word, vector);
            nnc_vi32 zeros = nnc_load_zeros(right, block, vector);
            nnc_vector scales = nnc_load_scales(right, block, vector);
            NNC_UNROLLED for (int field = 0; field < fields; field++)
            {
                nnc_vi32 centred = (words >> field * bits & ((1 << bits) - 1)) - zeros;
                steps[word * fields + field][vector] =
                    (nnc_vi32)(NNC_CONVERT(nnc_vector, centred) * scales);
            }
        }
}

// ---- One row, which must keep up with the memory ----
//
// A field is only masked where it lies in its half of the word, and converted. Fields in one place
// share a sum, which is divided by the place's value at the end of a run of words. The zero point
// is taken off there too, and runs are short so that this cancels few digits.

enum { NNC_PLACES = 4, NNC_RUN_WORDS = 16, NNC_WORDS_AHEAD = 32 };

NNC_INLINE nnc_real nnc_sum_run(const float *left, int count)
{
    nnc_vector sum = nnc_load_lanes(left, 0, nnc_clamp_lane(count));
    NNC_UNROLLED for (int done = NNC_LANES; done < count; done += NNC_LANES) sum +=
        done + NNC_LANES <= count ? nnc_load(left + done)
                                  : nnc_load_lanes(left + done, 0, count - done);
    return nnc_fold_sum(sum, NNC_LANES);
}

NNC_INLINE void nnc_add_run(nnc_vector *totals, const float *left, const nnc_packed *right,
                            int64_t block, int64_t first, int count)
{
    const int bits = right->bits, fields = 32 / bits, half = fields / 2;
    nnc_vector sums[NNC_PLACES][2] = {0};
    left += first * fields;
    for (int word = 0; word < count; word++) {
        nnc_prefetch_words(right->words + (first + word + NNC_WORDS_AHEAD) * right->panel);
        nnc_vu32 words[] = {(nnc_vu32)nnc_load_words(right, first + word, 0),
                            (nnc_vu32)nnc_load_words(right, first + word, 1)};
        NNC_UNROLLED for (int field = 0; field < fields; field++)
        {
            nnc_vector factor = nnc_splat(left[word * fields + field]);
            NNC_UNROLLED for (int vector = 0; vector < 2; vector++)
            {
                words[vector] >>= field == half ? 16 : 0;
                nnc_vu32 masked = words[vector] & ((1U << bits) - 1) << field % half * bits;
                nnc_vector *sum = &sums[field % NNC_PLACES][vector];
                *sum = nnc_in_register(
                    nnc_fma(factor, NNC_CONVERT(nnc_vector, (nnc_vi32)masked), *sum));
            }
        }
    }
    nnc_vector less = nnc_splat(-nnc_sum_run(left, count * fields));
    NNC_UNROLLED for (int vector = 0; vector < 2; vector++)
    {
        nnc_vector sum = sums[0][vector];
        NNC_UNROLLED for (int place = 1; place < NNC_PLACES; place++) sum =
            nnc_fma(sums[place][vector], nnc_splat(1.0F / (1 << place % half * bits)), sum);
        sum = nnc_fma(less, NNC_CONVERT(nnc_vector, nnc_load_zeros(right, block, vector)), sum);
        totals[vector] = nnc_fma(sum, nnc_load_scales(right, block, vector), totals[vector]);
    }
}

NNC_INLINE void nnc_multiply_row(float *sums, const float *left, const nnc_packed *right)
{
    const int rest = (int)(right->block % NNC_RUN_WORDS);
    nnc_vector totals[2] = {0};
    for (int64_t block = 0; block < right->count / right->block; block++) {
        int64_t first = block * right->block;
        for (int64_t run = 0; run < right->block / NNC_RUN_WORDS; run++, first += NNC_RUN_WORDS)
            nnc_add_run(totals, left, right, block, first, NNC_RUN_WORDS);
        if (rest)
            nnc_add_run(totals, left, right, block, first, rest);
    }
    nnc_store(sums, totals[0]);
    nnc_store(sums + NNC_LANES, totals[1]);
}

NNC_INLINE void nnc_multiply_widened(nnc_item item, nnc_packed right)
{
    const int fields = 32 / right.bits;
    nnc_expanded steps;
    for (int64_t column = 0; column < right.columns; column += 2 * NNC_LANES) {
        nnc_packed part = nnc_from_column(right, column);
        if (item.rows == 1) {
            nnc_multiply_row((float *)item.sums + column, item.left, &part);
            continue;
        }
        for (int64_t first = 0; first < part.count; first += NNC_CHUNK_STEPS / fields) {
            nnc_chunk chunk = nnc_with_expanded(
                nnc_chunk_of_words(&item, item.left_step, column, &part, first, fields), steps);
            nnc_expand(steps, &part, first, (int)chunk.steps / fields);
            nnc_multiply_chunk(&chunk);
        }
    }
}
