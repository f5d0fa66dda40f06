// Gathers a left operand of 16 or 32 bits, as bf16 or as f32. Each of these may write up to a
// vector beyond what it is asked for.

#if NNC_GATHERED_BYTES == 2
typedef uint16_t nnc_gathered;
#else
typedef float nnc_gathered;
#endif

// Rows and lines are padded to a multiple of this many terms, which fill a row of an AMX tile.
enum { NNC_DEPTH_UNIT = 32, NNC_ABSENT = -1 };

NNC_INLINE int64_t nnc_padded_depth(int64_t depth)
{
    return (depth + NNC_DEPTH_UNIT - 1) / NNC_DEPTH_UNIT * NNC_DEPTH_UNIT;
}

NNC_INLINE nnc_vector nnc_load_stored(nnc_storage storage, const void *data, int64_t offset,
                                      int count)
{
    if (storage != NNC_FULL)
        return nnc_widen_lanes(storage, (const uint16_t *)data + offset, 0, count);
    const float *from = (const float *)data + offset;
    return count == NNC_LANES ? nnc_load(from) : nnc_load_lanes(from, 0, count);
}

NNC_INLINE nnc_vhalves nnc_to_bf16(nnc_vector value)
{
#if NNC_VECTOR_BYTES == 64 && NNC_GATHERED_BYTES == 2 && !NNC_STAND_IN
    nnc_vhalves halves;
    __asm__("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(value));
    return halves;
#else
    return nnc_narrow(NNC_BF16, value);
#endif
}

NNC_INLINE void nnc_store_gathered(nnc_gathered *to, nnc_vector value)
{
#if NNC_GATHERED_BYTES == 2
    NNC_UNALIGNED(nnc_vhalves, to) = nnc_to_bf16(value);
#else
    nnc_store(to, value);
#endif
}

NNC_INLINE void nnc_gather_zeros(nnc_gathered *to, int64_t count)
{
    for (int64_t done = 0; done < count; done += NNC_LANES)
        NNC_UNALIGNED(NNC_VECTOR_OF(nnc_gathered), to + done) = (NNC_VECTOR_OF(nnc_gathered)){0};
}

NNC_INLINE void nnc_gather_left(nnc_gathered *to, nnc_storage storage, const void *from,
                                int64_t step, int64_t count)
{
    int64_t done = 0;
    if (step == 1 && storage == NNC_BF16 && NNC_GATHERED_BYTES == 2) {
        __builtin_memcpy(to, from, count * sizeof *to);
        return;
    }
    for (; step == 1 && done + NNC_LANES <= count; done += NNC_LANES)
        nnc_store_gathered(to + done, nnc_load_stored(storage, from, done, NNC_LANES));
    for (; done < count; done += NNC_LANES) {
        nnc_vector value = {0};
        if (step == 1)
            value = nnc_load_stored(storage, from, done, (int)(count - done));
        for (int lane = 0; step != 1 && lane < nnc_clamp_lane(count - done); lane++)
            value[lane] = nnc_load_stored(storage, from, (done + lane) * step, 1)[0];
        nnc_store_gathered(to + done, value);
    }
}

// A vector's worth of terms, for rows that lie side by side from each of the `places` on.
NNC_OUT_OF_LINE void nnc_gather_turned(nnc_gathered *to, int64_t row_step, nnc_storage storage,
                                       const void *data, const int32_t *places, int rows)
{
    nnc_vector square[NNC_LANES];
    for (int term = 0; term < NNC_LANES; term++)
        square[term] = places[term] == NNC_ABSENT
                           ? nnc_splat(0)
                           : nnc_load_stored(storage, data, places[term], rows);
    NNC_TURN_LEVEL(square, 8 % NNC_LANES)
    NNC_TURN_LEVEL(square, 4 % NNC_LANES)
    NNC_TURN_LEVEL(square, 2)
    NNC_TURN_LEVEL(square, 1)
    for (int row = 0; row < rows; row++)
        nnc_store_gathered(to + row * row_step, square[row]);
}
