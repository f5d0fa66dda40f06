// The part of an implicit GEMM that is the same for every layer: tiles in shared memory and their
// product. A kernel adds how the operands are fetched, and what becomes of the sums.

// A thread's share of one operand's tile, of SIZE rows or columns by DEPTH reduced points. It is
// fetched WIDTH at a time, along the depth if that is what is contiguous in global memory.
template <class T, int SIZE_, int DEPTH_, bool ALONG_DEPTH, int WIDTH_> struct Fetches {
    static constexpr int SIZE = SIZE_, DEPTH = DEPTH_, WIDTH = WIDTH_;
    // Turns use two buffers in shared memory alternately, so one barrier a turn is enough.
    static constexpr int BUFFERS = 2;
    static constexpr int PER_LINE = (ALONG_DEPTH ? DEPTH : SIZE) / WIDTH;
    static constexpr int VECTORS = SIZE * DEPTH / WIDTH;
    static constexpr int FETCHES = (VECTORS + THREADS - 1) / THREADS;

    Vector<T, WIDTH> fetched[FETCHES];

    // Where this thread's fetch of that number lies in the tile, if it has one.
    static DEVICE bool has(int fetch)
    {
        return VECTORS % THREADS == 0 || fetch * THREADS + threadIdx.x < VECTORS;
    }

    static DEVICE int position(int fetch)
    {
        return ALONG_DEPTH ? line(fetch) : threadIdx.x % PER_LINE * WIDTH;
    }

    static DEVICE int depth(int fetch)
    {
        return ALONG_DEPTH ? threadIdx.x % PER_LINE * WIDTH : line(fetch);
    }

    static DEVICE int line(int fetch)
    {
        return fetch * (THREADS / PER_LINE) + threadIdx.x / PER_LINE;
    }
};

// Swizzles are linear in the bits of a position, so a thread's place and a constant one combine by
// exclusive or. Above the banks' 128 bytes that is a sum, which costs no instruction.
template <class T> DEVICE T *beside(T *tile, unsigned own_place, unsigned constant_place)
{
    constexpr unsigned SPAN = 128 / sizeof(T);
    return tile + (own_place ^ constant_place % SPAN) + constant_place / SPAN * SPAN;
}

// The tile lies in shared memory the way it is fetched.
template <class T, int SIZE, int DEPTH, bool ALONG_DEPTH, int WIDTH>
struct Tile : Fetches<T, SIZE, DEPTH, ALONG_DEPTH, WIDTH> {
    typedef T Element;
    static constexpr int CHUNK = 16 / sizeof(T);

    // Neighbouring threads read positions CHUNK apart. The exclusive or gives each of eight such
    // threads its own 16 bytes of the 128 that the banks span.
    static DEVICE int place(unsigned position, unsigned depth)
    {
        return ALONG_DEPTH ? (position * DEPTH + depth) ^ (position / CHUNK % 8 * CHUNK)
                           : depth * SIZE + position;
    }

    DEVICE void stash(T *tile) const
    {
#pragma unroll
        for (int fetch = 0; fetch < this->FETCHES; fetch++)
            if (this->has(fetch))
                store(tile + place(this->position(fetch), this->depth(fetch)),
                      this->fetched[fetch]);
    }

    // Reads CHUNK depths of COUNT positions, which come in runs of CHUNK spread over the tile.
    template <int COUNT>
    static DEVICE void read(T (&values)[COUNT][CHUNK], const T *tile, int reader, int depth)
    {
        const unsigned own = place(reader * CHUNK, depth);
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const int run = i / CHUNK * CHUNK, first = run * (SIZE / COUNT);
            const Vector<T, CHUNK> chunk =
                load<CHUNK>(ALONG_DEPTH ? beside(tile, own, place(first + i % CHUNK, 0))
                                        : tile + own + place(first, i % CHUNK));
#pragma unroll
            for (int j = 0; j < CHUNK; j++)
                values[ALONG_DEPTH ? i : run + j][ALONG_DEPTH ? j : i % CHUNK] = chunk.lanes[j];
        }
    }
};

// For inline PTX. Adding in 32 bits takes fewer instructions.
template <class T> DEVICE unsigned shared_address(const T *tile, int place)
{
    return (unsigned)__cvta_generic_to_shared(tile) + place * (unsigned)sizeof(T);
}

// A tile that needs no prologue goes straight to shared memory, BUFFERS - 1 turns before it is
// multiplied. If other fetches REREAD its elements, they are kept in the L1 cache too. Before
// sm_80 there is no cp.async, and it goes through registers like any other.
template <class Base, int BUFFERS_, bool REREAD> struct Copied : Base {
    typedef typename Base::Element T;
    static constexpr int BUFFERS = BUFFERS_, BYTES = Base::WIDTH * sizeof(T);

    // What is not `present` becomes zeros, and is not read.
    template <class Source> DEVICE void copy(T *tile, int fetch, const Source *source, bool present)
    {
#if __CUDA_ARCH__ >= 800
        const int place = this->place(this->position(fetch), this->depth(fetch));
        if (this->has(fetch))
            start_copy<BYTES, REREAD>(shared_address(tile, place), source, present);
#else
        this->fetched[fetch] = present ? load<Base::WIDTH>(source) : decltype(load<Base::WIDTH>(source)){};
#endif
    }

#if __CUDA_ARCH__ >= 800
    DEVICE void stash(T *) const
    {
    }
#endif
};

