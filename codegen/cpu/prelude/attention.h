// Attention and its gradients for one head of keys and values. Follows task.h and maths.h.
//
// A block of one side, the *own* side, is transposed so that each of its rows has a lane. The rows
// of the *other* side pass by in tiles, and are broadcast from where they lie. So nothing is
// packed, any head size suits, and the softmax never combines the lanes of a vector. The formulas
// are in ir/tensor/attention.h and ir/tensor/written_out.c.
//
// Define NNC_OWN_VECTORS, NNC_TILE_ROWS, NNC_ITEM_BYTES and NNC_ROW_GROUPS first.
#include <float.h>

#define NNC_OWN_ROWS (NNC_OWN_VECTORS * NNC_LANES)
#define NNC_LOWEST (NNC_REAL_BYTES == 4 ? -FLT_MAX : (nnc_real)-DBL_MAX)
#define NNC_SHARED static __attribute__((noinline, unused))

// One number for each own row.
typedef nnc_vector nnc_line[NNC_OWN_VECTORS];

typedef struct {
    const void *data; // NULL for a result that is not wanted
    int64_t group_step, row_step;
    nnc_storage storage;
} nnc_rows;

// These are generated. The second changes a tile, which has a line for each of the other side's
// rows.
typedef void nnc_bounds_source(const nnc_argument *given, int64_t head, int64_t group,
                               int64_t query, int64_t count, int64_t *first, int64_t *end);
typedef void nnc_tile_source(const nnc_argument *given, int64_t head, int64_t group, int64_t own,
                             int64_t own_end, int64_t other, int64_t other_end, nnc_real *tile);

typedef struct {
    const nnc_argument *given;
    int64_t head, groups, query_count, key_count;
    int depth, value_depth;
    nnc_real scale;
    nnc_rows queries, keys, values;
    nnc_bounds_source *bounds;
    int64_t earliest, latest;                // no query sees a key further from its own place
    nnc_tile_source *scored, *bias, *factor; // NULL if they change nothing

    nnc_rows past_keys, past_values;
    int64_t slots, next_slot;
    nnc_rows cotangent, statistics, expected;
    nnc_rows mix, query_gradient, key_gradient, value_gradient;
} nnc_attention;

// ---- Moving rows ----

// Rows in the model's precision.
typedef struct {
    const nnc_real *data;
    int64_t step;
} nnc_matrix_rows;

NNC_INLINE void nnc_widen_rows(nnc_storage storage, nnc_real *to, const uint16_t *from,
                               int64_t step, int count, int depth)
{
    enum { ROWS_AHEAD = 8 };
    for (; count > 0; count--, from += step, to += depth) {
        int d = 0;
        for (; d + NNC_LANES <= depth; d += NNC_LANES) {
            __builtin_prefetch(from + ROWS_AHEAD * step + d);
            nnc_store(to + d, nnc_widen_lanes(storage, from + d, 0, NNC_LANES));
        }
        if (d < depth)
            nnc_store(to + d, nnc_widen_lanes(storage, from + d, 0, depth - d));
    }
}

// Rows in 16 bits are widened into `spare`.
NNC_SHARED nnc_matrix_rows nnc_read_rows(const nnc_rows *rows, int64_t group, int64_t first,
                                         int count, int depth, nnc_real *spare)
{
    int64_t start = group * rows->group_step + first * rows->row_step;
    if (rows->storage == NNC_FULL)
        return (nnc_matrix_rows){(const nnc_real *)rows->data + start, rows->row_step};
    const uint16_t *from = (const uint16_t *)rows->data + start;
    if (rows->storage == NNC_BF16)
        nnc_widen_rows(NNC_BF16, spare, from, rows->row_step, count, depth);
    else
        nnc_widen_rows(NNC_F16, spare, from, rows->row_step, count, depth);
    return (nnc_matrix_rows){spare, depth};
}

