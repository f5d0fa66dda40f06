// The tiles and the product of an implicit GEMM on tensor cores.

// ---- Tiles ----

// Where an element lies among lines of LENGTH, arranged so that the same UNIT bytes of neighbouring
// lines fall into different banks.
template <class T, int LENGTH, int UNIT> DEVICE int swizzled(unsigned line, unsigned element)
{
    constexpr int BYTES = LENGTH * sizeof(T) < 128 ? LENGTH * sizeof(T) : 128;
    return (line * LENGTH + element) ^ (line * BYTES / 128 % (BYTES / UNIT) * (UNIT / sizeof(T)));
}

template <class T> constexpr bool IS_FLOAT = false;
template <> constexpr bool IS_FLOAT<float> = true;

// Operands are rounded as they enter the tile. If its elements are floats, as those of a copied
// tile must be, they are rounded as they are read instead.
template <class Format_, class Element_, int SIZE, int DEPTH, bool ALONG_DEPTH, int WIDTH>
struct MmaTile : Fetches<typename Format_::Value, SIZE, DEPTH, ALONG_DEPTH, WIDTH> {
    typedef Format_ Format;
    typedef Element_ Element;
    static constexpr int PACKED = Format::PACKED;
    static constexpr bool ROUNDED = !IS_FLOAT<Element>;
    // Whether a register takes eight bytes of the tile.
    static constexpr bool WIDE = sizeof(Element) * PACKED == 8;
    // ldmatrix can transpose 16-bit elements only.
    static constexpr bool AS_MATRICES =
        __CUDA_ARCH__ >= 800 && !WIDE && (ALONG_DEPTH || PACKED == 2);

    static DEVICE int place(unsigned position, unsigned depth)
    {
        constexpr int UNIT = WIDE || (!ALONG_DEPTH && PACKED == 1) ? 32 : 16;
        if constexpr (ALONG_DEPTH)
            return swizzled<Element, DEPTH, UNIT>(position, depth);
        else if constexpr (WIDE) // a warp reads every other line
            return (depth * SIZE + position) ^ (depth / 2 % 4 * 8);
        else
            return swizzled<Element, SIZE, UNIT>(depth, position);
    }

    static DEVICE void put(Element *target, Vector<typename Format::Value, WIDTH> values)
    {
        if constexpr (!ROUNDED) {
            store(target, values);
        } else if constexpr (WIDTH < PACKED) {
            *target = Format::round(values.lanes[0]);
        } else {
            Vector<unsigned, WIDTH / PACKED> registers;
#pragma unroll
            for (int i = 0; i < WIDTH / PACKED; i++)
                registers.lanes[i] = pack(Format(), load<PACKED>(values.lanes + i * PACKED));
            if constexpr (sizeof registers == 8) // NVRTC would at times split the pair
                asm volatile("st.shared.v2.b32 [%0], {%1, %2};"
                             :
                             : "r"(shared_address(target, 0)), "r"(registers.lanes[0]), "r"(registers.lanes[1])
                             : "memory");
            else
                store((unsigned *)target, registers);
        }
    }

    DEVICE void stash(Element *tile) const
    {
#pragma unroll
        for (int fetch = 0; fetch < this->FETCHES; fetch++)
            if (this->has(fetch))
                put(tile + place(this->position(fetch), this->depth(fetch)), this->fetched[fetch]);
    }

    static DEVICE unsigned read_register(const Element *tile, int position, int depth)
    {
        Vector<Element, PACKED> elements;
        if constexpr (ALONG_DEPTH)
            elements = load<PACKED>(tile + place(position, depth));
        else
#pragma unroll
            for (int i = 0; i < PACKED; i++)
                elements.lanes[i] = tile[place(position, depth + i)];
        if constexpr (ROUNDED)
            return join(elements);
        else
            return pack(Format(), elements);
    }

