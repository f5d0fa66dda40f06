// A direct GEMM's product by wgmma, which only sm_90a has. Each group of four warps multiplies half
// of the tile straight from shared memory, and does not wait for it.

// A part of the tile at that address.
template <class Tile> DEVICE int64_t describe(unsigned tile, int position, int depth)
{
    return describe_lines(tile, Tile::place(position, depth), Tile::ALONG_DEPTH ? 16 : 128 * Tile::DEPTH);
}

template <class Left, class Right, int BUFFERS, int WIDTH, int HEIGHT, int BREADTH>
struct WarpgroupGemm : Sums<typename Left::Format, HEIGHT / 64, 64, BREADTH / 8, WIDTH> {
    typedef typename Left::Format Format;
    static constexpr int TALL = HEIGHT / 64, BYTES = Left::BYTES + Right::BYTES;
    static constexpr bool SIDE_BY_SIDE = HEIGHT == Left::SIZE;

    unsigned left_share, right_share; // the group's, in bytes from a buffer's start

    DEVICE WarpgroupGemm()
        : WarpgroupGemm::Sums(threadIdx.x / 32 % 4 * 16 + (SIDE_BY_SIDE ? 0 : threadIdx.x / 128 * HEIGHT),
                              SIDE_BY_SIDE ? threadIdx.x / 128 * BREADTH : 0)
    {
        // The shuffle tells the assembler that the whole warp agrees.
        const unsigned group = __shfl_sync(~0u, threadIdx.x / 128, 0);
        left_share = SIDE_BY_SIDE ? 0 : group * Left::BYTES / 2;
        right_share = Left::BYTES + (SIDE_BY_SIDE ? group * Right::BYTES / 2 : 0);
    }

    DEVICE void start_products(unsigned buffer)
    {
        begin_wgmmas();
#pragma unroll
        for (int depth = 0; depth < Left::DEPTH; depth += 2 * Left::CHUNK)
#pragma unroll
            for (int i = 0; i < TALL; i++)
                wgmma<!Left::ALONG_DEPTH, !Right::ALONG_DEPTH>(
                    Format(), this->sums[i], describe<Left>(buffer + left_share, 64 * i, depth),
                    describe<Right>(buffer + right_share, 0, depth));
        commit_wgmmas();
    }

    // Until only those of the latest PENDING turns are under way.
    template <int PENDING> DEVICE void wait_for_products()
    {
        wait_for_wgmmas<PENDING>();
        if (PENDING == 0)
            pin(this->sums);
    }

    // The tensor cores always have the next turn's products queued, so two buffers are theirs.
    template <class Integer, class Fetch> DEVICE void run(char *scratch, Integer turns, Fetch fetch)
    {
        constexpr int AHEAD = BUFFERS - 2;
        const unsigned start = first_buffer(scratch);
        fetch_ahead<Left, Right, AHEAD>(start, fetch);
        unsigned reading = 0, writing = AHEAD * BYTES;
        pin(this->sums);
#pragma unroll 1
        for (Integer turn = 0; turn < turns; turn++) {
            wait_for_copies<AHEAD - 1>();
            publish_to_wgmma();
            __syncthreads();
            start_products(start + reading);
            if (turn + AHEAD < turns)
                fetch_turn<Left, Right>(start + writing, turn + AHEAD, fetch);
            commit_copies();
            reading = next_buffer<BUFFERS, BYTES>(reading);
            writing = next_buffer<BUFFERS, BYTES>(writing);
            wait_for_products<1>();
        }
        wait_for_copies<0>();
        wait_for_products<0>();
    }
};

// In tf32, wgmma takes only lines along the depth, and cuts off the digits that it has no use for.
// So a tile that no tensor map can bring passes through registers, where it is rounded, and turned
// if it lay across the depth in memory. It has the members of Lines that say what a thread fetches.
template <int SIZE, bool FROM_ALONG_DEPTH> struct RoundedLines {
    typedef Lines<Tf32, SIZE, 32, true, false> Placed;
    // To turn them, a thread takes four neighbouring positions at neighbouring depths.
    static constexpr int DEPTHS = FROM_ALONG_DEPTH ? 1 : SIZE == 64 ? 2 : 4;
    static constexpr int POSITIONS = SIZE * 32 / (4 * THREADS * DEPTHS);

    // Threads that store together take 8 positions by half a line, which the swizzle spreads over
    // all the banks.
    static DEVICE int position(int i)
    {
        if constexpr (FROM_ALONG_DEPTH)
            return Placed::position(i);
        else
            return i * 128 + int(threadIdx.x % 128 / (32 / DEPTHS) * 8 + threadIdx.x % 2 * 4);
    }

    static DEVICE int depth(int k)
    {
        if constexpr (FROM_ALONG_DEPTH)
            return Placed::depth(k);
        else
            return k + int(threadIdx.x / 128 * 16 + threadIdx.x / 2 % (16 / DEPTHS) * DEPTHS);
    }

    Vector<float, 4> held[POSITIONS][DEPTHS];

    DEVICE void copy(int i, int k, const float *buffer, int start, int shift, bool present)
    {
        held[i][k] = present ? load<4>(buffer + (start + shift)) : Vector<float, 4>{};
    }

    DEVICE void put(unsigned tile) const
    {
        constexpr int ROWS = FROM_ALONG_DEPTH ? 1 : 4, WIDTH = FROM_ALONG_DEPTH ? 4 : DEPTHS;
        constexpr int STEP = FROM_ALONG_DEPTH ? Placed::POSITION_STEP : 128;
        const unsigned own = Placed::place(position(0), depth(0));
#pragma unroll
        for (int n = 0; n < POSITIONS * ROWS; n++) {
            const int i = n / ROWS, row = n % ROWS;
            Vector<unsigned, WIDTH> run;
#pragma unroll
            for (int k = 0; k < WIDTH; k++)
                run.lanes[k] = round_for_wgmma(FROM_ALONG_DEPTH ? held[i][0].lanes[k] : held[i][k % DEPTHS].lanes[row]);
            const unsigned address = tile + combine_places(own, Placed::place(i * STEP + row, 0));
            store((unsigned *)__cvta_shared_to_generic(address), run);
        }
    }
};

// While the tensor cores have two buffers, the threads fill the third, and load the turn after that.
template <class Left, class Right, int BUFFERS, int WIDTH, int HEIGHT, int BREADTH>
struct RoundingGemm : WarpgroupGemm<typename Left::Placed, typename Right::Placed, BUFFERS, WIDTH, HEIGHT, BREADTH> {
    template <class Integer, class Fetch> DEVICE void run(char *scratch, Integer turns, Fetch fetch)
    {
        const unsigned start = first_buffer(scratch);
        unsigned offset = 0;
        Left left;
        Right right;
        const auto put_and_fetch = [&](Integer next) {
            left.put(start + offset);
            right.put(start + offset + Left::Placed::BYTES);
            publish_to_wgmma();
            fetch(next, left, right);
        };
        fetch(0, left, right);
        put_and_fetch(1);
        pin(this->sums);
#pragma unroll 1
        for (Integer turn = 0; turn < turns; turn++) {
            __syncthreads();
            this->start_products(start + offset);
            offset = next_buffer<BUFFERS, RoundingGemm::BYTES>(offset);
            put_and_fetch(turn + 2);
            this->template wait_for_products<1>();
        }
        this->template wait_for_products<0>();
    }
};
