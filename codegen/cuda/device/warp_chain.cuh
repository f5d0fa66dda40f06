// A warp takes a strip of 16 rows through a chain of narrow layers, with their values in registers.
//
// Everything comes in squares of 16 × 16, of which thread 4g + t has the lines 2g and 2g + 1, and in
// each the columns 4t to 4t + 3. `mma` would deal them otherwise, but it does not mind the order of
// lines or terms as long as all its operands agree. In this order a product's sums are the next
// one's left operand as they are, and a thread moves its columns as one vector.
//
// A thread's share of a strip is an array [half][own]: its two rows, and four columns of each square.

constexpr int WARPS = THREADS / 32;

DEVICE int own_line(int half)
{
    return threadIdx.x % 32 / 4 * 2 + half;
}

DEVICE int own_column(int own)
{
    return own / 4 * 16 + threadIdx.x % 4 * 4 + own % 4;
}

template <int WIDTH, class T> DEVICE Vector<T, WIDTH> lanes_from(const T *values)
{
    Vector<T, WIDTH> vector;
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++)
        vector.lanes[lane] = values[lane];
    return vector;
}

template <int WIDTH, class T> DEVICE void lanes_to(T *values, Vector<T, WIDTH> vector)
{
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++)
        values[lane] = vector.lanes[lane];
}

// The same number, of which the compiler knows nothing. It would otherwise keep an input in
// registers from its layer to its gradient, and spill.
DEVICE int afresh(int row)
{
    asm volatile("" : "+r"(row));
    return row;
}

// A relu in one instruction.
DEVICE float rectify(float value)
{
    asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(value));
    return value;
}

// A value that waits in shared memory for its gradient, where only its own thread reads it. Points
// count through both halves.
DEVICE float *parked(int offset, int point)
{
    return (float *)(shared + offset) + (point / 4 * THREADS + threadIdx.x) * 4 + point % 4;
}

template <int OWN> DEVICE void park(int offset, const float (&values)[2][OWN])
{
#pragma unroll
    for (int point = 0; point < 2 * OWN; point += 4)
        store(parked(offset, point), lanes_from<4>(&values[point / OWN][point % OWN]));
    asm volatile("" ::: "memory"); // or the compiler would read the registers instead
}

// Gives each of the four threads that share a row the combination of their values.
template <Combiner HOW, class T> DEVICE void combine_row(Vector<T, 1> &value)
{
#pragma unroll
    for (int distance = 1; distance < 4; distance *= 2)
        value.lanes[0] =
            combine<HOW, T>(value.lanes[0], __shfl_xor_sync(~0u, value.lanes[0], distance));
}

// ---- Products ----

