// A direct GEMM's product in single precision. Each warp holds HEIGHT × BREADTH of the tile's sums,
// and each of its 8 × 4 threads squares of 4 × 4.

// Reads four depths of COUNT positions, which come in runs of four, STRIDE apart.
template <class Tile, int STRIDE, int COUNT>
DEVICE void read_runs(float (&values)[COUNT][4], unsigned tile, int first_position, int depth)
{
    const unsigned own = Tile::place(first_position, 0) ^ Tile::place(0, depth);
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const int run = i / 4 * STRIDE;
        const unsigned place = Tile::ALONG_DEPTH ? Tile::place(run + i % 4, 0) : Tile::place(run, i % 4);
        const auto chunk = load<4>((const float *)__cvta_shared_to_generic(tile + combine_places(own, place)));
#pragma unroll
        for (int j = 0; j < 4; j++)
            values[Tile::ALONG_DEPTH ? i : i / 4 * 4 + j][Tile::ALONG_DEPTH ? j : i % 4] = chunk.lanes[j];
    }
}

template <class Left, class Right, int BUFFERS, int WIDTH, int HEIGHT, int BREADTH> struct LaneGemm {
    static constexpr int ROWS = HEIGHT / 8, COLUMNS = BREADTH / 4, RUNS = COLUMNS / WIDTH;
    static constexpr int ACROSS = Right::SIZE / BREADTH;
    static constexpr int BYTES = Left::BYTES + Right::BYTES, AHEAD = BUFFERS - 1;

    float sums[ROWS][COLUMNS] = {};

    DEVICE void multiply(unsigned buffer)
    {
#pragma unroll 1
        for (int depth = 0; depth < Left::DEPTH; depth += 4) {
            float left[ROWS][4], right[COLUMNS][4];
            read_runs<Left, 32>(left, buffer, row(0), depth);
            read_runs<Right, 16>(right, buffer + Left::BYTES, column(0), depth);
#pragma unroll
            for (int term = 0; term < 4 * ROWS * COLUMNS; term++) {
                const int k = term / (ROWS * COLUMNS), i = term / COLUMNS % ROWS, j = term % COLUMNS;
                sums[i][j] = fma(left[i][k], right[j][k], sums[i][j]);
            }
        }
    }

    // As WarpGemm's.
    template <class Integer, class Fetch> DEVICE void run(char *scratch, Integer turns, Fetch fetch)
    {
        const unsigned start = first_buffer(scratch);
        fetch_ahead<Left, Right, AHEAD>(start, fetch);
        unsigned reading = 0, writing = AHEAD * BYTES;
#pragma unroll 1
        for (Integer turn = 0; turn < turns; turn++) {
            wait_for_copies<AHEAD - 1>();
            __syncthreads();
            fetch_turn<Left, Right>(start + writing, turn + AHEAD, fetch);
            commit_copies();
            multiply(start + reading);
            writing = reading;
            reading = next_buffer<BUFFERS, BYTES>(reading);
        }
        wait_for_copies<0>();
    }

    // The rest is as in Sums.
    DEVICE void form_runs()
    {
    }

    static DEVICE int row(int i)
    {
        return int(threadIdx.x / 32 / ACROSS * HEIGHT + threadIdx.x % 32 / 4 * 4) + i / 4 * 32 + i % 4;
    }

    static DEVICE int column(int run)
    {
        return int(threadIdx.x / 32 % ACROSS * BREADTH + threadIdx.x % 4 * 4) + run * WIDTH / 4 * 16 + run * WIDTH % 4;
    }

    DEVICE Vector<float, WIDTH> total(int i, int run) const
    {
        Vector<float, WIDTH> result;
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++)
            result.lanes[lane] = sums[i][run * WIDTH + lane];
        return result;
    }
};
