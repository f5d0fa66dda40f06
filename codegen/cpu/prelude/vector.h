// Vectors for generated code: AVX-512, AVX2, or whatever the C compiler makes of 16 bytes.
//
// Define NNC_REAL_BYTES (4 or 8) and NNC_VECTOR_BYTES (16, 32 or 64) first. Every vector type has
// as many lanes as the model's precision fits in a register. Builtins and assembly stand in for
// <immintrin.h>, which takes longer to parse than most models take to compile.
#include <math.h>
#include <stdint.h>

#define NNC_INLINE static inline __attribute__((always_inline, unused))
#ifdef __clang__ // given a count, it unrolls by that before inlining has told it the loop's own
#define NNC_UNROLLED _Pragma("clang loop unroll(full)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define NNC_UNROLLED _Pragma("GCC unroll 16")
#endif
#define NNC_LANES (NNC_VECTOR_BYTES / NNC_REAL_BYTES)
#define NNC_VECTOR_OF(type) type __attribute__((vector_size(NNC_LANES * sizeof(type))))

typedef NNC_VECTOR_OF(float) nnc_vf32;
typedef NNC_VECTOR_OF(double) nnc_vf64;
typedef NNC_VECTOR_OF(int32_t) nnc_vi32;
typedef NNC_VECTOR_OF(int64_t) nnc_vi64;

#if NNC_REAL_BYTES == 4
typedef float nnc_real;
typedef int32_t nnc_bits;
#define NNC_PACKED "ps"
#define NNC_BITS "d"
#define NNC_X86(before, after) __builtin_ia32_##before##ps##after
#else
typedef double nnc_real;
typedef int64_t nnc_bits;
#define NNC_PACKED "pd"
#define NNC_BITS "q"
#define NNC_X86(before, after) __builtin_ia32_##before##pd##after
#endif

typedef NNC_VECTOR_OF(nnc_real) nnc_vector;
typedef NNC_VECTOR_OF(nnc_bits) nnc_vbool; // all ones where true
typedef nnc_vector nnc_unaligned __attribute__((aligned(NNC_REAL_BYTES), may_alias));

#define NNC_UNALIGNED(type, address) \
    (((struct __attribute__((packed, may_alias)) { type vector; } *)(address))->vector)

// Subtracting zero keeps every value, -0 too, and costs nothing.
#define NNC_SPLAT(type, value) ((value) - (type){0})
#define NNC_CONVERT(type, vector) __builtin_convertvector(vector, type)

NNC_INLINE nnc_vector nnc_splat(nnc_real value)
{
    return NNC_SPLAT(nnc_vector, value);
}

NNC_INLINE nnc_vbool nnc_splat_bool(int value)
{
    return NNC_SPLAT(nnc_vbool, (nnc_bits)-value);
}

NNC_INLINE nnc_vbool nnc_lane_numbers(void)
{
    static const nnc_bits numbers[16]
        __attribute__((aligned(64))) = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return *(const nnc_vbool *)numbers;
}

NNC_INLINE int nnc_clamp_lane(int64_t lane)
{
    return lane < 0 ? 0 : lane > NNC_LANES ? NNC_LANES : (int)lane;
}

// True in the first `count` lanes.
NNC_INLINE nnc_vbool nnc_first_lanes(int count)
{
    return nnc_lane_numbers() < (nnc_bits)count;
}

NNC_INLINE nnc_vector nnc_select(nnc_vbool condition, nnc_vector if_true, nnc_vector if_false)
{
    return (nnc_vector)((condition & (nnc_vbool)if_true) | (~condition & (nnc_vbool)if_false));
}

// ---- What each instruction set does its own way ----
//
// nnc_load_lanes reads lanes [first, end) and nnc_store_lanes writes [0, end); neither touches the
// memory of the others. nnc_larger and nnc_smaller give `right` if either is NaN.

#if NNC_VECTOR_BYTES == 64

NNC_INLINE nnc_vector nnc_fma(nnc_vector left, nnc_vector right, nnc_vector addend)
{
    return NNC_X86(vfmadd, 512_mask)(left, right, addend, -1, 4);
}

NNC_INLINE nnc_vector nnc_load_lanes(const nnc_real *from, int first, int end)
{
    return NNC_X86(loadu, 512_mask)(from, (nnc_vector){0}, ((1U << end) - 1) & (~0U << first));
}

