// A direct GEMM whose operands are plain matrices has the tensor memory accelerator fetch them. One
// thread asks for whole tiles, which arrive swizzled, with zeros beyond the matrix's edges.

// The driver's description of a matrix; see nnc_tensor_map.
struct alignas(128) TensorMap {
    char opaque[128];
};

// An mbarrier, which changes its phase whenever so many threads have arrived, and the bytes that
// they expect.
struct Arrival {
    unsigned address;

    DEVICE void create(int threads) const
    {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(threads) : "memory");
    }

    DEVICE void arrive() const
    {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
    }

    DEVICE void expect(int bytes) const
    {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                     : "memory");
    }

    DEVICE void wait(unsigned phase) const
    {
        unsigned done;
        do
            asm volatile("{ .reg .pred done;\n\t"
                         "mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2;\n\t"
                         "selp.u32 %0, 1, 0, done; }"
                         : "=r"(done)
                         : "r"(address), "r"(phase)
                         : "memory");
        while (!done);
    }
};

// True in one thread of a warp, and always the same one. The assembler knows that it is only one.
DEVICE bool is_elected()
{
    unsigned elected;
    asm volatile("{ .reg .pred elected;\n\t"
                 "elect.sync _|elected, 0xffffffff;\n\t"
                 "selp.u32 %0, 1, 0, elected; }"
                 : "=r"(elected));
    return elected;
}

// A tile along the depth is one box, and one across it has a box for each panel. A map of
// integers counts their bytes.
template <class Tile>
DEVICE void request_tile(unsigned tile, const TensorMap *map, int position, int depth, Arrival arrival)
{
    depth *= IS_SAME<typename Tile::Format::Value, int> ? Tile::ELEMENT : 1;
#pragma unroll
    for (int panel = 0; panel < (Tile::ALONG_DEPTH ? 1 : Tile::SIZE / 64); panel++)
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                     "[%0], [%1, {%2, %3}], [%4];"
                     :
                     : "r"(tile + Tile::place(64 * panel, 0)), "l"(map),
                       "r"(Tile::ALONG_DEPTH ? depth : position + 64 * panel),
                       "r"(Tile::ALONG_DEPTH ? position : depth), "r"(arrival.address)
                     : "memory");
}

// A thread's place in the ring of buffers. Each has an Arrival for when it is full, and one for when
// every warp that multiplies has finished with it.
template <class Left, class Right, int BUFFERS> struct Ring {
    static constexpr int BYTES = Left::BYTES + Right::BYTES;

    unsigned start, warp;
    int buffer = 0;
    unsigned phase = 0;

    // The whole block must make it. The shuffle tells the assembler that the whole warp agrees.
    DEVICE Ring(const char *scratch) : start(first_buffer(scratch)), warp(__shfl_sync(~0u, threadIdx.x / 32, 0))
    {
        if (warp == 0 && is_elected()) {
#pragma unroll
            for (int i = 0; i < BUFFERS; i++) {
                full(i).create(1);
                empty(i).create(THREADS / 32);
            }
            publish_to_wgmma();
        }
        __syncthreads();
    }

    DEVICE Arrival full(int number) const
    {
        return {start + BUFFERS * BYTES + 8 * number};
    }

    DEVICE Arrival empty(int number) const
    {
        return full(BUFFERS + number);
    }

    DEVICE void advance()
    {
        buffer = next_buffer<BUFFERS, 1>(buffer);
        phase ^= buffer == 0;
    }

    DEVICE void request(int number, int turn, const TensorMap *left, int first_row, const TensorMap *right,
                        int first_column) const
    {
        const unsigned tiles = start + number * BYTES;
        full(number).expect(BYTES);
        request_tile<Left>(tiles, left, first_row, turn * Left::DEPTH, full(number));
        request_tile<Right>(tiles + Left::BYTES, right, first_column, turn * Left::DEPTH, full(number));
    }

    // Starts a turn's products, and waits for those of the turn before.
    template <class Product> DEVICE void multiply(Product &gemm) const
    {
        full(buffer).wait(phase);
        gemm.start_products(start + buffer * BYTES);
        gemm.template wait_for_products<1>();
    }

    // For a block that has one tile. Its first warp fills a buffer again after a barrier.
    template <class Product>
    DEVICE void run(Product &gemm, int turns, const TensorMap *left, int first_row, const TensorMap *right, int first_column)
    {
        if (warp == 0 && is_elected())
#pragma unroll 1
            for (int turn = 0; turn < BUFFERS - 1 && turn < turns; turn++)
                request(turn, turn, left, first_row, right, first_column);
        int idle = BUFFERS - 1;
        pin(gemm.sums);
#pragma unroll 1
        for (int turn = 0; turn < turns; turn++) {
            multiply(gemm);
            __syncthreads();
            if (warp == 0 && turn + BUFFERS - 1 < turns && is_elected())
                request(idle, turn + BUFFERS - 1, left, first_row, right, first_column);
            idle = buffer;
            advance();
        }
        gemm.template wait_for_products<0>();
    }

    // ---- For a block that takes tile after tile, and has a third warpgroup as its producer ----
    //
    // The ring goes on turning from one tile to the next, so it fills during the epilogue. The block
    // starts with 168 registers for each thread, and the producer gives most of its own to the others.

    DEVICE bool is_producer() const
    {
        return warp >= THREADS / 32;
    }

    // Returns whether this is the one thread that has work.
    DEVICE bool become_producer() const
    {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        return warp == THREADS / 32 && is_elected();
    }

    DEVICE void become_consumer() const
    {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    }

    // The first time round, it waits for the phase before the first, which counts as over.
    DEVICE void produce(int turns, const TensorMap *left, int first_row, const TensorMap *right, int first_column)
    {
#pragma unroll 1
        for (int turn = 0; turn < turns; turn++) {
            empty(buffer).wait(phase ^ 1);
            request(buffer, turn, left, first_row, right, first_column);
            advance();
        }
    }

    template <class Product> DEVICE void consume(Product &gemm, int turns)
    {
        const bool speaks = threadIdx.x % 32 == 0; // for its warp
        int before = 0;
        pin(gemm.sums);
#pragma unroll 1
        for (int turn = 0; turn < turns; turn++) {
            multiply(gemm);
            if (turn > 0 && speaks)
                empty(before).arrive();
            before = buffer;
            advance();
        }
        gemm.template wait_for_products<0>();
        if (turns > 0 && speaks)
            empty(before).arrive();
    }
};
