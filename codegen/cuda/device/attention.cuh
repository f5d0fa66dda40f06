// Attention and its gradients, for one head of keys and values. The formulas are in
// ir/tensor/attention.h and ir/tensor/written_out.c.
//
// A block owns 128 rows of one side, 16 for each warp, and keeps their sums in registers. The other
// side passes through shared memory, STEP rows at a time, while the next rows are on their way. The
// heads of a group are interleaved as rows of the queries' side, so they share each tile of keys.

// In place of an operand that changes nothing, or a result that is not wanted.
struct Absent {};
template <class T> constexpr bool IS_GIVEN = !IS_SAME<T, Absent>;

template <class T> struct Rows {
    T *data;
    int group_step, row_step;
};

struct Head {
    int groups, queries, keys;
    int slots, next_slot; // of the rings
    int earliest, latest; // no query sees a key further from its own place
    int block, slice;     // of the own rows, and of the results' columns
};

constexpr float LOG2_E = 1.44269504f;

// Within 2 units in the last place.
DEVICE float softmax_exp2(float x)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

// How scores become weights. Each query has a Level, from its largest score and a multiplier.
//
// This one subtracts first, so that it holds at any size of score, as under a mask of -10³⁸.
template <class Real> struct ExactSoftmax {
    static constexpr Real LOWEST = sizeof(Real) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023;
    struct Level {
        Real largest, multiplier;
    };
    Real scale;

    // Never fused with what follows, so that every sweep finds the same scores.
    DEVICE Real score(Real product) const
    {
        if constexpr (sizeof(Real) == 4)
            return __fmul_rn(product, scale);
        else
            return __dmul_rn(product, scale);
    }

    DEVICE Real statistic(Real largest) const
    {
        return largest;
    }

    DEVICE Level level(Real statistic, Real multiplier = 1) const
    {
        return {statistic, multiplier};
    }

    DEVICE Real weight(Real score, Level level) const
    {
        if constexpr (sizeof(Real) == 4)
            return softmax_exp2((score - level.largest) * LOG2_E) * level.multiplier;
        else
            return exp(score - level.largest) * level.multiplier;
    }
};

// This one leaves the products unscaled, and takes a multiply-add and a power for each. Its rounding
// is far below that of the operands on tensor cores. It needs a moderate scale above 0, and no bias.
struct FoldedSoftmax {
    static constexpr float LOWEST = -1e30f;
    typedef float Level;
    float scale;

    DEVICE float score(float product) const
    {
        return product;
    }

    DEVICE float statistic(float largest) const
    {
        return largest * scale;
    }

    DEVICE Level level(float statistic, float multiplier) const
    {
        return log2f(multiplier) - statistic * LOG2_E;
    }

    // The compiler would compute log2f(1) in every turn.
    DEVICE Level level(float statistic) const
    {
        return -statistic * LOG2_E;
    }

    DEVICE float weight(float score, Level level) const
    {
        return softmax_exp2(fmaf(score, scale * LOG2_E, level));
    }
};

// The kernel that is wanted. Each finds scores from both sides' rows, and sums some rows by them.
enum Sweep { FORWARD, QUERY_GRADIENT, KEY_GRADIENTS };

// A block has BLOCK threads. If the own rows are not RESIDENT in registers, they are read again for
// each tile; BY_WARPGROUPS, they lie in shared memory instead. A job sums SLICE chunks of 16 columns.
// ALIGNED says that all rows can be moved 16 bytes at a time.
template <Sweep SWEEP, int BLOCK, class Products, class Softmax, int DEPTH, int VALUE_DEPTH, int STEP, bool RESIDENT,
          int SLICE, bool ALIGNED>