NNC_INLINE void nnc_store_lanes(nnc_real *to, nnc_vector value, int end)
{
    NNC_X86(storeu, 512_mask)(to, value, (1U << end) - 1);
}

#elif NNC_VECTOR_BYTES == 32

#if NNC_REAL_BYTES == 4
typedef nnc_vbool nnc_x86_mask;
#else
typedef NNC_VECTOR_OF(long long) nnc_x86_mask;
#endif

NNC_INLINE nnc_vector nnc_fma(nnc_vector left, nnc_vector right, nnc_vector addend)
{
    return NNC_X86(vfmadd, 256)(left, right, addend);
}

NNC_INLINE nnc_vector nnc_load_lanes(const nnc_real *from, int first, int end)
{
    nnc_vbool wanted = nnc_first_lanes(end) & ~nnc_first_lanes(first);
    return NNC_X86(maskload, 256)((const nnc_vector *)from, (nnc_x86_mask)wanted);
}

NNC_INLINE void nnc_store_lanes(nnc_real *to, nnc_vector value, int end)
{
    if (end == NNC_LANES) // masked stores are slow on AMD processors
        *(nnc_unaligned *)to = value;
    else
        NNC_X86(maskstore, 256)((nnc_vector *)to, (nnc_x86_mask)nnc_first_lanes(end), value);
}

#else

NNC_INLINE nnc_vector nnc_fma(nnc_vector left, nnc_vector right, nnc_vector addend)
{
#if defined(__aarch64__) && NNC_REAL_BYTES == 4
    __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(addend) : "w"(left), "w"(right));
    return addend;
#elif defined(__aarch64__)
    __asm__("fmla %0.2d, %1.2d, %2.2d" : "+w"(addend) : "w"(left), "w"(right));
    return addend;
#else
    return left * right + addend;
#endif
}

NNC_INLINE nnc_vector nnc_load_lanes(const nnc_real *from, int first, int end)
{
    if (first == 0 && end == NNC_LANES)
        return *(const nnc_unaligned *)from;
    nnc_vector value = {0};
    for (int lane = first; lane < end; lane++)
        value[lane] = from[lane];
    return value;
}

NNC_INLINE void nnc_store_lanes(nnc_real *to, nnc_vector value, int end)
{
    if (end == NNC_LANES)
        *(nnc_unaligned *)to = value;
    else
        for (int lane = 0; lane < end; lane++)
            to[lane] = value[lane];
}

#endif

#if NNC_VECTOR_BYTES > 16

NNC_INLINE nnc_vector nnc_larger(nnc_vector left, nnc_vector right)
{
    nnc_vector result;
    __asm__("vmax" NNC_PACKED " %2, %1, %0" : "=v"(result) : "v"(left), "v"(right));
    return result;
}

NNC_INLINE nnc_vector nnc_smaller(nnc_vector left, nnc_vector right)
{
    nnc_vector result;
    __asm__("vmin" NNC_PACKED " %2, %1, %0" : "=v"(result) : "v"(left), "v"(right));
    return result;
}

NNC_INLINE nnc_vector nnc_sqrt(nnc_vector value)
{
    __asm__("vsqrt" NNC_PACKED " %0, %0" : "+v"(value));
    return value;
}

#else

NNC_INLINE nnc_vector nnc_larger(nnc_vector left, nnc_vector right)
{
    return nnc_select(left > right, left, right);
}

NNC_INLINE nnc_vector nnc_smaller(nnc_vector left, nnc_vector right)
{
    return nnc_select(left < right, left, right);
}

NNC_INLINE nnc_vector nnc_sqrt(nnc_vector value)
{
    for (int lane = 0; lane < NNC_LANES; lane++)
        value[lane] = (nnc_real)sqrt(value[lane]);
    return value;
}

#endif