// The lanes past the rows get zeros.
NNC_SHARED void nnc_read_own(nnc_line *lines, const nnc_rows *rows, int64_t group, int64_t first,
                             int count, int depth, nnc_real *spare)
{
    for (int v = 0; v * NNC_LANES < count; v++) {
        int lanes = nnc_clamp_lane(count - v * NNC_LANES);
        nnc_matrix_rows from =
            nnc_read_rows(rows, group, first + v * NNC_LANES, lanes, depth, spare);
        for (int d = 0; d < depth; d += NNC_LANES) {
            nnc_vector turned[NNC_LANES];
            int width = nnc_clamp_lane(depth - d);
            nnc_load_turned(turned, from.data + d, from.step, 0, lanes, width);
            for (int i = 0; i < width; i++)
                lines[d + i][v] = turned[i];
        }
    }
}

NNC_INLINE void nnc_write_lanes(const nnc_rows *rows, int64_t offset, nnc_vector value, int count)
{
    if (rows->storage == NNC_FULL)
        nnc_store_lanes((nnc_real *)rows->data + offset, value, count);
    else
        nnc_narrow_lanes(rows->storage, (uint16_t *)rows->data + offset, value, count);
}

// Each row is multiplied by its lane of `factors`.
NNC_SHARED void nnc_write_own(const nnc_rows *rows, nnc_line *lines, const nnc_line factors,
                              int64_t group, int64_t first, int count, int depth)
{
    for (int row = 0; rows->data && row < count; row += NNC_LANES)
        for (int d = 0; d < depth; d += NNC_LANES) {
            nnc_vector turned[NNC_LANES];
            int width = nnc_clamp_lane(depth - d), lanes = nnc_clamp_lane(count - row);
            nnc_load_turned(turned, (const nnc_real *)lines[d] + row, NNC_OWN_ROWS, 0, width,
                            lanes);
            int64_t offset = group * rows->group_step + (first + row) * rows->row_step + d;
            for (int i = 0; i < lanes; i++, offset += rows->row_step)
                nnc_write_lanes(rows, offset, turned[i] * factors[row / NNC_LANES][i], width);
        }
}

// ---- Products ----

// The vectors of the own side that a tile concerns.
typedef struct {
    int first, end;
} nnc_span;

// results[r] = keep × results[r] + scale × Σ over k of left[r, k] × lines[k]. Without `keep`, the
// results are not read.
typedef struct {
    const nnc_real *left;
    int64_t result_step, term_step; // in `left`
    int terms;
    nnc_line *lines;
    const nnc_vector *keep;
    nnc_real scale;
} nnc_product;

NNC_INLINE void nnc_multiply_block(nnc_vector *results, const nnc_real *left,
                                   const nnc_product *product, int first_vector, const int rows,
                                   const int vectors)
{
    nnc_vector sums[6][NNC_OWN_VECTORS] = {0};
    const nnc_vector *line = product->lines[0] + first_vector;
    const int64_t result_step = product->result_step, term_step = product->term_step;
#pragma GCC unroll 2
    for (int k = product->terms; k > 0; k--, left += term_step, line += NNC_OWN_VECTORS) {
        nnc_vector right[NNC_OWN_VECTORS];
#pragma GCC unroll 4
        for (int v = 0; v < vectors; v++)
            right[v] = nnc_in_register(line[v]);
#pragma GCC unroll 6
        for (int r = 0; r < rows; r++) {
            nnc_vector factor = nnc_splat(left[r * result_step]);
#pragma GCC unroll 4
            for (int v = 0; v < vectors; v++)
                sums[r][v] = nnc_fma(factor, right[v], sums[r][v]);
        }
    }
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++) {
        const nnc_vector factor =
            product->keep ? product->keep[first_vector + v] : nnc_splat(product->scale);
#pragma GCC unroll 6
        for (int r = 0; r < rows; r++) {
            nnc_vector *result = &results[r * NNC_OWN_VECTORS + v];
            *result = product->keep ? nnc_fma(*result, factor, sums[r][v]) : sums[r][v] * factor;
        }
    }
}