struct Attention {
    typedef typename Products::Real Real;
    typedef typename Products::Element Element;
    typedef typename Softmax::Level Level;
    typedef Real Scores[STEP / 8][4];
    static constexpr int OWN_ROWS = BLOCK / 2, WIDTH = 16 / sizeof(Element);
    static constexpr bool BY_WARPGROUPS = IS_BY_WARPGROUPS<Products>, SETTLES = SETTLES_TILES<Products>;
    static constexpr int GROUP_ROWS = 64; // a warpgroup's own
    static constexpr int TILE_ALIGNMENT = BY_WARPGROUPS ? 1024 : 16; // the swizzle's period

    // What concerns the rows of one length: the keys' and the queries', or the values'. The sweep
    // may take dot products with them, and may sum them with weights.
    template <int LENGTH, bool IS_DOTTED, bool IS_WEIGHTED> struct Side {
        static constexpr int CHUNKS = (LENGTH + 15) / 16, SUMMED = CHUNKS < SLICE ? CHUNKS : SLICE;
        // An odd number of 16 bytes keeps neighbouring rows in different banks. So does a swizzle.
        static constexpr int PITCH = 16 * CHUNKS + (BY_WARPGROUPS ? 0 : WIDTH);
        // A transposed copy follows the rows, where add_weighted needs one.
        static constexpr int TRANSPOSED = SETTLES && IS_WEIGHTED ? STEP * PITCH : 0;
        typedef Element Tile[TRANSPOSED + STEP * PITCH], GroupTile[GROUP_ROWS * PITCH];

        template <int ROWS> static DEVICE Element *place(Element *tile, int row, int column)
        {
            if constexpr (BY_WARPGROUPS)
                return tile + Products::template place<ROWS>(row, column);
            else
                return tile + row * PITCH + column;
        }

        // Calls visit(number) for the thread's share of COUNT things.
        template <int COUNT, class Visit> static DEVICE void deal(Visit visit)
        {
#pragma unroll
            for (int first = 0; first < COUNT; first += BLOCK)
                if (COUNT % BLOCK == 0 || first + threadIdx.x < COUNT)
                    visit(first + threadIdx.x);
        }

        // `row_at` gives each row's address, and is not asked past `count`.
        template <int ROWS = STEP, class RowAt> static DEVICE void fetch(Element *tile, int count, RowAt row_at)
        {
            constexpr int PER_ROW = 16 * CHUNKS / WIDTH;
            const auto fetch_at = [&](int row, int column) {
                fetch_vector(place<ROWS>(tile, row, column), row_at(min(row, count - 1)), row < count, column);
            };
            if constexpr (SETTLES)
                deal<ROWS * CHUNKS>([&](typename Products::template Piece<ROWS> piece) {
#pragma unroll
                    for (int i = 0; i < 4; i++)
                        fetch_at(piece.row(i), piece.column);
                });
            else
                deal<ROWS * PER_ROW>([&](unsigned number) { fetch_at(number / PER_ROW, number % PER_ROW * WIDTH); });
        }

        // A thread takes what it has fetched itself, so it need only have waited for its copies.
        template <int ROWS = STEP, bool IS_OWN = false> static DEVICE void settle(Element *tile)
        {
            if constexpr (SETTLES)
                deal<ROWS * CHUNKS>([&](typename Products::template Piece<ROWS> piece) {
                    Products::template settle<PITCH, IS_DOTTED, IS_WEIGHTED && !IS_OWN>(piece, tile, tile + TRANSPOSED);
                });
        }

        template <class T> static DEVICE void fetch_vector(Element *to, const T *row, bool present, int column)
        {
            if constexpr (__CUDA_ARCH__ >= 800 && ALIGNED && IS_SAME<T, typename Products::Copied>) {
                const bool inside = LENGTH % 16 == 0 || column < LENGTH;
                start_copy<16, false>(__cvta_generic_to_shared(to), row + (inside ? column : 0), present && inside);
            } else {
                const auto wide = load_columns<Real, WIDTH, LENGTH, ALIGNED>(present ? row : nullptr, column);
                Vector<Element, WIDTH> narrow;
#pragma unroll
                for (int i = 0; i < WIDTH; i++)
                    narrow.lanes[i] = Products::narrow(wide.lanes[i]);
                store(to, narrow);
            }
        }

        // The thread's two own rows, of which either may be null.
        template <class Row> struct Own {
            Row rows[2];
            typename Products::Chunk chunks[RESIDENT ? CHUNKS : 1];

            DEVICE Own(Row first, Row second) : rows{first, second}
            {
#pragma unroll
                for (int chunk = 0; chunk < CHUNKS && RESIDENT; chunk++)
                    chunks[chunk] = Products::template load_chunk<LENGTH, ALIGNED>(rows, 16 * chunk);
            }

            DEVICE void dot_products(Scores &scores, const Element *tile) const
            {
#pragma unroll
                for (int i = 0; i < STEP / 2; i++)
                    scores[i / 4][i % 4] = 0;
#pragma unroll(RESIDENT ? CHUNKS : 1)
                for (int chunk = 0; chunk < CHUNKS; chunk++)
                    Products::template add_dot_products<PITCH>(
                        scores,
                        RESIDENT ? chunks[chunk] : Products::template load_chunk<LENGTH, ALIGNED>(rows, 16 * chunk),
                        tile + 16 * chunk);
            }
        };

        // A warpgroup's own rows.
        struct OwnTile {
            const Element *rows;

            DEVICE void dot_products(Scores &scores, const Element *tile) const
            {
                Products::template dot_products<CHUNKS>(scores, rows, tile);
            }
        };

        // The block's own rows, out of `count`. Those of the warpgroups go to `tiles`, and arrive by
        // the sweep's first turn.
        template <class RowAt> static DEVICE auto own(GroupTile *tiles, Head head, int count, RowAt row_at)
        {
            if constexpr (BY_WARPGROUPS) {
#pragma unroll
                for (int group = 0; group < OWN_ROWS / GROUP_ROWS; group++) {
                    const int first = head.block * OWN_ROWS + group * GROUP_ROWS;
                    fetch<GROUP_ROWS>(tiles[group], count - first, [&](int row) { return row_at(first + row); });
                }
                if constexpr (SETTLES) {
                    await_copies<0>();
#pragma unroll 1
                    for (int group = 0; group < OWN_ROWS / GROUP_ROWS; group++)
                        settle<GROUP_ROWS, true>(tiles[group]);
                }
                return OwnTile{tiles[__shfl_sync(~0u, threadIdx.x / 128, 0)]};
            } else {
                const int upper = own_row(head, 0), lower = own_row(head, 1);
                return Own<decltype(row_at(0))>{upper < count ? row_at(upper) : nullptr, lower < count ? row_at(lower) : nullptr};
            }
        }

        struct Sums {
            Real of[SUMMED][2][4];
            int first; // chunk

            DEVICE Sums(Head head) : of{}, first(head.slice * SLICE)
            {
            }

            DEVICE void add(const Scores &weights, const Element *tile)
            {
                if constexpr (BY_WARPGROUPS)
                    Products::add_weighted(of, weights, tile + TRANSPOSED);
                else
                    Products::template add_weighted<PITCH>(of, CHUNKS - first, weights, tile + 16 * first);
            }

            DEVICE void rescale(int half, Real factor)
            {
#pragma unroll
                for (int i = 0; i < 4 * SUMMED; i++)
                    of[i / 4][i / 2 % 2][2 * half + i % 2] *= factor;
            }

            template <class T> DEVICE void write(int half, T *row, Real factor) const
            {
#pragma unroll
                for (int i = 0; i < 2 * SUMMED; i++) {
                    const int column = 16 * (first + i / 2) + Products::column(i % 2);
                    const Real *pair = &of[i / 2][i % 2][2 * half];
                    const Vector<Real, 2> values = {{Products::checked(pair[0]) * factor, Products::checked(pair[1]) * factor}};
                    if (ALIGNED && column < LENGTH)
                        store(row + column, values);
#pragma unroll
                    for (int j = 0; j < 2 && !ALIGNED; j++)
                        if (column + j < LENGTH)
                            row[column + j] = values.lanes[j];
                }
            }
        };
    };
    typedef Side<DEPTH, true, SWEEP != FORWARD> Scored;
    typedef Side<VALUE_DEPTH, SWEEP != FORWARD, SWEEP != QUERY_GRADIENT> Valued;