// Reads from[lane * stride] in the first `count` lanes. This beats the gather instructions, which
// microcode has slowed on many processors.
NNC_INLINE nnc_vector nnc_gather(const nnc_real *from, int64_t stride, int count)
{
#define NNC_TWO(lane) from[(lane)*stride], from[((lane) + 1) * stride]
#define NNC_FOUR(lane) NNC_TWO(lane), NNC_TWO((lane) + 2)
    if (count == NNC_LANES)
#if NNC_LANES == 16
        return (nnc_vector){NNC_FOUR(0), NNC_FOUR(4), NNC_FOUR(8), NNC_FOUR(12)};
#elif NNC_LANES == 8
        return (nnc_vector){NNC_FOUR(0), NNC_FOUR(4)};
#elif NNC_LANES == 4
        return (nnc_vector){NNC_FOUR(0)};
#else
        return (nnc_vector){NNC_TWO(0)};
#endif
    nnc_vector value = {0};
    for (int lane = 0; lane < count; lane++)
        value[lane] = from[lane * stride];
    return value;
}

#if NNC_LANES == 16

// ---- For microkernels that broadcast two elements at once. Each acts within 4 lanes. ----

NNC_INLINE nnc_vector nnc_splat_pair(const float *from)
{
    typedef int64_t pairs __attribute__((vector_size(64)));
    int64_t pair;
    __builtin_memcpy(&pair, from, sizeof pair);
    return (nnc_vector)NNC_SPLAT(pairs, pair);
}

#define NNC_SHUFFLE(instruction, result, left, right) \
    __asm__(instruction " %2, %1, %0" : "=v"(result) : "v"(left), "v"(right))

// abcd, ABCD become aAbB, cCdD.
NNC_INLINE void nnc_interleave(nnc_vector *first, nnc_vector *second)
{
    nnc_vector left = *first, right = *second;
    NNC_SHUFFLE("vunpcklps", *first, left, right);
    NNC_SHUFFLE("vunpckhps", *second, left, right);
}

// aAbB, cCdD give abcd + ABCD.
NNC_INLINE nnc_vector nnc_add_pairs(nnc_vector left, nnc_vector right)
{
    nnc_vector even, odd;
    NNC_SHUFFLE("vshufps $0x88,", even, left, right);
    NNC_SHUFFLE("vshufps $0xdd,", odd, left, right);
    return even + odd;
}

// abcd in memory gives aacc, at no more cost than the load.
NNC_INLINE nnc_vector nnc_load_even_lanes(const float *from)
{
    nnc_vector value;
    __asm__("vmovsldup %1, %0" : "=v"(value) : "m"(*(const nnc_unaligned *)from));
    return value;
}

// abcd in memory gives bbdd.
NNC_INLINE nnc_vector nnc_load_odd_lanes(const float *from)
{
    nnc_vector value;
    __asm__("vmovshdup %1, %0" : "=v"(value) : "m"(*(const nnc_unaligned *)from));
    return value;
}

// aAcC, bBdD become abcd, ABCD.
NNC_INLINE void nnc_transpose_pairs(nnc_vector *first, nnc_vector *second)
{
    nnc_interleave(first, second);
    nnc_vector left = *first, right = *second;
    NNC_SHUFFLE("vunpcklpd", *first, left, right);
    NNC_SHUFFLE("vunpckhpd", *second, left, right);
}

#endif

// ---- The same everywhere ----

NNC_INLINE nnc_vector nnc_load(const nnc_real *from)
{
    return *(const nnc_unaligned *)from;
}

NNC_INLINE void nnc_store(nnc_real *to, nnc_vector value)
{
    *(nnc_unaligned *)to = value;
}

// Into the second-level cache.
NNC_INLINE void nnc_prefetch(const void *from, int64_t bytes)
{
    NNC_UNROLLED for (int64_t done = 0; done < bytes; done += 64)
        __builtin_prefetch((const char *)from + done, 0, 2);
}

// Keeps GCC from loading a value again for each instruction that uses it.
NNC_INLINE nnc_vector nnc_in_register(nnc_vector value)
{
#if NNC_VECTOR_BYTES > 16
    __asm__("" : "+v"(value));
#endif
    return value;
}

// In memory a bool is one byte, 0 or 1.
typedef NNC_VECTOR_OF(int8_t) nnc_vbytes;

NNC_INLINE nnc_vbool nnc_load_bools(const void *from)
{
#if NNC_VECTOR_BYTES > 16 // GCC would widen them one by one
    nnc_vbool bools;
    __asm__("vpmovzxb" NNC_BITS " %1, %0" : "=v"(bools) : "m"(*(const char(*)[NNC_LANES])from));
    return -bools;
#else
    nnc_vbytes bytes;
    __builtin_memcpy(&bytes, from, sizeof bytes);
    return -NNC_CONVERT(nnc_vbool, bytes);
#endif
}