NNC_INLINE void nnc_multiply_vectors(nnc_line *results, int count, const nnc_product *given,
                                     int first_vector, const int vectors)
{
    const nnc_product product = *given; // which the stores cannot change
    const nnc_real *left = product.left;
    for (; count >= 6 && count != 8; count -= 6, results += 6, left += 6 * product.result_step)
        nnc_multiply_block(*results + first_vector, left, &product, first_vector, 6, vectors);
    for (; count >= 4; count -= 4, results += 4, left += 4 * product.result_step)
        nnc_multiply_block(*results + first_vector, left, &product, first_vector, 4, vectors);
    for (; count > 0; count--, results++, left += product.result_step)
        nnc_multiply_block(*results + first_vector, left, &product, first_vector, 1, vectors);
}

NNC_SHARED void nnc_multiply(nnc_line *results, int count, const nnc_product *product,
                             nnc_span span)
{
    if (span.end - span.first == NNC_OWN_VECTORS) {
        nnc_multiply_vectors(results, count, product, 0, NNC_OWN_VECTORS);
        return;
    }
    for (; NNC_OWN_VECTORS > 2 && span.end - span.first >= 2; span.first += 2)
        nnc_multiply_vectors(results, count, product, span.first, 2);
    if (span.first < span.end)
        nnc_multiply_vectors(results, count, product, span.first, 1);
}

// tile[r] = scale × (the other side's row r) · (each own row).
NNC_INLINE void nnc_dot_products(nnc_line *tile, nnc_matrix_rows other, int count, nnc_line *own,
                                 int depth, nnc_real scale, nnc_span span)
{
    nnc_multiply(tile, count, &(nnc_product){other.data, other.step, 1, depth, own, NULL, scale},
                 span);
}

// sums = keep × sums + Σ over r of tile[r] × (the other side's row r).
NNC_INLINE void nnc_add_weighted(nnc_line *sums, int depth, nnc_matrix_rows other, int count,
                                 nnc_line *tile, const nnc_line keep, nnc_span span)
{
    nnc_multiply(sums, depth, &(nnc_product){other.data, 1, other.step, count, tile, keep, 1},
                 span);
}

// ---- One block of the own side ----

typedef struct {
    const nnc_attention *attention;
    int64_t group, own, other; // the first rows
    int own_count, other_count;
    nnc_span span;
    // In the scratch memory.
    nnc_line *scores, *slopes; // a line for each row of a tile
    nnc_line *scored, *valued; // the own rows that meet the scores, and the values
    nnc_line *sums, *value_sums;
    nnc_real *spare[2];
} nnc_block;

NNC_INLINE nnc_block nnc_open_block(const nnc_attention *attention, int64_t own, int64_t own_end,
                                    char *scratch)
{
    nnc_block block = {attention, .own = own,
                       .own_count = nnc_minimum(own_end - own, NNC_OWN_ROWS)};
    int depth = attention->depth, value_depth = attention->value_depth;
    block.scores = (nnc_line *)scratch;
    block.scored = block.scores + NNC_TILE_ROWS;
    block.value_sums = block.scored + depth;
    block.slopes = block.value_sums + value_depth;
    block.valued = block.slopes + NNC_TILE_ROWS;
    block.sums = block.valued + value_depth;
    block.spare[0] = (nnc_real *)(block.sums + depth);
    block.spare[1] = block.spare[0] + NNC_TILE_ROWS * nnc_maximum(depth, value_depth) + NNC_LANES;
    return block;
}

NNC_INLINE void nnc_fill_lines(nnc_line *lines, int count, nnc_real value)
{
    for (int i = 0; i < count; i++)
        for (int v = 0; v < NNC_OWN_VECTORS; v++)
            lines[i][v] = nnc_splat(value);
}

#define NNC_EACH_SCORE(block, r, v)                \
    for (int r = 0; r < (block)->other_count; r++) \
        for (int v = (block)->span.first; v < (block)->span.end; v++)