    struct alignas(TILE_ALIGNMENT) Stage {
        typename Scored::Tile scored;
        typename Valued::Tile valued;
        // Of the queries, where they are the other side.
        Level levels[STEP];
        Real expected[STEP];
        int first[STEP], end[STEP];
    };

    // There are two.
    static DEVICE Stage *stages_in(char *scratch)
    {
        return (Stage *)(scratch + (BY_WARPGROUPS ? -(unsigned)__cvta_generic_to_shared(scratch) % TILE_ALIGNMENT : 0));
    }

    // These follow the stages, if BY_WARPGROUPS. Only the gradients have the second.
    struct OwnTiles {
        typename Scored::GroupTile scored[OWN_ROWS / GROUP_ROWS];
        typename Valued::GroupTile valued[OWN_ROWS / GROUP_ROWS];
    };

    static DEVICE OwnTiles &own_tiles(char *scratch)
    {
        return *(OwnTiles *)(stages_in(scratch) + 2);
    }

    // ---- Rows ----

    static DEVICE int own_row(Head head, int half)
    {
        return head.block * OWN_ROWS + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * half;
    }

    // Of the score scores[n][i], within its tile.
    static DEVICE int other_row(int n, int i)
    {
        return 8 * n + 2 * quad_lane() + i % 2;
    }