NNC_INLINE void nnc_store_bools(void *to, nnc_vbool bools)
{
    nnc_vbytes bytes = NNC_CONVERT(nnc_vbytes, -bools);
    __builtin_memcpy(to, &bytes, sizeof bytes);
}

NNC_INLINE nnc_vector nnc_abs(nnc_vector value)
{
    return (nnc_vector)((nnc_vbool)value & ~(nnc_vbool)nnc_splat(-0.0F));
}

NNC_INLINE nnc_vector nnc_relu(nnc_vector value)
{
    return nnc_larger(nnc_splat(0), value);
}

// All ones are a NaN, so `|` passes on a NaN in `left`.
// NOLINTBEGIN(misc-redundant-expression)
NNC_INLINE nnc_vector nnc_max(nnc_vector left, nnc_vector right)
{
    return (nnc_vector)((nnc_vbool)nnc_larger(left, right) | (left != left));
}

NNC_INLINE nnc_vector nnc_min(nnc_vector left, nnc_vector right)
{
    return (nnc_vector)((nnc_vbool)nnc_smaller(left, right) | (left != left));
}
// NOLINTEND(misc-redundant-expression)

// Lane i gets lane pick(i, d) of the two vectors laid end to end.
#if NNC_LANES == 16
#define NNC_PICKS(f, d)                                                                       \
    f(0, d), f(1, d), f(2, d), f(3, d), f(4, d), f(5, d), f(6, d), f(7, d), f(8, d), f(9, d), \
        f(10, d), f(11, d), f(12, d), f(13, d), f(14, d), f(15, d)
#elif NNC_LANES == 8
#define NNC_PICKS(f, d) f(0, d), f(1, d), f(2, d), f(3, d), f(4, d), f(5, d), f(6, d), f(7, d)
#elif NNC_LANES == 4
#define NNC_PICKS(f, d) f(0, d), f(1, d), f(2, d), f(3, d)
#else
#define NNC_PICKS(f, d) f(0, d), f(1, d)
#endif
#if defined(__clang__) || __GNUC__ >= 12
#define NNC_PICK(left, right, pick, d) __builtin_shufflevector(left, right, NNC_PICKS(pick, d))
#else
#define NNC_PICK(left, right, pick, d) \
    __builtin_shuffle(left, right, (nnc_vbool){NNC_PICKS(pick, d)})
#endif

// The first `count` lanes get from[lane / times * step]. If that is whole runs, the others get 0.
#define NNC_APPLY(lane, arithmetic) ((lane)arithmetic)
#define NNC_LOAD_REPEATED(from, times, step, count)                                                \
    NNC_PICK(nnc_load_lanes(from, 0, ((count)-1) / (times) * (step) + 1), nnc_splat(0), NNC_APPLY, \
             / (times) * (step))

#define NNC_OPPOSITE(lane, distance) ((lane) ^ (distance))
#define NNC_EXCHANGE(vector, distance) NNC_PICK(vector, vector, NNC_OPPOSITE, distance)

// One level of a transposition: it swaps the off-diagonal squares of side `distance`.
#define NNC_LOWER(lane, distance) ((lane) & (distance) ? NNC_LANES + (lane) - (distance) : (lane))
#define NNC_UPPER(lane, distance) ((lane) & (distance) ? NNC_LANES + (lane) : (lane) + (distance))
#define NNC_TURN_LEVEL(rows, distance)                                               \
    _Pragma("GCC unroll 16") for (int i = 0; i < NNC_LANES; i++) if (i & (distance)) \
    {                                                                                \
        nnc_vector lower = (rows)[i - (distance)];                                   \
        (rows)[i - (distance)] = NNC_PICK(lower, (rows)[i], NNC_LOWER, distance);    \
        (rows)[i] = NNC_PICK(lower, (rows)[i], NNC_UPPER, distance);                 \
    }

