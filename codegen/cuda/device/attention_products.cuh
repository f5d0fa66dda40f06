// The two products of attention, for one warp. It owns 16 rows of one side, and meets a tile of the
// other side's rows in shared memory:
//     add_dot_products:  scores[own, other] += own row · other row, over 16 of the depth
//     add_weighted:      sums[own, column]  += Σ weights[own, other] × other row, for 16 columns
// Scores lie as mma's sums do (see formats.cuh), so that they become weights without moving.

// Whether four warps multiply together, as in attention_warpgroups.cuh.
template <class Products> constexpr bool IS_BY_WARPGROUPS = false;
// Whether a tile must be rounded once it has arrived, and transposed for add_weighted.
template <class Products> constexpr bool SETTLES_TILES = false;

DEVICE int quad_lane()
{
    return threadIdx.x % 4;
}

// WIDTH elements of a row, with zeros past its DEPTH, or if there is no row.
template <class Real, int WIDTH, int DEPTH, bool ALIGNED, class T>
DEVICE Vector<Real, WIDTH> load_columns(const T *row, int column)
{
    if constexpr (ALIGNED)
        return row && (DEPTH % 16 == 0 || column < DEPTH) ? load<WIDTH>(row + column)
                                                          : Vector<Real, WIDTH>{};
    Vector<Real, WIDTH> columns;
#pragma unroll
    for (int i = 0; i < WIDTH; i++)
        columns.lanes[i] = row && column + i < DEPTH ? Real(row[column + i]) : Real(0);
    return columns;
}

// In full precision, by multiply-adds. The four threads of a quad hold the same two own rows, and
// pass their shares around.
template <class Real_> struct ExactProducts {
    typedef Real_ Real;
    typedef Real Element; // in shared memory
    typedef Real Copied;  // what can go there as it is
    struct Chunk {
        Vector<Real, 4> of_row[2];
    };

    static DEVICE Element narrow(Real value)
    {
        return value;
    }

    static DEVICE Real checked(Real sum)
    {
        return sum;
    }

    // Of the two sums that the thread has in each eighth of add_weighted's columns, the first.
    static DEVICE int column(int eighth)
    {
        return 4 * quad_lane() + 2 * eighth;
    }

    template <int DEPTH, bool ALIGNED, class T> static DEVICE Chunk load_chunk(const T *const (&rows)[2], int first)
    {
        return {{load_columns<Real, 4, DEPTH, ALIGNED>(rows[0], first + 4 * quad_lane()),
                 load_columns<Real, 4, DEPTH, ALIGNED>(rows[1], first + 4 * quad_lane())}};
    }

    template <int PITCH, int EIGHTS>
    static DEVICE void add_dot_products(Real (&scores)[EIGHTS][4], const Chunk &own, const Element *tile)
    {
#pragma unroll 1
        for (int holder = 0; holder < 4; holder++) {
            Real left[2][4];
#pragma unroll
            for (int i = 0; i < 8; i++)
                left[i / 4][i % 4] = __shfl_sync(~0u, own.of_row[i / 4].lanes[i % 4], holder, 4);
#pragma unroll
            for (int n = 0; n < 2 * EIGHTS; n++) {
                const auto right = load<4>(tile + (n / 2 * 8 + 2 * quad_lane() + n % 2) * PITCH + 4 * holder);
#pragma unroll
                for (int i = 0; i < 8; i++) {
                    Real &score = scores[n / 2][i / 4 * 2 + n % 2];
                    score = fma(left[i / 4][i % 4], right.lanes[i % 4], score);
                }
            }
        }
    }

    template <int PITCH, int EIGHTS, int CHUNKS>
    static DEVICE void add_weighted(Real (&sums)[CHUNKS][2][4], int chunks, const Real (&weights)[EIGHTS][4], const Element *tile)
    {
#pragma unroll 1
        for (int holder = 0; holder < 4; holder++)
#pragma unroll
            for (int n = 0; n < 2 * EIGHTS; n++) {
                const Real left[2] = {__shfl_sync(~0u, weights[n / 2][n % 2], holder, 4),
                                      __shfl_sync(~0u, weights[n / 2][2 + n % 2], holder, 4)};
                const Element *row = tile + (n / 2 * 8 + 2 * holder + n % 2) * PITCH + 4 * quad_lane();
#pragma unroll
                for (int chunk = 0; chunk < CHUNKS && chunk < chunks; chunk++) {
                    const auto right = load<4>(row + 16 * chunk);
#pragma unroll
                    for (int i = 0; i < 8; i++) {
                        Real &sum = sums[chunk][i % 4 / 2][i / 4 * 2 + i % 2];
                        sum = fma(left[i / 4], right.lanes[i % 4], sum);
                    }
                }
            }
    }
};