    template <class T> static DEVICE T *query_row(Head head, Rows<T> rows, int row)
    {
        const int query = peel_last(row, head.groups);
        return rows.data + row * rows.group_step + query * rows.row_step;
    }

    // Leaves the group in `row`.
    static DEVICE int peel_last(int &row, int groups)
    {
        const int query = (unsigned)row / (unsigned)groups;
        row -= query * groups;
        return query;
    }

    template <class T> static DEVICE T *own_query(Head head, Rows<T> rows, int half)
    {
        const int row = own_row(head, half);
        return row < head.groups * head.queries ? query_row(head, rows, row) : nullptr;
    }

    template <class T> static DEVICE T *own_key(Head head, Rows<T> rows, int half)
    {
        const int row = own_row(head, half);
        return row < head.keys ? rows.data + row * rows.row_step : nullptr;
    }

    template <class Of, class T> static DEVICE auto own_queries(typename Of::GroupTile *tiles, Head head, Rows<T> rows)
    {
        return Of::own(tiles, head, head.groups * head.queries, [&](int row) { return query_row(head, rows, row); });
    }

    template <class Of, class T> static DEVICE auto own_keys(typename Of::GroupTile *tiles, Head head, Rows<T> rows)
    {
        return Of::own(tiles, head, head.keys, [&](int row) { return rows.data + row * rows.row_step; });
    }

    // A row past the last sees nothing.
    template <class Bounds> static DEVICE int2 bounds_of(Head head, Bounds bounds, int row)
    {
        if (row >= head.groups * head.queries)
            return {0, 0};
        const int query = peel_last(row, head.groups);
        const int2 given = bounds(row, query);
        return {max(given.x, -head.slots), min(given.y, head.keys)};
    }

    // ---- Scores ----

    // Calls change(score, operand's value) for each score. Rows past the last read the last's.
    template <bool OWNS_KEYS, class Operand, class Change>
    static DEVICE void modify(Head head, Scores &scores, int other, Operand operand, Change change)
    {
        if constexpr (IS_GIVEN<Operand>) {
#pragma unroll
            for (int i = 0; i < STEP / 2; i++) {
                const int own = own_row(head, i % 4 / 2), passing = other + other_row(i / 4, i);
                int row = min(OWNS_KEYS ? passing : own, head.groups * head.queries - 1);
                const int query = peel_last(row, head.groups);
                change(scores[i / 4][i % 4], operand(row, query, max(min(OWNS_KEYS ? own : passing, head.keys - 1), 0)));
            }
        }
    }