NNC_INLINE void nnc_modify(const nnc_block *block, nnc_line *tile, nnc_tile_source *source)
{
    if (source)
        source(block->attention->given, block->attention->head, block->group, block->own,
               block->own + block->own_count, block->other, block->other + block->other_count,
               (nnc_real *)tile);
}

NNC_INLINE void nnc_score(const nnc_block *block, nnc_matrix_rows other)
{
    const nnc_attention *attention = block->attention;
    nnc_dot_products(block->scores, other, block->other_count, block->scored, attention->depth,
                     attention->scale, block->span);
    nnc_modify(block, block->scores, attention->scored);
    nnc_modify(block, block->scores, attention->bias);
}

typedef struct {
    int64_t first, end;               // some query sees the first and the last of these
    int64_t common_first, common_end; // every query sees all of these
} nnc_reach;

NNC_SHARED void nnc_find_bounds(const nnc_attention *attention, int64_t group, int64_t query,
                                int count, int64_t *first, int64_t *end)
{
    attention->bounds(attention->given, attention->head, group, query, count, first, end);
    for (int i = 0; i < count; i++) {
        first[i] = nnc_maximum(first[i], -attention->slots);
        end[i] = nnc_minimum(end[i], attention->key_count);
    }
}

NNC_SHARED nnc_reach nnc_reach_of(const int64_t *first, const int64_t *end, int count)
{
    nnc_reach reach = {INT32_MAX, INT32_MIN, INT32_MIN, INT32_MAX};
    for (int i = 0; i < count; i++) {
        reach.common_first = nnc_maximum(reach.common_first, first[i]);
        reach.common_end = nnc_minimum(reach.common_end, end[i]);
        reach.first = first[i] < end[i] ? nnc_minimum(reach.first, first[i]) : reach.first;
        reach.end = first[i] < end[i] ? nnc_maximum(reach.end, end[i]) : reach.end;
    }
    return reach;
}

// ---- Keys pass by a block of queries ----

typedef struct {
    nnc_reach all, of_vector[NNC_OWN_VECTORS];
    nnc_vbool first[NNC_OWN_VECTORS], end[NNC_OWN_VECTORS];
} nnc_view;

NNC_SHARED void nnc_find_view(nnc_view *view, const nnc_block *block)
{
    int64_t first[NNC_OWN_ROWS] = {0}, end[NNC_OWN_ROWS] = {0};
    nnc_find_bounds(block->attention, block->group, block->own, block->own_count, first, end);
    view->all = nnc_reach_of(first, end, block->own_count);
    for (int v = 0; v < NNC_OWN_VECTORS; v++) {
        int row = v * NNC_LANES;
        view->of_vector[v] =
            nnc_reach_of(first + row, end + row, nnc_clamp_lane(block->own_count - row));
        for (int lane = 0; lane < NNC_LANES; lane++) {
            view->first[v][lane] = (nnc_bits)first[row + lane];
            view->end[v][lane] = (nnc_bits)end[row + lane];
        }
    }
}

// Up to `most` keys from `key` on that lie together: it stops where a ring wraps or ends.
NNC_INLINE int nnc_read_keys(const nnc_attention *attention, int64_t key, int64_t most,
                             nnc_matrix_rows *keys, nnc_matrix_rows *values, nnc_real *const *spare)
{
    int past = key < 0;
    if (past) {
        most = nnc_minimum(most, -key);
        key =
            ((attention->next_slot + key) % attention->slots + attention->slots) % attention->slots;
        most = nnc_minimum(most, attention->slots - key);
    }
    *keys = nnc_read_rows(past ? &attention->past_keys : &attention->keys, 0, key, (int)most,
                          attention->depth, spare[0]);
    *values = nnc_read_rows(past ? &attention->past_values : &attention->values, 0, key, (int)most,
                            attention->value_depth, spare[1]);
    return (int)most;
}

