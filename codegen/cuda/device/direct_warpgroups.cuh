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
        for (int depth = 0; depth < Left::DEPTH; depth += 16)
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