    template <class IsScored, class Bias, class Factor> struct Modifiers {
        Softmax softmax;
        IsScored is_scored;
        Bias bias;
        Factor factor;

        template <bool OWNS_KEYS> DEVICE void gate(Head head, Scores &scores, int other) const
        {
            modify<OWNS_KEYS>(head, scores, other, is_scored, [](Real &score, bool keeps) { score = keeps ? score : 0; });
        }

        template <bool OWNS_KEYS> DEVICE void score(Head head, Scores &scores, int other) const
        {
#pragma unroll
            for (int i = 0; i < STEP / 2; i++)
                scores[i / 4][i % 4] = softmax.score(Products::checked(scores[i / 4][i % 4]));
            gate<OWNS_KEYS>(head, scores, other);
            modify<OWNS_KEYS>(head, scores, other, bias, [](Real &score, Real term) { score += term; });
        }

        template <bool OWNS_KEYS> DEVICE void weigh(Head head, Scores &weights, int other) const
        {
            modify<OWNS_KEYS>(head, weights, other, factor, [](Real &weight, Real by) { weight *= by; });
        }
    };

    template <class IsScored, class Bias, class Factor>
    static DEVICE Modifiers<IsScored, Bias, Factor> modifiers(Real scale, IsScored is_scored, Bias bias, Factor factor)
    {
        return {{scale}, is_scored, bias, factor};
    }

    // ---- Sweeps ----

    // Calls fetch(stage, first row, count) for each tile, and a turn later work(…) likewise. A tile
    // does not cross row 0.
    template <class Fetch, class Work> static DEVICE void sweep(char *scratch, int first, int end, Fetch fetch, Work work)
    {
        Stage *stages = stages_in(scratch);
#pragma unroll 1
        for (int turn = 0, count = 0;; turn ^= 1) {
            await_copies<0>();
            if (SETTLES && count) {
                Scored::settle(stages[turn ^ 1].scored);
                Valued::settle(stages[turn ^ 1].valued);
            }
            if constexpr (BY_WARPGROUPS)
                Products::publish_tiles();
            __syncthreads();
            const int next = first + count, coming = next < end ? min((next < 0 ? min(end, 0) : end) - next, STEP) : 0;
            if (coming)
                fetch(stages[turn], next, coming);
            if (count)
                work(stages[turn ^ 1], first, count);
            if (!coming)
                return;
            first = next;
            count = coming;
        }
    }

    // The keys from the first to the last that any query sees.
    struct Reach {
        int2 of_block, of_warpgroup;
    };

    template <int WARPS> static DEVICE int2 joint_reach(int2 reach, const int2 *of_warps)
    {
#pragma unroll
        for (int warp = 0; warp < WARPS; warp++)
            reach = {min(reach.x, of_warps[warp].x), max(reach.y, of_warps[warp].y)};
        // The shuffles tell the assembler that the whole warp agrees.
        if constexpr (BY_WARPGROUPS)
            reach = {__shfl_sync(~0u, reach.x, 0), __shfl_sync(~0u, reach.y, 0)};
        return reach;
    }

    static DEVICE Reach find_reach(char *scratch, const int2 (&seen)[2])
    {
        int2 reach = {0x7fffffff, -0x7fffffff}, *of_warps = (int2 *)scratch;
#pragma unroll
        for (int half = 0; half < 2; half++)
            if (seen[half].x < seen[half].y)
                reach = {min(reach.x, seen[half].x), max(reach.y, seen[half].y)};
#pragma unroll
        for (int distance = 4; distance < 32; distance *= 2)
            reach = {min(reach.x, __shfl_xor_sync(~0u, reach.x, distance)), max(reach.y, __shfl_xor_sync(~0u, reach.y, distance))};
        if (threadIdx.x % 32 == 0)
            of_warps[threadIdx.x / 32] = reach;
        __syncthreads();
        return {joint_reach<BLOCK / 32>(reach, of_warps), joint_reach<4>(reach, of_warps + threadIdx.x / 128 * 4)};
    }

