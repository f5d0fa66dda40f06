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

NNC_INLINE nnc_vector nnc_score_lanes(const nnc_real *query, nnc_matrix_rows keys, int count,
                                      int depth)
{
    nnc_vector products[NNC_LANES];
    for (int lane = 0; lane < NNC_LANES; lane++) {
        nnc_vector sum = {0};
        const nnc_real *key = keys.data + (lane < count ? lane : 0) * keys.step;
        int d = 0;
        for (; d + NNC_LANES <= depth; d += NNC_LANES)
            sum = nnc_fma(nnc_load(query + d), nnc_load(key + d), sum);
        if (d < depth)
            sum = nnc_fma(nnc_load_lanes(query + d, 0, depth - d),
                          nnc_load_lanes(key + d, 0, depth - d), sum);
        products[lane] = sum;
    }
    return nnc_fold_each_sum(products);
}

NNC_INLINE void nnc_add_lanes(nnc_single *single, nnc_vector scores, nnc_matrix_rows values,
                              int count, int depth)
{
    nnc_real largest = nnc_fold_maximum(nnc_larger(scores, nnc_splat(single->largest)), NNC_LANES);
    nnc_vector rescale = nnc_exp(nnc_splat(single->largest - largest));
    nnc_vector weights = nnc_exp(scores - largest);
    single->largest = largest;
    single->totals = nnc_fma(single->totals, rescale, weights);
    nnc_real weight[NNC_LANES];
    nnc_store(weight, weights);
    for (int d = 0; d < depth; d += NNC_LANES) {
        int width = nnc_clamp_lane(depth - d);
        nnc_vector sum = {0};
        for (int lane = 0; lane < count; lane++)
            sum = nnc_fma(nnc_splat(weight[lane]),
                          nnc_load_lanes(values.data + lane * values.step + d, 0, width), sum);
        nnc_store(single->sums + d, nnc_fma(nnc_load(single->sums + d), rescale, sum));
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