// On tensor cores, with operands of 16 bits.
template <class Format> struct HalfProducts {
    typedef float Real;
    typedef unsigned short Element;
    typedef Stored<Format> Copied;
    struct Chunk {
        unsigned left[4];
    };

    static DEVICE Element narrow(Real value)
    {
        return Format::round(value);
    }

    static DEVICE Real checked(Real sum)
    {
        return finish(Format{}, sum);
    }

    static DEVICE int column(int eighth)
    {
        return 8 * eighth + 2 * quad_lane();
    }

    template <int DEPTH, bool ALIGNED, class T> static DEVICE Chunk load_chunk(const T *const (&rows)[2], int first)
    {
        Chunk chunk;
#pragma unroll
        for (int i = 0; i < 4; i++)
            chunk.left[i] = pack(Format{}, load_columns<Real, 2, DEPTH, ALIGNED>(rows[i % 2], first + column(i / 2)));
        return chunk;
    }

    // Those of 16 other rows, as a left operand.
    static DEVICE void pack_weights(unsigned (&left)[4], const Real (*weights)[4])
    {
#pragma unroll
        for (int i = 0; i < 4; i++)
            left[i] = pack(Format{}, Vector<float, 2>{{weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]}});
    }

    template <bool TRANSPOSED> static DEVICE void load_matrices(unsigned (&matrices)[4], const Element *row)
    {
        ::load_matrices<TRANSPOSED>(matrices, __cvta_generic_to_shared(row));
    }

    template <int PITCH, int EIGHTS>
    static DEVICE void add_dot_products(Real (&scores)[EIGHTS][4], const Chunk &own, const Element *tile)
    {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int n = 0; n < EIGHTS; n += 2) {
            unsigned right[4];
            load_matrices<false>(right, tile + (8 * n + lane / 16 * 8 + lane % 8) * PITCH + (lane & 8));
            mma(Format{}, scores[n], own.left, right[0], right[1]);
            mma(Format{}, scores[n + 1], own.left, right[2], right[3]);
        }
    }

    template <int PITCH, int EIGHTS, int CHUNKS>
    static DEVICE void add_weighted(Real (&sums)[CHUNKS][2][4], int chunks, const Real (&weights)[EIGHTS][4], const Element *tile)
    {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int n = 0; n < EIGHTS; n += 2) {
            unsigned left[4], right[4];
            pack_weights(left, weights + n);
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS && chunk < chunks; chunk++) {
                load_matrices<true>(right, tile + (8 * n + lane % 16) * PITCH + 16 * chunk + lane / 16 * 8);
                mma(Format{}, sums[chunk][0], left, right[0], right[1]);
                mma(Format{}, sums[chunk][1], left, right[2], right[3]);
            }
        }
    }
};

// On tensor cores in tf32. Any order of the terms gives the sum, so each thread takes the terms 2t
// and 2t + 1, which it has, where mma expects t and t + 4.
struct Tf32Products {
    typedef float Real, Element, Copied;
    struct Chunk {
        unsigned left[2][4];
    };

    static DEVICE Element narrow(Real value)
    {
        return value;
    }

    static DEVICE Real checked(Real sum)
    {
        return sum;
    }

    static DEVICE int column(int eighth)
    {
        return 8 * eighth + 2 * quad_lane();
    }

    template <int DEPTH, bool ALIGNED, class T> static DEVICE Chunk load_chunk(const T *const (&rows)[2], int first)
    {
        Chunk chunk;
#pragma unroll
        for (int i = 0; i < 8; i++)
            chunk.left[i / 4][i % 4] = Tf32::round(
                load_columns<Real, 1, DEPTH, ALIGNED>(rows[i % 2], first + i / 2 * 4 + quad_lane()).lanes[0]);
        return chunk;
    }

    template <int PITCH, int EIGHTS>
    static DEVICE void add_dot_products(Real (&scores)[EIGHTS][4], const Chunk &own, const Element *tile)
    {
#pragma unroll
        for (int i = 0; i < 2 * EIGHTS; i++) {
            const Element *right = tile + (i / 2 * 8 + threadIdx.x % 32 / 4) * PITCH + i % 2 * 8 + quad_lane();
            mma(Tf32{}, scores[i / 2], own.left[i % 2], Tf32::round(right[0]), Tf32::round(right[4]));
        }
    }

    template <int PITCH, int EIGHTS, int CHUNKS>
    static DEVICE void add_weighted(Real (&sums)[CHUNKS][2][4], int chunks, const Real (&weights)[EIGHTS][4], const Element *tile)
    {
#pragma unroll
        for (int n = 0; n < EIGHTS; n++) {
            const unsigned left[4] = {Tf32::round(weights[n][0]), Tf32::round(weights[n][2]),
                                      Tf32::round(weights[n][1]), Tf32::round(weights[n][3])};
#pragma unroll
            for (int i = 0; i < 2 * CHUNKS && i < 2 * chunks; i++) {
                const Element *right = tile + (8 * n + 2 * quad_lane()) * PITCH + 8 * i + threadIdx.x % 32 / 4;
                mma(Tf32{}, sums[i / 2][i % 2], left, Tf32::round(right[0]), Tf32::round(right[PITCH]));
            }
        }
    }
};