// A thread's share of a square of operands. Offsets are bytes into shared memory.
template <class Format> struct Square {
    static constexpr int PACKED = Format::PACKED, WORDS = 4 / PACKED, BYTES = 1024 / PACKED;

    unsigned words[2][WORDS];

    template <int OWN> static DEVICE Square round(const float (&values)[2][OWN], int number)
    {
        Square square;
#pragma unroll
        for (int i = 0; i < 2 * WORDS; i++) {
            Vector<float, PACKED> operands;
#pragma unroll
            for (int k = 0; k < PACKED; k++)
                operands.lanes[k] = values[i / WORDS][4 * number + i % WORDS + 2 * k];
            square.words[i / WORDS][i % WORDS] = pack(Format(), operands);
        }
        return square;
    }

    // Of a 32-bit operand in shared memory. Neither `put` nor `get` has a conflict.
    static DEVICE int place(int line, int column)
    {
        return (line % 2 * 128 + line / 2 * 16 + column) ^ (line / 4 * 8);
    }

    // Makes one of the thread's lines the first or the second of its lines there. In 16 bits, the
    // same word of all threads makes one of ldmatrix's matrices.
    DEVICE void put_line(int offset, int half, int half_there) const
    {
        unsigned *const to = (unsigned *)(shared + offset);
        if constexpr (PACKED == 1)
            store(to + place(own_line(half_there), own_column(0)), lanes_from<4>(words[half]));
        else
#pragma unroll
            for (int word = 0; word < 2; word++)
                to[(half_there * 2 + word) * 32 + threadIdx.x % 32] = words[half][word];
    }

    DEVICE void put(int offset) const
    {
        put_line(offset, 0, 0);
        put_line(offset, 1, 1);
    }

    // The words arrive in the order in which `mma` takes that operand, so none has to be moved.
    template <bool TRANSPOSED, bool IS_RIGHT> static DEVICE Square get(int offset)
    {
        Square square;
        if constexpr (PACKED == 2) {
            const int lane = threadIdx.x % 32;
            const int matrix = TRANSPOSED == IS_RIGHT ? lane / 8 % 2 * 2 + lane / 16 : lane / 8;
            const unsigned line = __cvta_generic_to_shared(shared + (matrix * 8 + lane % 8) * 16);
            unsigned matrices[4];
            load_matrices<TRANSPOSED>(matrices, line + offset);
#pragma unroll
            for (int i = 0; i < 4; i++)
                square.words[IS_RIGHT ? i / 2 : i % 2][IS_RIGHT ? i % 2 : i / 2] = matrices[i];
        } else {
            asm volatile("" ::: "memory"); // or the weights would all be read before the loop
            constexpr int LENGTH = TRANSPOSED ? 2 : 4;
#pragma unroll
            for (int i = 0; i < 8 / LENGTH; i++) {
                const int at = TRANSPOSED ? place(own_column(i), own_line(0))
                                          : place(own_line(i), own_column(0));
                const auto vector = load<LENGTH>((const unsigned *)(shared + offset) + at);
#pragma unroll
                for (int k = 0; k < LENGTH; k++)
                    square.words[TRANSPOSED ? k : i][TRANSPOSED ? i : k] = vector.lanes[k];
            }
        }
        return square;
    }

    // Adds this square times the transpose of `right` to the sums' square of that number.
    template <int OWN> DEVICE void multiply(float (&sums)[2][OWN], int number, Square right) const
    {
#pragma unroll
        for (int word = 0; word < WORDS; word += 2)
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const unsigned left[4] = {words[0][word], words[1][word], words[0][word + 1],
                                          words[1][word + 1]};
                float some[4];
#pragma unroll
                for (int n = 0; n < 4; n++)
                    some[n] = sums[n / 2][4 * number + half + n % 2 * 2];
                mma(Format(), some, left, right.words[half][word], right.words[half][word + 1]);
#pragma unroll
                for (int n = 0; n < 4; n++)
                    sums[n / 2][4 * number + half + n % 2 * 2] = some[n];
            }
    }
};

// A strip times the weights, whose squares lie in shared memory line by line. Their lines are the
// result's columns, or the terms if they are TRANSPOSED.
//
// Going term by term has the most independent products. Finishing the sums SQUARE_BY_SQUARE lets each
// take the registers of what the epilogue combines it with.
template <class Format, bool TRANSPOSED, bool SQUARE_BY_SQUARE, int TERMS, int OWN>
DEVICE void multiply_strip(float (&sums)[2][OWN], const float (&left)[2][TERMS], int weights)
{
    typedef Square<Format> Operand;
    constexpr int DEEP = TERMS / 4, WIDE = OWN / 4;
    Operand factors[DEEP];
#pragma unroll
    for (int i = 0; i < DEEP * WIDE; i++) {
        const int k = SQUARE_BY_SQUARE ? i % DEEP : i / WIDE, j = SQUARE_BY_SQUARE ? i / DEEP : i % WIDE;
        if (j == 0)
            factors[k] = Operand::round(left, k);
        const int number = TRANSPOSED ? k * WIDE + j : j * DEEP + k;
        factors[k].multiply(sums, j, Operand::template get<TRANSPOSED, true>(weights + number * Operand::BYTES));
    }
#pragma unroll
    for (int i = 0; i < 2 * OWN; i++)
        sums[i / OWN][i % OWN] = finish(Format(), sums[i / OWN][i % OWN]);
}

// ---- Sums over the rows, which grow from strip to strip ----