    // Reads 16 positions by one step of depth as four matrices of 8 positions by half a step. They
    // come in the order in which mma.sync takes its registers, so that none has to be moved: the
    // left operand's by position first, and the right's by depth first.
    template <bool IS_RIGHT>
    static DEVICE void read(unsigned (&matrices)[4], const Element *tile, int position, int depth)
    {
        const unsigned lane = threadIdx.x % 32;
        if constexpr (AS_MATRICES) {
            const unsigned first = lane / 8 % 2, second = lane / 16;
            position += (IS_RIGHT ? second : first) * 8 + (ALONG_DEPTH ? lane % 8 : 0);
            depth += (IS_RIGHT ? first : second) * 4 * PACKED + (ALONG_DEPTH ? 0 : lane % 8);
            load_matrices<!ALONG_DEPTH>(matrices, shared_address(tile, place(position, depth)));
            if constexpr (!ROUNDED)
#pragma unroll
                for (int i = 0; i < 4; i++)
                    matrices[i] = Format::round(__uint_as_float(matrices[i]));
        } else {
#pragma unroll
            for (int i = 0; i < 4; i++)
                matrices[i] = read_register(tile, position + (IS_RIGHT ? i / 2 : i % 2) * 8 + lane / 4,
                                            depth + ((IS_RIGHT ? i % 2 : i / 2) * 4 + lane % 4) * PACKED);
        }
    }
};

// ---- The product ----

// As Gemm, but the unit is a warp, which holds squares of 16 × 16 sums, 2 × 4 of each in a thread.
template <class Left, class Right, int HEIGHT, int BREADTH, int PASSES>
struct Mma : Buffers<Left, Right> {
    typedef typename Left::Format Format;
    typedef typename Format::Value Sum;
    static constexpr int ROWS = Left::SIZE, COLUMNS = Right::SIZE, DEPTH = Left::DEPTH;
    static constexpr int STRIP = ROWS / PASSES, STEP = 8 * Format::PACKED;
    static constexpr int TALL = HEIGHT / 2, WIDE = BREADTH / 4; // squares in a warp
    static constexpr int DOWN = ROWS / (16 * TALL), ACROSS = COLUMNS / (16 * WIDE); // warps
    static constexpr int SLICES = THREADS / 32 / (DOWN * ACROSS);

    Sum *memory;
    Sum sums[TALL][2 * WIDE][4];

    DEVICE Mma(char *scratch) : Buffers<Left, Right>{scratch}, memory((Sum *)scratch), sums{}
    {
    }

    static DEVICE int slice()
    {
        return threadIdx.x / (32 * DOWN * ACROSS);
    }

    // The first row of the warp's square i, and the first column of its half square j.
    static DEVICE int first_row(int i)
    {
        return (i * DOWN + threadIdx.x / (32 * ACROSS) % DOWN) * 16;
    }

    static DEVICE int first_column(int j)
    {
        return threadIdx.x / 32 % ACROSS * (16 * WIDE) + j * 8;
    }

    // Where the thread's sum n lies in a half square.
    static DEVICE int own_row(int n)
    {
        return n / 2 * 8 + threadIdx.x % 32 / 4;
    }

    static DEVICE int own_column(int n)
    {
        return threadIdx.x % 4 * 2 + n % 2;
    }

    DEVICE void add_step(int turn, int depth)
    {
        unsigned left[TALL][4], right[WIDE][4];
#pragma unroll
        for (int i = 0; i < TALL; i++)
            Left::template read<false>(left[i], this->left_tile(turn), first_row(i), depth);
#pragma unroll
        for (int j = 0; j < WIDE; j++)
            Right::template read<true>(right[j], this->right_tile(turn), first_column(2 * j), depth);
#pragma unroll
        for (int i = 0; i < TALL; i++)
#pragma unroll
            for (int j = 0; j < 2 * WIDE; j++)
                mma(Format(), sums[i][j], left[i], right[j / 2][j % 2 * 2], right[j / 2][j % 2 * 2 + 1]);
    }

    DEVICE void multiply(int turn)
    {
#pragma unroll 2
        for (int step = 0; step < DEPTH; step += SLICES * STEP)
            add_step(turn, step + slice() * STEP);
    }

    static DEVICE int place(unsigned row, unsigned column)
    {
        return swizzled<Sum, COLUMNS, 32>(row, column);
    }

    DEVICE void publish(int pass)
    {
#pragma unroll
        for (int sum = 0; sum < HEIGHT * BREADTH; sum += 2) {
            const int i = sum / (8 * WIDE), j = sum / 4 % (2 * WIDE), n = sum % 4;
            const int row = slice() * STRIP + first_row(i % (TALL / PASSES)) + own_row(n);
            if (i / (TALL / PASSES) == pass)
                store(memory + place(row, first_column(j) + own_column(n)),
                      Vector<Sum, 2>{
                          {finish(Format(), sums[i][j][n]), finish(Format(), sums[i][j][n + 1])}});
        }
    }
};
