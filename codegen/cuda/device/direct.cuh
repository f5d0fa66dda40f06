// A direct GEMM: operands are copied straight to shared memory, and the sums leave straight from
// registers. This is what its products share; the files direct_*.cuh have those.

// The format of operands that are not rounded.
struct Exact {
    typedef float Value, Bits;
};

// One operand's tile, of SIZE positions by DEPTH. It lies in lines of 64 or 128 bytes, along the
// depth or else across it in panels.
template <class Format_, int SIZE_, int DEPTH_, bool ALONG_DEPTH_, bool REREAD> struct Lines {
    typedef Format_ Format;
    static constexpr int ELEMENT = sizeof(typename Format::Bits), CHUNK = 16 / ELEMENT;
    static constexpr int SIZE = SIZE_, DEPTH = DEPTH_, BYTES = ELEMENT * SIZE * DEPTH;
    static constexpr bool ALONG_DEPTH = ALONG_DEPTH_;
    static constexpr int LENGTH = ALONG_DEPTH ? DEPTH : 128 / ELEMENT;
    static constexpr int PER_LINE = LENGTH / CHUNK, AT_ONCE = THREADS / PER_LINE;
    // A thread copies a chunk from each of its POSITIONS at each of its DEPTHS.
    static constexpr int DEPTHS = ALONG_DEPTH || DEPTH < AT_ONCE ? 1 : DEPTH / AT_ONCE;
    static constexpr int POSITION_STEP = THREADS * CHUNK * DEPTHS / DEPTH;
    static constexpr int POSITIONS = SIZE / POSITION_STEP;

    // The sums are signed, which lets the compiler move their constants into the instructions.
    static DEVICE int position(int i)
    {
        const unsigned line = threadIdx.x / PER_LINE, along = threadIdx.x % PER_LINE * CHUNK;
        return i * POSITION_STEP + int(ALONG_DEPTH ? line : line / DEPTH * LENGTH + along);
    }

    static DEVICE int depth(int k)
    {
        const unsigned line = threadIdx.x / PER_LINE, along = threadIdx.x % PER_LINE * CHUNK;
        return k * AT_ONCE + int(ALONG_DEPTH ? along : line % DEPTH);
    }

    // In bytes. Each swizzle keeps its product's reads free of bank conflicts. The last is also the
    // one that wgmma and the tensor memory accelerator expect.
    static DEVICE unsigned place(unsigned position, unsigned depth)
    {
        const unsigned plain =
            ELEMENT * (ALONG_DEPTH ? position * LENGTH + depth
                                   : (position / LENGTH * DEPTH + depth) * LENGTH + position % LENGTH);
        if constexpr (IS_SAME<Format, Exact>)
            return ALONG_DEPTH ? plain ^ position / 4 % 8 * 16 : plain;
        else if constexpr (IS_SAME<Format, Tf32> && !ALONG_DEPTH)
            return plain ^ plain / 128 % 4 * 32;
        else
            return plain ^ plain / 128 % PER_LINE * 16;
    }

    unsigned address;
    int first_start, first_shift;

    // Copies from `start` + `shift`, of which only the second changes between turns. What is not
    // `present` becomes zeros, and is not read. A turn's later copies go by their distance from its
    // first, which is the same in every turn, and often a constant.
    template <class T> DEVICE void copy(int i, int k, const T *buffer, int start, int shift, bool present)
    {
        if (i == 0 && k == 0)
            first_start = start, first_shift = shift;
        const T *first = buffer + (first_start + first_shift);
        const unsigned own = place(position(0), depth(0));
        start_copy<16, REREAD>(address + own + place(i * POSITION_STEP, k * AT_ONCE),
                               first + ((start - first_start) + (shift - first_shift)), present);
    }
};

// A thread's own place, moved by a constant one. Swizzles are linear in the bits of a place, and touch
// only those below 128 bytes. The others are added, which costs no instruction.
DEVICE unsigned combine_places(unsigned own, unsigned constant)
{
    return (own ^ constant % 128) + constant / 128 * 128;
}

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

// `fetch(turn, left tile, right tile)` starts a turn's copies, which beyond the last are zeros.
template <class Left, class Right, class Integer, class Fetch>
DEVICE void fetch_turn(unsigned buffer, Integer turn, Fetch fetch)
{
    Left left{buffer};
    Right right{buffer + Left::BYTES};
    fetch(turn, left, right);
}

template <class Left, class Right, int AHEAD, class Fetch> DEVICE void fetch_ahead(unsigned start, Fetch fetch)
{
#pragma unroll 1
    for (int turn = 0; turn < AHEAD; turn++) {
        fetch_turn<Left, Right>(start + turn * (Left::BYTES + Right::BYTES), turn, fetch);
        commit_copies();
    }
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
    typedef typename Format::Value Sum;
    static constexpr int ROWS = 2 * TALL, RUNS = 2 * BROAD / WIDTH;

    int first_row, first_column;
    Sum sums[TALL][BROAD][4];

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
            Sum(&strip)[BROAD][4] = sums[n / (2 * BROAD)];
            Sum &first = strip[n / 4 * 2 % BROAD][n % 4];
            Sum &second = strip[n / 4 * 2 % BROAD + 1][n % 4];
            const Sum traded = __shfl_xor_sync(~0u, odd ? first : second, 1);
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

    DEVICE Vector<Sum, WIDTH> total(int i, int run) const
    {
        Vector<Sum, WIDTH> result;
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++) {
            const int n = run * WIDTH + lane;
            result.lanes[lane] = finish(Format(), sums[i / 2][n / 2][i % 2 * 2 + n % 2]);
        }
        return result;
    }
};