    // Calls work(stage, key, scores) for each tile of keys that the queries of the warp, or of the
    // warpgroup, see. The scores of the keys that a query does not see are -∞.
    template <class Q, class K, class V, class PastK, class PastV, class Bounds, class Changes, class Work>
    static DEVICE void sweep_keys(char *scratch, Head head, Q queries, K keys, V values, PastK past_keys,
                                  PastV past_values, Bounds bounds, Changes changes, Work work)
    {
        const auto own = own_queries<Scored>(own_tiles(scratch).scored, head, queries);
        const int2 seen[2] = {bounds_of(head, bounds, own_row(head, 0)), bounds_of(head, bounds, own_row(head, 1))};
        const Reach reach = find_reach(scratch, seen);
        const auto fetch = [&](Stage &stage, int key, int count) {
            if constexpr (IS_GIVEN<PastK>)
                if (key < 0) {
                    const int first = (head.next_slot % head.slots + head.slots + key % head.slots) % head.slots;
                    const auto slot = [&](int row) { return first + row - (first + row < head.slots ? 0 : head.slots); };
                    Scored::fetch(stage.scored, count, [&](int row) { return past_keys.data + slot(row) * past_keys.row_step; });
                    Valued::fetch(stage.valued, count, [&](int row) { return past_values.data + slot(row) * past_values.row_step; });
                    return;
                }
            Scored::fetch(stage.scored, count, [&](int row) { return keys.data + (key + row) * keys.row_step; });
            Valued::fetch(stage.valued, count, [&](int row) { return values.data + (key + row) * values.row_step; });
        };
        sweep(scratch, reach.of_block.x, reach.of_block.y, fetch, [&](const Stage &stage, int key, int count) {
            const int from[2] = {max(seen[0].x, key) - key, max(seen[1].x, key) - key};
            const int to[2] = {min(max(seen[0].y, key), key + count) - key, min(max(seen[1].y, key), key + count) - key};
            if (BY_WARPGROUPS ? key >= reach.of_warpgroup.y || key + count <= reach.of_warpgroup.x
                              : !__any_sync(~0u, from[0] < to[0] || from[1] < to[1]))
                return;
            Scores scores;
            own.dot_products(scores, stage.scored);
            changes.template score<false>(head, scores, key);
            if (__any_sync(~0u, (from[0] | from[1]) != 0 || min(to[0], to[1]) < STEP))
#pragma unroll
                for (int i = 0; i < STEP / 2; i++)
                    if (other_row(i / 4, i) < from[i % 4 / 2] || other_row(i / 4, i) >= to[i % 4 / 2])
                        scores[i / 4][i % 4] = -INFINITY;
            work(stage, key, scores);
        });
    }

    // The softmax is online: each tile rescales what came before by exp(largest then - largest now).
    template <class Q, class K, class V, class PastK, class PastV, class Bounds, class Changes, class Mix, class Statistics>
    static DEVICE void forward(char *scratch, Head head, Bounds bounds, Changes changes, Q queries, K keys, V values,
                               PastK past_keys, PastV past_values, Mix mix, Statistics statistics)
    {
        const Softmax softmax = changes.softmax;
        Real largest[2] = {Softmax::LOWEST, Softmax::LOWEST}, total[2] = {0, 0};
        typename Valued::Sums sums(head);
        sweep_keys(scratch, head, queries, keys, values, past_keys, past_values, bounds, changes,
                   [&](const Stage &stage, int key, Scores &scores) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                Real highest = largest[half];
#pragma unroll
                for (int i = 0; i < STEP / 4; i++)
                    highest = fmax(highest, scores[i / 2][2 * half + i % 2]);
                highest = fmax(highest, __shfl_xor_sync(~0u, highest, 1));
                highest = fmax(highest, __shfl_xor_sync(~0u, highest, 2));
                const Level level = softmax.level(softmax.statistic(highest));
                const Real rescale = highest == largest[half] ? 1 : softmax.weight(largest[half], level);
                largest[half] = highest;
                sums.rescale(half, rescale);
                total[half] *= rescale;
#pragma unroll
                for (int i = 0; i < STEP / 4; i++) {
                    Real &score = scores[i / 2][2 * half + i % 2];
                    total[half] += score = softmax.weight(score, level);
                }
            }
            changes.template weigh<false>(head, scores, key);
            if constexpr (IS_GIVEN<Mix>)
                sums.add(scores, stage.valued);
        });
