// The formats that tensor cores multiply, and their instruction. A register holds PACKED operands,
// the first in its low bits. A Value is an operand before it is rounded, or a sum.

// To nearest, with ties away from zero.
struct Tf32 {
    typedef float Value;
    typedef unsigned Bits;
    static constexpr int PACKED = 1;

    static DEVICE Bits round(float value)
    {
#if __CUDA_ARCH__ >= 800
        Bits bits;
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
        return bits;
#else
        return value != value ? 0x7fc00000 : (__float_as_uint(value) + 0x1000) & ~0x1fffu;
#endif
    }

    static DEVICE float widen(Bits bits)
    {
        return __uint_as_float(bits);
    }
};

// To nearest, with ties to even.
struct Bf16 {
    typedef float Value;
    typedef unsigned short Bits;
    static constexpr int PACKED = 2;

    static DEVICE Bits round(float value)
    {
#if __CUDA_ARCH__ >= 800
        Bits bits;
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        return bits;
#else
        const unsigned bits = __float_as_uint(value);
        return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    }

    static DEVICE float widen(Bits bits)
    {
        return __uint_as_float((unsigned)bits << 16);
    }
};

struct F16 {
    typedef float Value;
    typedef unsigned short Bits;
    static constexpr int PACKED = 2;

    static DEVICE Bits round(float value)
    {
        Bits bits;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        return bits;
    }

    static DEVICE float widen(Bits bits)
    {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
};

// An operand is a word of four bytes, and a product adds up theirs. The other side has the other sign.
template <bool IS_SIGNED> struct Bytes {
    typedef int Value, Bits;
    static constexpr int PACKED = 1;

    static DEVICE Bits round(int word)
    {
        return word;
    }

    static DEVICE int multiply_add(int own, int other, int sum)
    {
        const int of_unsigned = IS_SIGNED ? other : own, of_signed = IS_SIGNED ? own : other;
#if __CUDA_ARCH__ >= 610
        asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(of_unsigned), "r"(of_signed));
#else
#pragma unroll
        for (int shift = 0; shift < 32; shift += 8)
            sum += (uint8_t)(of_unsigned >> shift) * (signed char)(of_signed >> shift);
#endif
        return sum;
    }
};

typedef Bytes<false> U8;
typedef Bytes<true> S8;

template <class Bits, int PACKED> DEVICE unsigned join(Vector<Bits, PACKED> operands)
{
    return operands.lanes[0] | (unsigned)operands.lanes[PACKED - 1] << 16 * (PACKED - 1);
}

// Rounds a register's operands.
template <class Format> DEVICE unsigned pack(Format, Vector<typename Format::Value, Format::PACKED> values)
{
    Vector<typename Format::Bits, Format::PACKED> operands;
#pragma unroll
    for (int i = 0; i < Format::PACKED; i++)
        operands.lanes[i] = Format::round(values.lanes[i]);
    return join(operands);
}

template <class Format, class Sum> DEVICE Sum finish(Format, Sum sum)
{
    return sum;
}

// An operand beyond the range of f16 makes its sums infinite, which a tanh or a relu would turn
// into a plausible number. NaN passes through them.
DEVICE float finish(F16, float sum)
{
    return fma(sum, 0.0f, sum);
}

// Four matrices of 8 × 8 16-bit elements. Each thread gives the address of one of their lines.
template <bool TRANSPOSED> DEVICE void load_matrices(unsigned (&matrices)[4], unsigned line)
{
#define LOAD_MATRICES(suffix)                                                                 \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3]) \
                 : "r"(line)                                                                  \
                 : "memory")
    if constexpr (TRANSPOSED)
        LOAD_MATRICES(".trans");
    else
        LOAD_MATRICES("");
}

// `mma` adds 16 rows by 8 columns by 32 bytes of depth to a warp's sums. Thread 4g + t has the sums
// of rows g and g + 8 in columns 2t and 2t + 1. Of each 16 bytes of depth, it has register t of
// those two rows on the left, and of column g on the right.
#if __CUDA_ARCH__ >= 800

