// A direct GEMM's product by mma.sync. Each warp holds HEIGHT × BREADTH of the tile's sums.

// Reads 16 positions by two chunks of depth as four matrices of 8 by one chunk, in the order in which
// mma.sync takes its registers, so that none has to be moved: the left operand's by position first,
// and the right's by depth first.
template <class Tile, bool IS_RIGHT> struct Squares {
    // ldmatrix can transpose 16-bit elements only.
    static constexpr bool AS_MATRICES = Tile::ALONG_DEPTH || Tile::ELEMENT == 2;

    unsigned own;

    static DEVICE unsigned place(int position, int depth, int matrix)
    {
        return Tile::place(position + (IS_RIGHT ? matrix / 2 : matrix % 2) * 8,
                           depth + (IS_RIGHT ? matrix % 2 : matrix / 2) * Tile::CHUNK);
    }

    DEVICE Squares(int first)
    {
        const unsigned lane = threadIdx.x % 32;
        own = !AS_MATRICES        ? place(first + lane / 4, lane % 4, 0)
              : Tile::ALONG_DEPTH ? place(first + lane % 8, 0, lane / 8)
                                  : place(first, lane % 8, lane / 8);
    }

    template <int COUNT> DEVICE void read(unsigned (&squares)[COUNT][4], unsigned tile, int step) const
    {
#pragma unroll
        for (int n = 0; n < 4 * COUNT; n += AS_MATRICES ? 4 : 1) {
            const unsigned address = tile + combine_places(own, place(n / 4 * 16, step * 2 * Tile::CHUNK, n % 4));
            if constexpr (AS_MATRICES)
                load_matrices<!Tile::ALONG_DEPTH>(squares[n / 4], address);
            else
                squares[n / 4][n % 4] = *(const unsigned *)__cvta_shared_to_generic(address);
        }
    }

    // A copy cannot round, so tf32 is rounded here.
    template <int COUNT> static DEVICE void round(unsigned (&squares)[COUNT][4])
    {
#pragma unroll
        for (int n = 0; n < (IS_SAME<typename Tile::Format, Tf32> ? 4 * COUNT : 0); n++)
            squares[n / 4][n % 4] = Tf32::round(__uint_as_float(squares[n / 4][n % 4]));
    }
};

template <class Left, class Right, int BUFFERS, int WIDTH, int HEIGHT, int BREADTH>
struct WarpGemm : Sums<typename Left::Format, HEIGHT / 16, 16, BREADTH / 8, WIDTH> {
    typedef typename Left::Format Format;
    static constexpr int TALL = HEIGHT / 16, WIDE = BREADTH / 16, ACROSS = Right::SIZE / BREADTH;
    static constexpr int BYTES = Left::BYTES + Right::BYTES, AHEAD = BUFFERS - 1;
    static constexpr int STEPS = Left::DEPTH / (2 * Left::CHUNK);

    DEVICE WarpGemm()
        : WarpGemm::Sums(threadIdx.x / 32 / ACROSS * HEIGHT, threadIdx.x / 32 % ACROSS * BREADTH)
    {
    }

    // The loop has no branch, so that its copies can go between its products. Each step's operands
    // are read during the step before, across the turn's one barrier too.
    template <class Integer, class Fetch> DEVICE void run(char *scratch, Integer turns, Fetch fetch)
    {
        const unsigned start = first_buffer(scratch);
        fetch_ahead<Left, Right, AHEAD>(start, fetch);
        const Squares<Left, false> rows(this->first_row);
        const Squares<Right, true> columns(this->first_column);
        unsigned left[2][TALL][4], right[2][WIDE][4];
        unsigned reading = 0, writing = AHEAD * BYTES;
        wait_for_copies<AHEAD - 1>();
        __syncthreads();
        rows.read(left[0], start, 0);
        columns.read(right[0], start + Left::BYTES, 0);
#pragma unroll 1
        for (Integer turn = 0; turn < turns; turn++)
#pragma unroll
            for (int step = 0; step < STEPS; step++) {
                const int next = (step + 1) % STEPS;
                if (next == 0) {
                    await_copies<AHEAD - 1>();
                    __syncthreads();
                    writing = reading;
                    reading = next_buffer<BUFFERS, BYTES>(reading);
                }
                rows.read(left[next % 2], start + reading, next);
                columns.read(right[next % 2], start + reading + Left::BYTES, next);
                if (step == 0)
                    fetch_turn<Left, Right>(start + writing, turn + AHEAD, fetch);
                rows.round(left[step % 2]);
                columns.round(right[step % 2]);
#pragma unroll
                for (int n = 0; n < TALL * 2 * WIDE; n++) {
                    const int i = n / (2 * WIDE), j = n % (2 * WIDE);
                    const unsigned *pair = right[step % 2][j / 2] + j % 2 * 2;
                    mma(Format(), this->sums[i][j], left[step % 2][i], pair[0], pair[1]);
                }
            }
        wait_for_copies<0>();
    }
};