// A weight's gradient, of LINES × COLUMNS squares: too many for each warp to have all. So the warps
// show each other their strips, and each sums TALL × WIDE squares over all of them.
//
// In tf32 that takes two turns, to fit in the same shared memory. Each warp then shows half its rows
// at a time, and two warps fill one strip.
template <class Format, int LINES, int COLUMNS, int TALL, int WIDE> struct Gradient {
    typedef Square<Format> Operand;
    static constexpr int DOWN = (LINES + TALL - 1) / TALL, ACROSS = (COLUMNS + WIDE - 1) / WIDE;
    static constexpr int TURNS = 2 / Format::PACKED;

    float sums[TALL][2][4 * WIDE] = {};

    // Of the warp's squares. Some lie beyond the matrix if it does not divide evenly.
    static DEVICE int first_line()
    {
        return threadIdx.x / 32 / ACROSS * TALL;
    }

    static DEVICE int first_column()
    {
        return threadIdx.x / 32 % ACROSS * WIDE;
    }

    static DEVICE int square(int exchange, int strip, int number)
    {
        return exchange + (strip * (LINES + COLUMNS) + number) * Operand::BYTES;
    }

    template <int OWN> static DEVICE void show(int exchange, int turn, int first, const float (&values)[2][OWN])
    {
        const int warp = threadIdx.x / 32;
#pragma unroll
        for (int i = 0; i < OWN / 4; i++)
            if constexpr (TURNS == 1)
                Operand::round(values, i).put(square(exchange, warp, first + i));
            else
                Operand::round(values, i).put_line(square(exchange, warp / 2, first + i), turn, warp % 2);
    }

    // The first barrier waits for the warps that still read what was shown before.
    DEVICE void add(int exchange, const float (&left)[2][4 * LINES], const float (&right)[2][4 * COLUMNS])
    {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            __syncthreads();
            show(exchange, turn, 0, left);
            show(exchange, turn, LINES, right);
            __syncthreads();
            add_shown(exchange);
        }
    }

    DEVICE void add_shown(int exchange)
    {
        if (DOWN * ACROSS < WARPS && threadIdx.x / 32 >= DOWN * ACROSS)
            return;
        // Unrolled whole, its operands would wait in registers for products that the assembler puts off.
#pragma unroll(4 / TURNS / TURNS)
        for (int strip = 0; strip < WARPS / TURNS; strip++) {
            Operand right[WIDE];
#pragma unroll
            for (int j = 0; j < WIDE; j++) {
                const int column = first_column() + j;
                right[j] = Operand::template get<true, true>(square(
                    exchange, strip, LINES + (COLUMNS % WIDE ? nnc_minimum(column, COLUMNS - 1) : column)));
            }
#pragma unroll
            for (int i = 0; i < TALL; i++) {
                const int line = first_line() + i;
                const Operand left = Operand::template get<true, false>(
                    square(exchange, strip, LINES % TALL ? nnc_minimum(line, LINES - 1) : line));
#pragma unroll
                for (int j = 0; j < WIDE; j++)
                    left.multiply(sums[i], j, right[j]);
            }
        }
    }

    template <int WIDTH> DEVICE Vector<float, WIDTH> total(int square, int half, int own) const
    {
        Vector<float, WIDTH> vector;
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++)
            vector.lanes[lane] = finish(Format(), sums[square][half][own + lane]);
        return vector;
    }
};

// Sums in f32, such as a bias's gradient or a loss: LINES of them for each column of SQUARES
// squares. With no squares there are just LINES, and the four threads of a row have different terms
// if it is SPREAD, and otherwise the same.
template <int LINES, int SQUARES, bool SPREAD> struct RowSums {
    static constexpr int KEPT = SQUARES ? SQUARES : 1, PITCH = SQUARES ? 16 * SQUARES : 1;

    float sums[LINES][KEPT] = {};

    // Two threads swap halves of their terms, so that each has fewer sums to keep.
    static DEVICE float halve(float low, float high, int distance)
    {
        const bool upper = threadIdx.x & distance;
        return (upper ? high : low) + __shfl_xor_sync(~0u, upper ? low : high, distance);
    }

    DEVICE void add(int line, const float *terms)
    {
#pragma unroll
        for (int i = 0; i < KEPT; i++, terms += 4)
            if constexpr (SQUARES)
                sums[line][i] += halve(halve(terms[0], terms[2], 16), halve(terms[1], terms[3], 16), 8);
            else
                sums[line][i] += terms[0];
    }

    // After a barrier, `total` has the block's sums.
    DEVICE void publish(char *memory) const
    {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int i = 0; i < LINES * KEPT; i++) {
            float sum = sums[i / KEPT][i % KEPT];
#pragma unroll
            for (int distance = SPREAD ? 1 : 4; distance < (SQUARES ? 8 : 32); distance *= 2)
                sum += __shfl_xor_sync(~0u, sum, distance);
            const int column = SQUARES ? own_column(4 * (i % KEPT)) + lane / 8 : 0;
            if (SQUARES ? lane / 4 % 2 == 0 : lane == 0)
                ((float *)memory)[(threadIdx.x / 32 * LINES + i / KEPT) * PITCH + column] = sum;
        }
    }

    static DEVICE float total(const char *memory, int line, int column)
    {
        float sum = 0;
#pragma unroll
        for (int warp = 0; warp < WARPS; warp++)
            sum += ((const float *)memory)[(warp * LINES + line) * PITCH + column];
        return sum;
    }
};
