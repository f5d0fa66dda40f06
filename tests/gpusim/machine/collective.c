// What the lanes of a warp do together: shuffles, votes and reductions.
#include "tests/gpusim/machine/lanewise.h"

#include <string.h>

// `c` holds the last lane of a segment in its low byte, and above it the bits that name a segment.
// A lane that would reach outside its segment gets LANES.
ALWAYS_INLINE u32 within_segment(s32 source, u32 lane, u32 c, bool upwards)
{
    u32 segment = c >> 8 & 31;
    s32 bound = (s32)((lane & segment) | (c & 31 & ~segment));
    return (upwards ? source >= bound : source <= bound) ? (u32)source : LANES;
}

// clang-format off
#define SHUFFLE_SOURCES(X) \
    BINARY(X, up, "source.up", "b32", u32, within_segment(lane - (a & 31), lane, b, true)) \
    BINARY(X, down, "source.down", "b32", u32, within_segment(lane + (a & 31), lane, b, false)) \
    BINARY(X, butterfly, "source.bfly", "b32", u32, \
           within_segment(lane ^ (a & 31), lane, b, false)) \
    BINARY(X, index, "source.idx", "b32", u32, \
           within_segment((lane & b >> 8) | (a & 31 & ~(b >> 8)), lane, b, false))
// clang-format on

SHUFFLE_SOURCES(AS_HANDLER)

// Hardware leaves the value from a lane that takes no part undefined. Here it is NaN, or -1.
static void shuffle(Warp *warp, const Instruction *instruction)
{
    u32 values[LANES];
    memset(values, 0xff, sizeof values);
    blend_narrow(values, ROW(u32, warp, instruction->a), warp->active);
    const u32 *sources = ROW(u32, warp, instruction->b);
    u32 *results = ROW(u32, warp, instruction->d);
    VECTORISED
    for (unsigned lane = 0; lane < LANES; lane++)
        results[lane] = values[sources[lane] < LANES ? sources[lane] : lane];
}

static Mask members_of(const Warp *warp, const Instruction *instruction, unsigned lane)
{
    return ROW(Mask, warp, instruction->members)[lane] & warp->active;
}

static void ballot(Warp *warp, const Instruction *instruction)
{
    Mask votes = PREDICATE(warp, instruction->a);
    for (unsigned lane = 0; lane < LANES; lane++)
        ROW(Mask, warp, instruction->d)[lane] = votes & members_of(warp, instruction, lane);
}

// PTX says only that the choice is the same each time.
static void leader(Warp *warp, const Instruction *instruction)
{
    FOR_EACH_LANE (lane, warp->active)
        ROW(u32, warp, instruction->d)[lane] = __builtin_ctz(members_of(warp, instruction, lane));
}

static void active_mask(Warp *warp, const Instruction *instruction)
{
    for (unsigned lane = 0; lane < LANES; lane++)
        ROW(Mask, warp, instruction->d)[lane] = warp->active;
}

// Each lane folds the values `b` of its members into `a`; `own` is its own value.
// clang-format off
#define REDUCTIONS(X) \
    X(add, "redux.add", "u32 s32", 0, a + b) \
    X(and, "redux.and", "b32", UINT32_MAX, a & b) \
    X(or, "redux.or", "b32", 0, a | b) \
    X(xor, "redux.xor", "b32", 0, a ^ b) \
    X(minimum, "redux.min", "u32", own, b < a ? b : a) \
    X(maximum, "redux.max", "u32", own, b > a ? b : a) \
    X(signed_minimum, "redux.min", "s32", own, (s32)b < (s32)a ? b : a) \
    X(signed_maximum, "redux.max", "s32", own, (s32)b > (s32)a ? b : a) \
    X(match, "match.any", "b32", 0, a | (u32)(b == own) << member)
// clang-format on

#define AS_REDUCTION(function, name, types, start, expression)                \
    static void reduce_##function(Warp *warp, const Instruction *instruction) \
    {                                                                         \
        u32 values[LANES];                                                    \
        memcpy(values, ROW(u32, warp, instruction->a), sizeof values);        \
        FOR_EACH_LANE (lane, warp->active) {                                  \
            __attribute__((unused)) u32 own = values[lane];                   \
            u32 a = (start);                                                  \
            FOR_EACH_LANE (member, members_of(warp, instruction, lane)) {     \
                u32 b = values[member];                                       \
                a = (expression);                                             \
            }                                                                 \
            ROW(u32, warp, instruction->d)[lane] = a;                         \
        }                                                                     \
    }
#define AS_REDUCTION_ROW(function, name, types, start, expression) \
    {name, types, reduce_##function, WIDTH_NARROW, {WIDTH_NARROW}},

REDUCTIONS(AS_REDUCTION)

// clang-format off
const Operation collective_operations[] = {
    SHUFFLE_SOURCES(AS_OPERATION)
    REDUCTIONS(AS_REDUCTION_ROW)
    {"shuffle", "b32", shuffle, WIDTH_NARROW, {WIDTH_NARROW, WIDTH_NARROW}},
    {"ballot", "pred", ballot, WIDTH_NARROW, {WIDTH_PREDICATE}},
    {"leader", "b32", leader, WIDTH_NARROW, {WIDTH_NONE}},
    {"activemask", "b32", active_mask, WIDTH_NARROW, {WIDTH_NONE}},
    {0},
};
// clang-format on

void run_trap(Warp *warp, const Instruction *instruction)
{
    (void)instruction;
    warp_fault(warp, __builtin_ctz(warp->active), FAULT_TRAP, "the kernel trapped");
}

void run_nothing(Warp *warp, const Instruction *instruction)
{
    (void)warp;
    (void)instruction;
}
