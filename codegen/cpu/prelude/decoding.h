// Attention for a single query, as in generating a token. Follows attention.h.
//
// Lanes for queries would all be idle but one, so vectors run along the depth. The heads of a group
// take each few keys in turn, which reads the cache once. There is no mask, bias or factor.

typedef struct {
    const nnc_real *query;
    nnc_real *sums;
    nnc_vector totals; // one for each lane of keys
    nnc_real largest;
} nnc_single;

// The rows of one head lie too far apart for the processor to fetch them by itself.
NNC_INLINE void nnc_prefetch_rows(const nnc_rows *rows, int64_t first, int depth)
{
    int64_t bytes = rows->storage == NNC_FULL ? NNC_REAL_BYTES : 2;
    const char *row = (const char *)rows->data + first * rows->row_step * bytes;
    for (int lane = 0; lane < NNC_LANES; lane++, row += rows->row_step * bytes)
        for (int at = 0; at < depth * bytes; at += 64)
            __builtin_prefetch(row + at, 0, 2);
}

NNC_INLINE void nnc_prefetch_past(const nnc_attention *attention, int64_t key)
{
    int64_t slot = attention->next_slot + key;
    slot += slot < 0 ? attention->slots : 0;
    if (key >= 0 || slot < 0 || slot + NNC_LANES > attention->slots)
        return;
    nnc_prefetch_rows(&attention->past_keys, slot, attention->depth);
    nnc_prefetch_rows(&attention->past_values, slot, attention->value_depth);
}

// Lanes past `count` repeat the first key.
NNC_INLINE nnc_vector nnc_score_lanes(const nnc_real *query, nnc_matrix_rows keys, int count,
                                      int depth)
{
    nnc_vector products[NNC_LANES] = {0};
    int d = 0;
    for (; count == NNC_LANES && d + NNC_LANES <= depth; d += NNC_LANES) {
        nnc_vector part = nnc_load(query + d);
#pragma GCC unroll 16
        for (int lane = 0; lane < NNC_LANES; lane++)
            products[lane] =
                nnc_fma(part, nnc_load(keys.data + lane * keys.step + d), products[lane]);
    }
    for (; d < depth; d += NNC_LANES) {
        int width = nnc_clamp_lane(depth - d);
        nnc_vector part = nnc_load_lanes(query + d, 0, width);
#pragma GCC unroll 16
        for (int lane = 0; lane < NNC_LANES; lane++) {
            const nnc_real *key = keys.data + (lane < count ? lane : 0) * keys.step;
            products[lane] = nnc_fma(part, nnc_load_lanes(key + d, 0, width), products[lane]);
        }
    }
    return nnc_fold_each_sum(products);
}

NNC_INLINE void nnc_add_lanes(nnc_single *single, nnc_vector scores, nnc_matrix_rows values,
                              int count, int depth)
{
    enum { AT_ONCE = 4 }; // vectors of sums, which do not wait for one another
    nnc_real largest = nnc_fold_maximum(nnc_larger(scores, nnc_splat(single->largest)), NNC_LANES);
    nnc_vector rescale =
        largest == single->largest ? nnc_splat(1) : nnc_exp(nnc_splat(single->largest - largest));
    nnc_vector weights = nnc_exp(scores - largest);
    single->largest = largest;
    single->totals = nnc_fma(single->totals, rescale, weights);
    nnc_real weight[NNC_LANES], *const sums = single->sums;
    nnc_store(weight, weights);
    int d = 0;
    for (; d + AT_ONCE * NNC_LANES <= depth; d += AT_ONCE * NNC_LANES) {
        nnc_vector added[AT_ONCE] = {0};
        const nnc_real *value = values.data + d;
        for (int lane = 0; lane < count; lane++, value += values.step)
#pragma GCC unroll 4
            for (int v = 0; v < AT_ONCE; v++)
                added[v] =
                    nnc_fma(nnc_splat(weight[lane]), nnc_load(value + v * NNC_LANES), added[v]);
#pragma GCC unroll 4
        for (int v = 0; v < AT_ONCE; v++)
            nnc_store(sums + d + v * NNC_LANES,
                      nnc_fma(nnc_load(sums + d + v * NNC_LANES), rescale, added[v]));
    }
    for (; d < depth; d += NNC_LANES) {
        int width = nnc_clamp_lane(depth - d);
        nnc_vector added = {0};
        for (int lane = 0; lane < count; lane++)
            added = nnc_fma(nnc_splat(weight[lane]),
                            nnc_load_lanes(values.data + lane * values.step + d, 0, width), added);
        nnc_store(sums + d, nnc_fma(nnc_load(sums + d), rescale, added));
    }
}

// For up to NNC_ROW_GROUPS heads of the group.
NNC_SHARED void nnc_attend_single(const nnc_attention *attention, int64_t first_group, int groups,
                                  char *scratch)
{
    int depth = attention->depth, value_depth = attention->value_depth;
    int room = (int)(nnc_maximum(depth, value_depth) / NNC_LANES + 1) * NNC_LANES;
    nnc_real *memory = (nnc_real *)scratch + 2 * NNC_LANES * room;
    nnc_real *const spare[2] = {(nnc_real *)scratch, (nnc_real *)scratch + NNC_LANES * room};
    nnc_single singles[NNC_ROW_GROUPS];
    int64_t first[NNC_ROW_GROUPS] = {0}, end[NNC_ROW_GROUPS] = {0};
    for (int g = 0; g < groups; g++, memory += 2 * room) {
        nnc_find_bounds(attention, first_group + g, 0, 1, first + g, end + g);
        nnc_matrix_rows query =
            nnc_read_rows(&attention->queries, first_group + g, 0, 1, depth, memory);
        singles[g] = (nnc_single){query.data, memory + room, .largest = NNC_LOWEST};
        __builtin_memset(singles[g].sums, 0, room * sizeof(nnc_real));
    }
    nnc_reach reach = nnc_reach_of(first, end, groups);
    for (int64_t key = reach.first, count; key < reach.end; key += count) {
        nnc_prefetch_past(attention, key + 2 * NNC_LANES);
        nnc_matrix_rows keys, values;
        count = nnc_read_keys(attention, key, nnc_minimum(reach.end - key, NNC_LANES), &keys,
                              &values, spare);
        for (int g = 0; g < groups; g++) {
            nnc_vbool seen = nnc_first_lanes(nnc_clamp_lane(nnc_minimum(end[g] - key, count))) &
                             ~nnc_first_lanes(nnc_clamp_lane(first[g] - key));
            nnc_vector scores =
                nnc_score_lanes(singles[g].query, keys, (int)count, depth) * attention->scale;
            nnc_add_lanes(&singles[g], nnc_select(seen, scores, nnc_splat(-INFINITY)), values,
                          (int)count, value_depth);
        }
    }
    for (int g = 0; g < groups; g++) {
        nnc_real total = nnc_fold_sum(singles[g].totals, NNC_LANES),
                 inverse = total == 0 ? 0 : 1 / total;
        if (attention->statistics.data)
            nnc_write_lanes(&attention->statistics,
                            (first_group + g) * attention->statistics.group_step,
                            (nnc_vector){singles[g].largest, inverse}, 2);
        for (int d = 0; attention->mix.data && d < value_depth; d += NNC_LANES)
            nnc_write_lanes(&attention->mix, (first_group + g) * attention->mix.group_step + d,
                            nnc_load(singles[g].sums + d) * inverse,
                            nnc_clamp_lane(value_depth - d));
    }
}