// The keys and values last read. Blocks that take turns share them, and so widen them only once.
typedef struct {
    int64_t first, wanted; // 0 are wanted at the start
    int count;
    nnc_matrix_rows keys, values;
} nnc_key_tile;

// Scores the tile that starts at the key `other`, with -∞ for what a query does not see.
NNC_SHARED void nnc_score_keys(nnc_block *block, const nnc_view *view, nnc_key_tile *tile)
{
    int64_t first = block->other, wanted = nnc_minimum(view->all.end - first, NNC_TILE_ROWS);
    if (tile->first != first || tile->wanted != wanted)
        tile->count = nnc_read_keys(block->attention, tile->first = first, tile->wanted = wanted,
                                    &tile->keys, &tile->values, block->spare);
    block->other_count = tile->count;
    int64_t end = first + block->other_count;
    block->span = (nnc_span){NNC_OWN_VECTORS, 0};
    for (int v = 0; v < NNC_OWN_VECTORS; v++)
        if (view->of_vector[v].first < end && first < view->of_vector[v].end)
            block->span = (nnc_span){(int)nnc_minimum(block->span.first, v), v + 1};
    nnc_score(block, tile->keys);
    if (view->all.common_first <= first && end <= view->all.common_end)
        return;
    NNC_EACH_SCORE(block, r, v)
    {
        nnc_bits key = (nnc_bits)(first + r);
        block->scores[r][v] = nnc_select((view->first[v] <= key) & (key < view->end[v]),
                                         block->scores[r][v], nnc_splat(-INFINITY));
    }
}

// A block of queries, and its softmax over the keys so far.
typedef struct {
    nnc_block block;
    nnc_view view;
    nnc_line statistics[2];
} nnc_softmax;

// The softmax is online: each tile rescales what came before by exp(largest then - largest now).
NNC_SHARED void nnc_add_tile(nnc_softmax *softmax, nnc_key_tile *tile)
{
    nnc_block *block = &softmax->block;
    nnc_score_keys(block, &softmax->view, tile);
    nnc_line *scores = block->scores, rescale;
    nnc_vector *largest = softmax->statistics[0], *total = softmax->statistics[1];
    int count = block->other_count;
    for (int v = block->span.first; v < block->span.end; v++) {
        nnc_vector highest = largest[v], sum = {0};
#pragma GCC unroll 4
        for (int r = 0; r < count; r++)
            highest = nnc_larger(scores[r][v], highest);
        for (int r = 0; r < count; r++)
            sum += scores[r][v] = nnc_exp_of_negative(scores[r][v] - highest);
        rescale[v] = nnc_exp_of_negative(largest[v] - highest);
        total[v] = nnc_fma(total[v], rescale[v], sum);
        largest[v] = highest;
    }
    nnc_modify(block, scores, block->attention->factor);
    nnc_add_weighted(block->value_sums, block->attention->value_depth, tile->values, count, scores,
                     rescale, block->span);
    block->other += count;
}

NNC_INLINE void nnc_start_softmax(nnc_softmax *softmax)
{
    nnc_block *block = &softmax->block;
    const nnc_attention *attention = block->attention;
    nnc_find_view(&softmax->view, block);
    block->other = softmax->view.all.first;
    nnc_read_own(block->scored, &attention->queries, block->group, block->own, block->own_count,
                 attention->depth, block->spare[0]);
    nnc_fill_lines(&softmax->statistics[0], 1, NNC_LOWEST);
    nnc_fill_lines(&softmax->statistics[1], 1, 0);
    nnc_fill_lines(block->value_sums, attention->value_depth, 0);
}

NNC_INLINE void nnc_finish_softmax(nnc_softmax *softmax)
{
    const nnc_block *block = &softmax->block;
    nnc_vector *total = softmax->statistics[1];
    nnc_line ones;
    nnc_fill_lines(&ones, 1, 1);
    for (int v = 0; v < NNC_OWN_VECTORS; v++)
        total[v] = nnc_select(total[v] == 0, total[v], 1 / total[v]);
    nnc_write_own(&block->attention->mix, block->value_sums, total, block->group, block->own,
                  block->own_count, block->attention->value_depth);
    nnc_write_own(&block->attention->statistics, softmax->statistics, ones, block->group,
                  block->own, block->own_count, 2);
}