// Both operands' buffers. The sums take their place after the last turn.
template <class Left, class Right> struct Buffers {
    typedef typename Left::Element LeftElement;
    typedef typename Right::Element RightElement;
    char *scratch;

    DEVICE LeftElement *left_tile(unsigned turn) const
    {
        return (LeftElement *)scratch + turn % Left::BUFFERS * (Left::SIZE * Left::DEPTH);
    }

    DEVICE RightElement *right_tile(unsigned turn) const
    {
        return (RightElement *)(left_tile(0) + Left::BUFFERS * Left::SIZE * Left::DEPTH) +
               turn % Right::BUFFERS * (Right::SIZE * Right::DEPTH);
    }
};

struct Floats {
    template <class T> static DEVICE T multiply_add(T left, T right, T sum)
    {
        return fma(left, right, sum);
    }
};

// Each thread keeps HEIGHT × BREADTH sums in registers. Threads that the tile leaves over form
// further slices, which take turns along the depth. The sums leave through shared memory, in PASSES
// strips of rows, where the slices are added in order and the epilogue reads whole lines.
template <class Left, class Right, int HEIGHT, int BREADTH, int PASSES, class Format = Floats>
struct Gemm : Buffers<Left, Right> {
    typedef typename Left::Element T;
    static constexpr int ROWS = Left::SIZE, COLUMNS = Right::SIZE, DEPTH = Left::DEPTH;
    static constexpr int CHUNK = Left::CHUNK, STRIP = ROWS / PASSES;
    static constexpr int DOWN = ROWS / HEIGHT, ACROSS = COLUMNS / BREADTH;
    static constexpr int SLICES = THREADS / (DOWN * ACROSS);

    T *memory;
    Vector<T, CHUNK> sums[HEIGHT][BREADTH / CHUNK];

    DEVICE Gemm(char *scratch) : Buffers<Left, Right>{scratch}, memory((T *)scratch), sums{}
    {
    }

    DEVICE void multiply(int turn)
    {
        const unsigned thread = threadIdx.x;
#pragma unroll 1
        for (int step = 0; step < DEPTH; step += SLICES * CHUNK) {
            const int depth = step + thread / (DOWN * ACROSS) * CHUNK;
            T left[HEIGHT][CHUNK], right[BREADTH][CHUNK];
            Left::read(left, this->left_tile(turn), thread / ACROSS % DOWN, depth);
            Right::read(right, this->right_tile(turn), thread % ACROSS, depth);
            // One loop unrolls much sooner than three nested ones.
#pragma unroll
            for (int term = 0; term < CHUNK * HEIGHT * BREADTH; term++) {
                const int k = term / (HEIGHT * BREADTH), i = term / BREADTH % HEIGHT, j = term % BREADTH;
                T &sum = sums[i][j / CHUNK].lanes[j % CHUNK];
                sum = Format::multiply_add(left[i][k], right[j][k], sum);
            }
        }
    }

    // `row` counts through the slices. The exclusive or keeps narrow tiles free of bank conflicts.
    static DEVICE int place(unsigned row, unsigned column)
    {
        return (row * COLUMNS + column) ^ (row / CHUNK * ACROSS % 8 * CHUNK);
    }

    DEVICE void publish(int pass)
    {
        constexpr int RUNS = BREADTH / CHUNK;
        const unsigned thread = threadIdx.x;
        const unsigned own =
            place(thread / (DOWN * ACROSS) * STRIP + thread / ACROSS % DOWN * CHUNK,
                  thread % ACROSS * CHUNK);
#pragma unroll
        for (int chunk = 0; chunk < HEIGHT * RUNS; chunk++) {
            const int i = chunk / RUNS, run = chunk % RUNS;
            const int row = i / CHUNK * CHUNK * DOWN + i % CHUNK;
            if (row / STRIP == pass)
                store(beside(memory, own, place(row % STRIP, run * CHUNK * ACROSS)), sums[i][run]);
        }
    }
};

// Adds up the slices of the published strip, at a row within it.
template <int WIDTH, class Product> DEVICE auto published(const Product &gemm, int row, int column)
{
    auto total = load<WIDTH>(gemm.memory + gemm.place(row, column));
#pragma unroll 3
    for (int slice = 1; slice < Product::SLICES; slice++) {
        const auto next =
            load<WIDTH>(gemm.memory + gemm.place(slice * Product::STRIP + row, column));
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++)
            total.lanes[lane] += next.lanes[lane];
    }
    return total;
}
