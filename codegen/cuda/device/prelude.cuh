// What every kernel uses: arithmetic as the IR defines it, vectors, and sums over threads.

typedef unsigned char uint8_t;
typedef int int32_t;
typedef long long int64_t;

#define DEVICE __device__ __forceinline__
#undef INFINITY
#undef NAN
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)

extern __shared__ __align__(16) char shared[];

template <class A, class B> constexpr bool IS_SAME = false;
template <class A> constexpr bool IS_SAME<A, A> = true;

// ---- Indices. They have 32 bits, or 64 in a kernel for sizes that need them. ----

template <class A, class B> DEVICE auto nnc_floor_divide(A dividend, B positive)
{
    return dividend / positive - (dividend % positive < 0);
}

template <class A, class B> DEVICE auto nnc_minimum(A left, B right)
{
    return left < right ? left : right;
}

template <class A, class B> DEVICE auto nnc_maximum(A left, B right)
{
    return left > right ? left : right;
}

// Takes the innermost coordinate off a flat index.
DEVICE int peel(int &index, int extent)
{
    const int whole = index;
    index = (unsigned)whole / (unsigned)extent;
    return whole - index * extent;
}

DEVICE int64_t peel(int64_t &index, int64_t extent)
{
    const int64_t whole = index;
    index = (unsigned long long)whole / (unsigned long long)extent;
    return whole - index * extent;
}

// ---- Element-wise operations. Unlike fminf and fmaxf, these pass NaN on. ----

template <class T> DEVICE T minimum(T left, T right)
{
    return left < right || left != left ? left : right;
}

template <class T> DEVICE T maximum(T left, T right)
{
    return left > right || left != left ? left : right;
}

// The GPU's conversions saturate.
#define nnc_to_i32(value) ((int32_t)(value))
#define nnc_to_i64(value) ((int64_t)(value))

// Floats of 16 bits. formats.cuh defines the formats, if a kernel uses them.
#define nnc_bf16_value(bits) Bf16::widen(bits)
#define nnc_f16_value(bits) F16::widen(bits)
#define nnc_bf16_bits(value) Bf16::round(value)
#define nnc_f16_bits(value) F16::round(value)

DEVICE unsigned mix_bits(unsigned bits)
{
    bits = (bits ^ (bits >> 16)) * NNC_MIX_FIRST;
    bits = (bits ^ (bits >> 15)) * NNC_MIX_SECOND;
    return bits ^ (bits >> 16);
}

DEVICE int nnc_random(int key, int counter)
{
    return mix_bits(mix_bits(counter ^ key) + key) >> 1;
}

// ---- Vectors: neighbouring elements, moved by one instruction ----

template <class T, int WIDTH>
struct alignas(sizeof(T) * WIDTH < 16 ? sizeof(T) * WIDTH : 16) Vector {
    T lanes[WIDTH];
};

template <int WIDTH, class T> DEVICE Vector<T, WIDTH> load(const T *address)
{
    return *(const Vector<T, WIDTH> *)address;
}

template <int WIDTH, class T> DEVICE void store(T *address, Vector<T, WIDTH> vector)
{
    *(Vector<T, WIDTH> *)address = vector;
}

// An integer that is stored in 8 or 16 bits.
template <class Bits> struct Small {
    Bits bits;

    DEVICE operator int() const
    {
        return bits;
    }

    DEVICE void operator=(int value)
    {
        bits = value;
    }
};

typedef Small<uint8_t> Byte;

DEVICE const int *as_words(const Byte *bytes)
{
    return (const int *)bytes;
}

template <int WIDTH, class Bits> DEVICE Vector<int, WIDTH> load(const Small<Bits> *address)
{
    const auto small = load<WIDTH>(&address->bits);
    Vector<int, WIDTH> wide;
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++)
        wide.lanes[lane] = small.lanes[lane];
    return wide;
}

template <int WIDTH, class Bits> DEVICE void store(Small<Bits> *address, Vector<int, WIDTH> wide)
{
    Vector<Bits, WIDTH> small;
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++)
        small.lanes[lane] = wide.lanes[lane];
    store(&address->bits, small);
}

template <int WIDTH, class T> DEVICE Vector<T, WIDTH> splat(T value)
{
    Vector<T, WIDTH> vector;
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++)
        vector.lanes[lane] = value;
    return vector;
}

// Between the pieces of a long sum. What the addition rounds away starts the next piece.
template <int WIDTH> DEVICE void set_aside(Vector<float, WIDTH> &piece, Vector<float, WIDTH> &earlier)
{
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++) {
        const float before = earlier.lanes[lane], sum = before + piece.lanes[lane];
        piece.lanes[lane] = fabs(sum) < INFINITY ? piece.lanes[lane] - (sum - before) : 0;
        earlier.lanes[lane] = sum;
    }
}

template <int WIDTH> DEVICE void take_back(Vector<float, WIDTH> &piece, Vector<float, WIDTH> earlier)
{
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++)
        piece.lanes[lane] += earlier.lanes[lane];
}

// ---- Teams: threads that share one result ----

enum Combiner { SUM, PRODUCT, MINIMUM, MAXIMUM };

template <Combiner HOW, class T> DEVICE T combine(T left, T right)
{
    return HOW == SUM       ? T(left + right)
           : HOW == PRODUCT ? T(left * right)
           : HOW == MINIMUM ? minimum(left, right)
                            : maximum(left, right);
}

// Gives the first of TEAM threads, which are STRIDE apart, the combination of all their values, in
// a fixed order. The whole block must call it. Its loops stay rolled, which compiles quicker.
template <Combiner HOW, int TEAM, int STRIDE, class T, int WIDTH>
DEVICE void combine_team(Vector<T, WIDTH> &value, char *scratch)
{
    constexpr int SPAN = TEAM * STRIDE;
#pragma unroll 1
    for (int distance = STRIDE; distance < SPAN && distance < 32; distance *= 2)
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++)
            value.lanes[lane] = combine<HOW, T>(value.lanes[lane],
                                                __shfl_xor_sync(~0u, value.lanes[lane], distance));
    if (SPAN <= 32 || TEAM == 1)
        return;

    constexpr int PER_WARP = STRIDE < 32 ? STRIDE : 32;
    constexpr int PARTIALS = SPAN / (STRIDE < 32 ? 32 : STRIDE);
    const int thread = threadIdx.x;
    Vector<T, WIDTH> *partial = (Vector<T, WIDTH> *)scratch + thread / 32 * PER_WARP + thread % 32;
    if (thread % 32 < PER_WARP)
        *partial = value;
    __syncthreads();
    if (thread % SPAN < STRIDE)
#pragma unroll 1
        for (int other = 1; other < PARTIALS; other++) {
            const Vector<T, WIDTH> next = partial[other * STRIDE];
#pragma unroll
            for (int lane = 0; lane < WIDTH; lane++)
                value.lanes[lane] = combine<HOW>(value.lanes[lane], next.lanes[lane]);
        }
    __syncthreads();
}
