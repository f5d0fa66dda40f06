// A direct GEMM's product by mma.sync. Each warp holds HEIGHT × BREADTH of the tile's sums.

// Reads 16 positions by 16 of depth as four matrices of 8 × 8, in the order in which mma.sync takes
// its registers, so that none has to be moved: the left operand's by position first, and the
// right's by depth first.
template <class Tile, bool IS_RIGHT> struct Squares {
    unsigned own;

    DEVICE Squares(int first_position)
    {
        const unsigned lane = threadIdx.x % 32, first = lane & 8, second = lane / 16 * 8;
        own = Tile::place(first_position + (IS_RIGHT ? second : first) +
                              (Tile::ALONG_DEPTH ? lane % 8 : 0),
                          (IS_RIGHT ? first : second) + (Tile::ALONG_DEPTH ? 0 : lane % 8));
    }

    // The swizzle is linear in the bits of a place, and touches only those below 128 bytes.
    template <int COUNT> DEVICE void read(unsigned (&squares)[COUNT][4], unsigned tile, int step) const
    {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const unsigned place = Tile::place(16 * i, 16 * step);
            load_matrices<!Tile::ALONG_DEPTH>(squares[i], tile + (own ^ place % 128) + place / 128 * 128);
        }
    }
};

template <class Format, class Left, class Right, int BUFFERS, int WIDTH, int HEIGHT, int BREADTH>
struct WarpGemm : Sums<Format, HEIGHT / 16, 16, BREADTH / 8, WIDTH> {
    static constexpr int TALL = HEIGHT / 16, WIDE = BREADTH / 16, ACROSS = Right::SIZE / BREADTH;
    static constexpr int BYTES = Left::BYTES + Right::BYTES, STEPS = Left::DEPTH / 16;
    static constexpr int AHEAD = BUFFERS - 1;

    DEVICE WarpGemm()
        : WarpGemm::Sums(threadIdx.x / 32 / ACROSS * HEIGHT, threadIdx.x / 32 % ACROSS * BREADTH)
    {
    }

    // `fetch(turn, left tile, right tile)` starts a turn's copies, which beyond the last are zeros.
    // So the loop has no branch, and its copies can go between its products. Each step's operands
    // are read during the step before, across the turn's one barrier too.
    template <class Integer, class Fetch> DEVICE void run(char *scratch, Integer turns, Fetch fetch)
    {
        const unsigned start = first_buffer(scratch);
#pragma unroll 1
        for (int turn = 0; turn < AHEAD; turn++) {
            fetch(turn, Left{start + turn * BYTES}, Right{start + turn * BYTES + Left::BYTES});
            commit_copies();
        }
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
                    fetch(turn + AHEAD, Left{start + writing}, Right{start + writing + Left::BYTES});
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