// Several blocks take turns, so that a tile of keys and values comes from far away only once. They
// share the scratch memory but for their queries and sums, which come first.
NNC_SHARED void nnc_attend_block(const nnc_attention *attention, int64_t group, int64_t query,
                                 char *scratch)
{
    nnc_softmax blocks[NNC_ITEM_BYTES / sizeof(nnc_line)];
    int count = 0, lines = attention->depth + attention->value_depth;
    for (; count < (int)(sizeof blocks / sizeof *blocks) && query < attention->query_count;
         count++, query += NNC_OWN_ROWS) {
        nnc_block *block = &blocks[count].block;
        *block = nnc_open_block(attention, query, attention->query_count,
                                scratch + lines * NNC_ITEM_BYTES);
        block->group = group;
        block->scored = (nnc_line *)scratch + count * lines;
        block->value_sums = block->scored + attention->depth;
        nnc_start_softmax(&blocks[count]);
    }
    nnc_key_tile tile = {0};
    for (int busy = 1; busy;) {
        busy = 0;
        for (nnc_softmax *softmax = blocks; softmax < blocks + count; softmax++)
            if (softmax->block.other < softmax->view.all.end) {
                nnc_add_tile(softmax, &tile);
                busy = 1;
            }
    }
    for (int i = 0; i < count; i++)
        nnc_finish_softmax(&blocks[i]);
}

// From weights in `scores` and dO · V in `slopes`, makes the latter the scores' gradient.
#define NNC_FIND_SLOPES(block, expected)                                                      \
    do {                                                                                      \
        nnc_modify(block, (block)->slopes, (block)->attention->factor);                       \
        NNC_EACH_SCORE(block, r, v)                                                           \
        (block)->slopes[r][v] = (block)->scores[r][v] * ((block)->slopes[r][v] - (expected)); \
        nnc_modify(block, (block)->slopes, (block)->attention->scored);                       \
    } while (0)

NNC_SHARED void nnc_query_gradient(const nnc_attention *attention, int64_t group, int64_t query,
                                   char *scratch)
{
    nnc_block block = nnc_open_block(attention, query, attention->query_count, scratch);
    block.group = group;
    nnc_view view;
    nnc_find_view(&view, &block);
    nnc_line statistics[2], expected, factors;
    int count = block.own_count, depth = attention->depth, value_depth = attention->value_depth;
    nnc_read_own(block.scored, &attention->queries, group, query, count, depth, block.spare[0]);
    nnc_read_own(block.valued, &attention->cotangent, group, query, count, value_depth,
                 block.spare[0]);
    nnc_read_own(statistics, &attention->statistics, group, query, count, 2, NULL);
    nnc_read_own(&expected, &attention->expected, group, query, count, 1, NULL);
    nnc_fill_lines(&factors, 1, 1);
    nnc_fill_lines(block.sums, depth, 0);

    for (block.other = view.all.first; block.other < view.all.end;
         block.other += block.other_count) {
        nnc_key_tile tile = {0};
        nnc_score_keys(&block, &view, &tile);
        NNC_EACH_SCORE(&block, r, v)
        block.scores[r][v] =
            nnc_exp_of_negative(block.scores[r][v] - statistics[0][v]) * statistics[1][v];
        nnc_dot_products(block.slopes, tile.values, block.other_count, block.valued, value_depth, 1,
                         block.span);
        NNC_FIND_SLOPES(&block, expected[v]);
        nnc_add_weighted(block.sums, depth, tile.keys, block.other_count, block.slopes, factors,
                         block.span);
    }
    nnc_fill_lines(&factors, 1, attention->scale);
    nnc_write_own(&attention->query_gradient, block.sums, factors, group, query, count, depth);
}

