// A direct GEMM: 16-bit operands are copied straight to shared memory, and the sums leave straight
// from registers. This is what its two products share; direct_warps.cuh and direct_warpgroups.cuh
// have those.

// One operand's tile, of SIZE positions by DEPTH. It lies in lines of 64 or 128 bytes, along the
// depth or else across it in panels of 64 positions. The lines are swizzled as wgmma and the tensor
// memory accelerator expect, which also keeps ldmatrix free of bank conflicts.
template <int SIZE_, int DEPTH_, bool ALONG_DEPTH_, bool REREAD> struct Lines {
    static constexpr int SIZE = SIZE_, DEPTH = DEPTH_, BYTES = 2 * SIZE * DEPTH;
    static constexpr bool ALONG_DEPTH = ALONG_DEPTH_;
    static constexpr int LENGTH = ALONG_DEPTH ? DEPTH : 64;
    static constexpr int PER_LINE = LENGTH / 8, AT_ONCE = THREADS / PER_LINE;
    // A thread copies 8 elements from each of its POSITIONS at each of its DEPTHS.
    static constexpr int POSITION_STEP = ALONG_DEPTH ? AT_ONCE : LENGTH;
    static constexpr int POSITIONS = SIZE / POSITION_STEP;
    static constexpr int DEPTHS = ALONG_DEPTH ? 1 : DEPTH / AT_ONCE;

    // The sums are signed, which lets the compiler move their constants into the instructions.
    static DEVICE int position(int i)
    {
        return i * POSITION_STEP + int(ALONG_DEPTH ? threadIdx.x / PER_LINE : threadIdx.x % PER_LINE * 8);
    }

    static DEVICE int depth(int k)
    {
        return k * AT_ONCE + int(ALONG_DEPTH ? threadIdx.x % PER_LINE * 8 : threadIdx.x / PER_LINE);
    }

    // In bytes.
    static DEVICE unsigned place(unsigned position, unsigned depth)
    {
        const unsigned plain = ALONG_DEPTH ? position * LENGTH + depth
                                           : (position / 64 * DEPTH + depth) * 64 + position % 64;
        return 2 * plain ^ plain / 64 % PER_LINE * 16;
    }

    unsigned address;
    int first_offset;

    // What is not `present` becomes zeros, and is not read. A turn's later copies go by their distance
    // from its first, which is the same in every turn, and often a constant.
    template <class T> DEVICE void copy(int i, int k, const T *buffer, int offset, bool present)
    {
        if (i == 0 && k == 0)
            first_offset = offset;
        const unsigned own = place(position(0), depth(0));
        start_copy<16, REREAD>(address + own + place(i * POSITION_STEP, k * AT_ONCE),
                               buffer + first_offset + (offset - first_offset), present);
    }
};

// The first buffer's address. The swizzle repeats every 1024 bytes, and the hardware counts those
// from address 0.
DEVICE unsigned first_buffer(const char *scratch)
{
    return ((unsigned)__cvta_generic_to_shared(scratch) + 1023) & ~1023u;
}

// Steps through BUFFERS buffers of BYTES each, in a circle.
template <int BUFFERS, int BYTES> DEVICE unsigned next_buffer(unsigned offset)
{
    return offset == (BUFFERS - 1) * BYTES ? 0 : offset + BYTES;
}

// Where the tile of that number lies. Tiles are taken in bands of 8 rows, column by column, so that
// the blocks that run together share both operands in the L2 cache.
template <class Integer> DEVICE auto find_in_bands(Integer tile, Integer down, Integer across)
{
    struct {
        Integer row, column;
    } corner;
    corner.column = peel(tile, 8 * across);
    corner.row = 8 * tile + peel(corner.column, nnc_minimum(down - 8 * tile, (Integer)8));
    return corner;
}

// A warp's sums: TALL strips of 16 rows, STRIDE apart, by BROAD blocks of 8 columns. The epilogue
// takes each of a thread's ROWS in RUNS of WIDTH neighbouring columns.
template <class Format, int TALL, int STRIDE, int BROAD, int WIDTH> struct Sums {
    static constexpr int ROWS = 2 * TALL, RUNS = 2 * BROAD / WIDTH;

    int first_row, first_column;
    float sums[TALL][BROAD][4];

    DEVICE Sums(int row, int column) : first_row(row), first_column(column), sums{}
    {
    }

    // A thread has pairs of columns. For runs of four it trades pairs with its neighbour, so that
    // 16-bit results fill whole sectors.
    DEVICE void form_runs()
    {
        const bool odd = threadIdx.x % 2;
#pragma unroll
        for (int n = 0; n < (WIDTH == 4 ? TALL * BROAD * 2 : 0); n++) {
            float(&strip)[BROAD][4] = sums[n / (2 * BROAD)];
            float &first = strip[n / 4 * 2 % BROAD][n % 4];
            float &second = strip[n / 4 * 2 % BROAD + 1][n % 4];
            const float traded = __shfl_xor_sync(~0u, odd ? first : second, 1);
            first = odd ? traded : first;
            second = odd ? second : traded;
        }
    }

    DEVICE int row(int i) const
    {
        return first_row + int(threadIdx.x % 32 / 4) + i / 2 * STRIDE + i % 2 * 8;
    }

    DEVICE int column(int run) const
    {
        const int own = WIDTH == 4 ? threadIdx.x % 2 * 8 + (threadIdx.x & 2) * 2 : threadIdx.x % 4 * 2;
        return first_column + own + run * WIDTH / 2 * 8 + run * WIDTH % 2;
    }

    DEVICE Vector<float, WIDTH> total(int i, int run) const
    {
        Vector<float, WIDTH> result;
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++) {
            const int n = run * WIDTH + lane;
            result.lanes[lane] = finish(Format(), sums[i / 2][n / 2][i % 2 * 2 + n % 2]);
        }
        return result;
    }
};