#pragma unroll
        for (int half = 0; half < 2; half++) {
            total[half] += __shfl_xor_sync(~0u, total[half], 1);
            total[half] += __shfl_xor_sync(~0u, total[half], 2);
            const Real inverse = total[half] == 0 ? 0 : 1 / total[half];
            if constexpr (IS_GIVEN<Mix>)
                if (auto *row = own_query(head, mix, half))
                    sums.write(half, row, inverse);
            if constexpr (IS_GIVEN<Statistics>)
                if (auto *row = own_query(head, statistics, half); row && quad_lane() < 2 && head.slice == 0)
                    row[quad_lane()] = quad_lane() ? inverse : softmax.statistic(largest[half]);
        }
    }

    template <class Q, class K, class V, class Bounds, class Changes, class Cotangent, class Saved, class Gradient>
    static DEVICE void query_gradient(char *scratch, Head head, Bounds bounds, Changes changes, Q queries, K keys, V values,
                                      Cotangent cotangent, Saved statistics, Saved expected, Gradient gradient)
    {
        const auto own = own_queries<Valued>(own_tiles(scratch).valued, head, cotangent);
        Level levels[2] = {};
        Real mean[2] = {};
#pragma unroll
        for (int half = 0; half < 2; half++)
            if (const Real *row = own_query(head, statistics, half)) {
                levels[half] = changes.softmax.level(row[0], row[1]);
                mean[half] = *own_query(head, expected, half);
            }
        typename Scored::Sums sums(head);
        sweep_keys(scratch, head, queries, keys, values, Absent{}, Absent{}, bounds, changes,
                   [&](const Stage &stage, int key, Scores &scores) {
            Scores slopes;
            own.dot_products(slopes, stage.valued);
            changes.template weigh<false>(head, slopes, key);
#pragma unroll
            for (int i = 0; i < STEP / 2; i++) {
                const int half = i % 4 / 2;
                Real &slope = slopes[i / 4][i % 4];
                slope = changes.softmax.weight(scores[i / 4][i % 4], levels[half]) * (slope - mean[half]);
            }
            changes.template gate<false>(head, slopes, key);
            sums.add(slopes, stage.scored);
        });
#pragma unroll
        for (int half = 0; half < 2; half++)
            if (auto *row = own_query(head, gradient, half))
                sums.write(half, row, changes.softmax.scale);
    }

    // Whether any of the tile's queries sees a key of the warps that multiply together, and whether
    // all of them see all of this warp's.
    static DEVICE int2 warp_sight(Head head, const Stage &stage)
    {
        const int first = head.block * OWN_ROWS + threadIdx.x / 32 * 16, end = first + 16;
        constexpr int JOINT = BY_WARPGROUPS ? GROUP_ROWS : 16;
        const int joint = head.block * OWN_ROWS + threadIdx.x / (2 * JOINT) * JOINT;
        bool any = false, all = true;
#pragma unroll
        for (int row = 0; row < STEP; row += 32) {
            const int query = (row + threadIdx.x % 32) % STEP;
            any |= max(stage.first[query], joint) < min(stage.end[query], joint + JOINT);
            all &= stage.first[query] <= first && end <= stage.end[query];
        }
        return {__any_sync(~0u, any), __all_sync(~0u, all)};
    }

    template <class Q, class K, class V, class Bounds, class Changes, class Cotangent, class Saved, class OfKeys, class OfValues>
    static DEVICE void key_gradients(char *scratch, Head head, Bounds bounds, Changes changes, Q queries, K keys, V values,
                                     Cotangent cotangent, Saved statistics, Saved expected, OfKeys of_keys, OfValues of_values)
    {
        const auto held_keys = own_keys<Scored>(own_tiles(scratch).scored, head, keys);
        const auto held_values = own_keys<Valued>(own_tiles(scratch).valued, head, values);
        typename Scored::Sums key_sums(head);
        typename Valued::Sums value_sums(head);
        const auto fetch = [&](Stage &stage, int first, int count) {
            Scored::fetch(stage.scored, count, [&](int row) { return query_row(head, queries, first + row); });
            Valued::fetch(stage.valued, count, [&](int row) { return query_row(head, cotangent, first + row); });
            if (const int row = threadIdx.x; row < STEP) {
                const int2 seen = row < count ? bounds_of(head, bounds, first + row) : int2{0, 0};
                const int held = first + min(row, count - 1);
                stage.first[row] = seen.x;
                stage.end[row] = seen.y;
                const Real *saved = query_row(head, statistics, held);
                stage.levels[row] = changes.softmax.level(saved[0], saved[1]);
                stage.expected[row] = *query_row(head, expected, held);
            }
        };
        const auto work = [&](const Stage &stage, int first, int) {
            const int2 sight = warp_sight(head, stage);
            if (!sight.x)
                return;
            Scores weights;
            held_keys.dot_products(weights, stage.scored);
            changes.template score<true>(head, weights, first);
            if (!sight.y)
#pragma unroll
                for (int i = 0; i < STEP / 2; i++) {
                    const int key = own_row(head, i % 4 / 2), pair = other_row(i / 4, 0);
                    const bool seen = (key >= load<2>(stage.first + pair).lanes[i % 2]) &
                                      (key < load<2>(stage.end + pair).lanes[i % 2]);
                    weights[i / 4][i % 4] = seen ? weights[i / 4][i % 4] : -INFINITY;
                }
#pragma unroll
            for (int i = 0; i < STEP / 2; i++) {
                Real &weight = weights[i / 4][i % 4];
                weight = changes.softmax.weight(weight, load<2>(stage.levels + other_row(i / 4, 0)).lanes[i % 2]);
            }
            if constexpr (IS_GIVEN<OfKeys>) {
                Scores slopes;
                held_values.dot_products(slopes, stage.valued);
                changes.template weigh<true>(head, slopes, first);
#pragma unroll
                for (int i = 0; i < STEP / 2; i++) {
                    Real &slope = slopes[i / 4][i % 4];
                    slope = weights[i / 4][i % 4] * (slope - load<2>(stage.expected + other_row(i / 4, 0)).lanes[i % 2]);
                }
                changes.template gate<true>(head, slopes, first);
                key_sums.add(slopes, stage.scored);
            }
            changes.template weigh<true>(head, weights, first);
            if constexpr (IS_GIVEN<OfValues>)
                value_sums.add(weights, stage.valued);
        };
        const int64_t first_key = head.block * OWN_ROWS;
        const int64_t first = min(max(first_key - head.latest, 0LL), (int64_t)head.queries);
        const int64_t end = min(max(first_key + OWN_ROWS - head.earliest, 0LL), (int64_t)head.queries);
        sweep(scratch, (int)first * head.groups, (int)end * head.groups, fetch, work);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            if constexpr (IS_GIVEN<OfKeys>)
                if (auto *row = own_key(head, of_keys, half))
                    key_sums.write(half, row, changes.softmax.scale);
            if constexpr (IS_GIVEN<OfValues>)
                if (auto *row = own_key(head, of_values, half))
                    value_sums.write(half, row, 1);
        }
    }
};