// turned[i][lane] = from[lane * stride + i], for lanes in [first, end) and i < count; otherwise 0.
static __attribute__((noinline, unused)) void nnc_load_turned(nnc_vector *turned,
                                                              const nnc_real *from, int64_t stride,
                                                              int first, int end, int count)
{
    nnc_vector rows[NNC_LANES];
    // A few squares on. The processor does not foresee masked loads, nor so many rows at once.
    int64_t ahead = 4 * NNC_LANES * (stride < 4 * NNC_LANES ? stride : 1);
    if (NNC_VECTOR_BYTES < 64 && end - first == NNC_LANES && count == NNC_LANES) {
        // Only AVX-512 masks a load at no cost.
#pragma GCC unroll 16
        for (int lane = 0; lane < NNC_LANES; lane++, from += stride) {
            __builtin_prefetch(from + ahead);
            rows[lane] = nnc_load(from);
        }
    } else {
#pragma GCC unroll 16
        for (int lane = 0; lane < NNC_LANES; lane++, from += stride) {
            __builtin_prefetch(from + ahead);
            rows[lane] = nnc_load_lanes(from, 0, lane >= first && lane < end ? count : 0);
        }
    }
    NNC_TURN_LEVEL(rows, 8 % NNC_LANES)
    NNC_TURN_LEVEL(rows, 4 % NNC_LANES)
    NNC_TURN_LEVEL(rows, 2 % NNC_LANES)
    NNC_TURN_LEVEL(rows, 1)
#pragma GCC unroll 16
    for (int i = 0; i < NNC_LANES; i++)
        turned[i] = rows[i];
}

// One level of NNC_DEFINE_FOLDS's second tree: each vector takes in the one `distance` further on.
#define NNC_FOLD_LEVEL(vectors, combine, distance)                                     \
    _Pragma("GCC unroll 8") for (int i = 0; i < (distance); i++)                       \
    {                                                                                  \
        nnc_vbool upper = (nnc_lane_numbers() & (distance)) != 0;                      \
        nnc_vector kept = nnc_select(upper, (vectors)[i + (distance)], (vectors)[i]);  \
        nnc_vector given = nnc_select(upper, (vectors)[i], (vectors)[i + (distance)]); \
        (vectors)[i] = combine(kept, NNC_EXCHANGE(given, distance));                   \
    }

// nnc_fold_NAME combines the lanes of a vector; those from `count` on hold the identity.
// nnc_fold_each_NAME does so for as many vectors as there are lanes.
#define NNC_DEFINE_FOLDS(name, combine)                                           \
    NNC_INLINE nnc_real nnc_fold_##name(nnc_vector value, int count)              \
    {                                                                             \
        if (count > 8)                                                            \
            value = combine(value, NNC_EXCHANGE(value, 8 % NNC_LANES));           \
        if (count > 4)                                                            \
            value = combine(value, NNC_EXCHANGE(value, 4 % NNC_LANES));           \
        if (count > 2)                                                            \
            value = combine(value, NNC_EXCHANGE(value, 2 % NNC_LANES));           \
        return combine(value, NNC_EXCHANGE(value, 1))[0];                         \
    }                                                                             \
    static __attribute__((noinline, unused))                                      \
    nnc_vector nnc_fold_each_##name(const nnc_vector *given_vectors)              \
    {                                                                             \
        nnc_vector vectors[NNC_LANES]; /* in registers, once unrolled */          \
        _Pragma("GCC unroll 16") for (int i = 0; i < NNC_LANES; i++) vectors[i] = \
            given_vectors[i];                                                     \
        NNC_FOLD_LEVEL(vectors, combine, 8 % NNC_LANES)                           \
        NNC_FOLD_LEVEL(vectors, combine, 4 % NNC_LANES)                           \
        NNC_FOLD_LEVEL(vectors, combine, 2 % NNC_LANES)                           \
        NNC_FOLD_LEVEL(vectors, combine, 1)                                       \
        return vectors[0];                                                        \
    }
#define NNC_PLUS(left, right) ((left) + (right))
#define NNC_TIMES(left, right) ((left) * (right))

NNC_DEFINE_FOLDS(sum, NNC_PLUS)
NNC_DEFINE_FOLDS(product, NNC_TIMES)
NNC_DEFINE_FOLDS(minimum, nnc_min)
NNC_DEFINE_FOLDS(maximum, nnc_max)
