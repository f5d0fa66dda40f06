// A direct GEMM whose operands are plain matrices has the tensor memory accelerator fetch them. One
// thread asks for whole tiles, which arrive swizzled, with zeros beyond the matrix's edges.

// The driver's description of a matrix; see nnc_tensor_map.
struct alignas(128) TensorMap {
    char opaque[128];
};

// An mbarrier, which changes its phase whenever one buffer's tiles have arrived.
struct Arrival {
    unsigned address;

    DEVICE void create() const
    {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(address) : "memory");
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

// A tile along the depth is one box, and one across it has a box for each panel.
template <class Tile>
DEVICE void request_tile(unsigned tile, const TensorMap *map, int position, int depth, Arrival arrival)
{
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

// A buffer is filled again as soon as both groups have finished the products that read it.
template <class Left, class Right, int BUFFERS, class Product>
DEVICE void run_from_maps(Product &gemm, char *scratch, int turns, const TensorMap *left, int first_row,
                          const TensorMap *right, int first_column)
{
    const unsigned start = first_buffer(scratch);
    const auto arrival = [&](int buffer) { return Arrival{start + BUFFERS * Product::BYTES + 8 * buffer}; };
    const auto request = [&](int turn, int buffer) {
        const unsigned tiles = start + buffer * Product::BYTES;
        arrival(buffer).expect(Product::BYTES);
        request_tile<Left>(tiles, left, first_row, turn * Left::DEPTH, arrival(buffer));
        request_tile<Right>(tiles + Left::BYTES, right, first_column, turn * Left::DEPTH, arrival(buffer));
    };
    const bool in_first_warp = __shfl_sync(~0u, threadIdx.x, 0) == 0;
    if (in_first_warp && is_elected()) {
#pragma unroll
        for (int buffer = 0; buffer < BUFFERS; buffer++)
            arrival(buffer).create();
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
    if (in_first_warp && is_elected())
#pragma unroll 1
        for (int turn = 0; turn < BUFFERS - 1 && turn < turns; turn++)
            request(turn, turn);
    int buffer = 0, idle = BUFFERS - 1;
    unsigned phase = 0;
    pin(gemm.sums);
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++) {
        arrival(buffer).wait(phase);
        gemm.start_products(start + buffer * Product::BYTES);
        gemm.template wait_for_products<1>();
        __syncthreads();
        if (in_first_warp && turn + BUFFERS - 1 < turns && is_elected())
            request(turn + BUFFERS - 1, idle);
        idle = buffer;
        buffer = next_buffer<BUFFERS, 1>(buffer);
        phase ^= buffer == 0;
    }
    gemm.template wait_for_products<0>();
}