// ---- Queries pass by a block of keys ----

NNC_INLINE void nnc_add_queries(nnc_block *block, const nnc_line ones)
{
    const nnc_attention *attention = block->attention;
    int count = block->other_count, depth = attention->depth, value_depth = attention->value_depth;
    int64_t first[NNC_TILE_ROWS], end[NNC_TILE_ROWS], group = block->group, query = block->other;
    nnc_find_bounds(attention, group, query, count, first, end);
    nnc_reach reach = nnc_reach_of(first, end, count);
    int64_t from = nnc_maximum(reach.first - block->own, 0);
    int64_t to = nnc_minimum(reach.end - block->own, block->own_count);
    if (from >= to)
        return;
    block->span = (nnc_span){(int)from / NNC_LANES, (int)(to + NNC_LANES - 1) / NNC_LANES};
    nnc_matrix_rows queries =
        nnc_read_rows(&attention->queries, group, query, count, depth, block->spare[0]);
    nnc_matrix_rows cotangent =
        nnc_read_rows(&attention->cotangent, group, query, count, value_depth, block->spare[1]);
    nnc_matrix_rows statistics =
        nnc_read_rows(&attention->statistics, group, query, count, 2, NULL);
    nnc_matrix_rows expected = nnc_read_rows(&attention->expected, group, query, count, 1, NULL);

    nnc_score(block, queries);
    NNC_EACH_SCORE(block, r, v)
    {
        const nnc_real *saved = statistics.data + r * statistics.step;
        nnc_vbool key = nnc_lane_numbers() + (nnc_bits)(block->own + v * NNC_LANES);
        nnc_vector score = nnc_select(((nnc_bits)first[r] <= key) & (key < (nnc_bits)end[r]),
                                      block->scores[r][v], nnc_splat(-INFINITY));
        block->scores[r][v] = nnc_exp_of_negative(score - saved[0]) * saved[1];
    }
    if (attention->key_gradient.data) {
        nnc_dot_products(block->slopes, cotangent, count, block->valued, value_depth, 1,
                         block->span);
        NNC_FIND_SLOPES(block, expected.data[r * expected.step]);
        nnc_add_weighted(block->sums, depth, queries, count, block->slopes, ones, block->span);
    }
    nnc_modify(block, block->scores, attention->factor);
    if (attention->value_gradient.data)
        nnc_add_weighted(block->value_sums, value_depth, cotangent, count, block->scores, ones,
                         block->span);
}

NNC_SHARED void nnc_key_gradients(const nnc_attention *attention, int64_t key, char *scratch)
{
    nnc_block block = nnc_open_block(attention, key, attention->key_count, scratch);
    int count = block.own_count, depth = attention->depth, value_depth = attention->value_depth;
    nnc_line factors;
    nnc_read_own(block.scored, &attention->keys, 0, key, count, depth, block.spare[0]);
    nnc_read_own(block.valued, &attention->values, 0, key, count, value_depth, block.spare[0]);
    nnc_fill_lines(&factors, 1, 1);
    nnc_fill_lines(block.sums, depth, 0);
    nnc_fill_lines(block.value_sums, value_depth, 0);

    int64_t first = nnc_maximum(key - attention->latest, 0);
    int64_t end = nnc_minimum(key + count - attention->earliest, attention->query_count);
    for (block.group = 0; block.group < attention->groups; block.group++)
        for (block.other = first; block.other < end; block.other += NNC_TILE_ROWS) {
            block.other_count = (int)nnc_minimum(end - block.other, NNC_TILE_ROWS);
            nnc_add_queries(&block, factors);
        }
    nnc_write_own(&attention->value_gradient, block.value_sums, factors, 0, key, count,
                  value_depth);
    nnc_fill_lines(&factors, 1, attention->scale);
    nnc_write_own(&attention->key_gradient, block.sums, factors, 0, key, count, depth);
}