#define DEFINE_MMA(Format, shape, types, kind)                                                    \
    DEVICE void mma(Format, Format::Value(&sums)[4], const unsigned(&left)[4], unsigned right_first, \
                    unsigned right_second)                                                        \
    {                                                                                             \
        asm("mma.sync.aligned." shape ".row.col." types " {%0, %1, %2, %3}, "                     \
            "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                       \
            : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])                          \
            : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_first),           \
              "r"(right_second));                                                                 \
    }

DEFINE_MMA(Tf32, "m16n8k8", "f32.tf32.tf32.f32", "+f")
DEFINE_MMA(Bf16, "m16n8k16", "f32.bf16.bf16.f32", "+f")
DEFINE_MMA(F16, "m16n8k16", "f32.f16.f16.f32", "+f")
DEFINE_MMA(U8, "m16n8k32", "s32.u8.s8.s32", "+r")
DEFINE_MMA(S8, "m16n8k32", "s32.s8.u8.s32", "+r")

#define DEFINE_PACK(Format, type)                          \
    DEVICE unsigned pack(Format, Vector<float, 2> values)  \
    {                                                      \
        unsigned bits;                                     \
        asm("cvt.rn." type "x2.f32 %0, %1, %2;"            \
            : "=r"(bits)                                   \
            : "f"(values.lanes[1]), "f"(values.lanes[0])); \
        return bits;                                       \
    }

DEFINE_PACK(Bf16, "bf16")
DEFINE_PACK(F16, "f16")

#else

template <class Format>
DEVICE void mma(Format, float (&sums)[4], const unsigned (&left)[4], unsigned right_first,
                unsigned right_second)
{
#pragma unroll 1
    for (int word = 0; word < 8; word++) {
        const unsigned own_right = word < 4 ? right_first : right_second;
#pragma unroll
        for (int n = 0; n < 4; n++) {
            const unsigned own_left = word < 4 ? left[n / 2] : left[n / 2 + 2];
            const unsigned row = __shfl_sync(~0u, own_left, word % 4, 4);
            const unsigned column =
                __shfl_sync(~0u, own_right, (threadIdx.x % 4 * 2 + n % 2) * 4 + word % 4);
#pragma unroll
            for (int i = 0; i < Format::PACKED; i++)
                sums[n] =
                    fma(Format::widen(row >> 16 * i), Format::widen(column >> 16 * i), sums[n]);
        }
    }
}

#endif

// ---- A single-precision number that is stored in 16 bits ----

template <class Format> struct Stored {
    typename Format::Bits bits;

    DEVICE operator float() const
    {
        return Format::widen(bits);
    }

    // Beyond the range of f16 it is NaN, for the reason at `finish`.
    DEVICE void operator=(float value)
    {
        bits = Format::round(value);
        if (IS_SAME<Format, F16> && (bits & 0x7fff) == 0x7c00)
            bits = 0x7fff;
    }
};

template <int WIDTH, class Format> DEVICE Vector<float, WIDTH> load(const Stored<Format> *address)
{
    const auto narrow = load<WIDTH>(&address->bits);
    Vector<float, WIDTH> wide;
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++)
        wide.lanes[lane] = Format::widen(narrow.lanes[lane]);
    return wide;
}

template <int WIDTH, class Format> DEVICE void store(Stored<Format> *address, Vector<float, WIDTH> wide)
{
    if constexpr (IS_SAME<Format, Bf16> && WIDTH > 1) {
        Vector<unsigned, WIDTH / 2> pairs;
#pragma unroll
        for (int i = 0; i < WIDTH / 2; i++)
            pairs.lanes[i] = pack(Format(), load<2>(wide.lanes + 2 * i));
        store((unsigned *)address, pairs);
    } else {
        Vector<Stored<Format>, WIDTH> narrow;
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++)
            narrow.lanes[lane] = wide.lanes[lane];
        store(&address->bits, *(Vector<typename Format::Bits, WIDTH> *)&narrow);
    }
}
