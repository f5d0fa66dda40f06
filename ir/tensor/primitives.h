// The one table of the tensor IR's operations. docs/ir.md defines each.
#pragma once

#include <stdbool.h>

// Element-wise operations. Operands have the result's rank, with extents that are the result's or
// 1, or else rank 0. All pass NaN on, `relu`, `minimum` and `maximum` too. On integers, `divide`
// rounds toward zero and gives 0 for a divisor of 0. On bool, `minimum` is and, `maximum` is or.
//    tag            spelling         arity  typing
#define POINTWISE_PRIMITIVES(X)                                                                   \
    X(NEGATE, "negate", 1, TYPING_NUMBER)                                                         \
    X(ABS, "abs", 1, TYPING_NUMBER)                                                               \
    X(RELU, "relu", 1, TYPING_NUMBER)                                                             \
    X(FLOOR, "floor", 1, TYPING_FLOAT)                                                            \
    X(ROUND, "round", 1, TYPING_FLOAT) /* to nearest, with ties to even */                        \
    X(EXP, "exp", 1, TYPING_FLOAT)                                                                \
    X(LOG, "log", 1, TYPING_FLOAT)                                                                \
    X(LOG1P, "log1p", 1, TYPING_FLOAT)                                                            \
    X(SQRT, "sqrt", 1, TYPING_FLOAT)                                                              \
    X(SIN, "sin", 1, TYPING_FLOAT)                                                                \
    X(COS, "cos", 1, TYPING_FLOAT)                                                                \
    X(TANH, "tanh", 1, TYPING_FLOAT)                                                              \
    X(SIGMOID, "sigmoid", 1, TYPING_FLOAT)                                                        \
    X(ERF, "erf", 1, TYPING_FLOAT)                                                                \
    X(NORMAL_CDF, "normal_cdf", 1, TYPING_FLOAT) /* (1 + erf(x / √2)) / 2 */                    \
    X(ADD, "add", 2, TYPING_NUMBER)                                                               \
    X(SUBTRACT, "subtract", 2, TYPING_NUMBER)                                                     \
    X(MULTIPLY, "multiply", 2, TYPING_NUMBER)                                                     \
    X(DIVIDE, "divide", 2, TYPING_NUMBER)                                                         \
    X(POWER, "power", 2, TYPING_FLOAT)                                                            \
    X(MINIMUM, "minimum", 2, TYPING_ANY)                                                          \
    X(MAXIMUM, "maximum", 2, TYPING_ANY)                                                          \
    X(AND, "and", 2, TYPING_I32)                 /* bit by bit */                                 \
    X(SHIFT_LEFT, "shift_left", 2, TYPING_I32)   /* by a count modulo 32 */                       \
    X(SHIFT_RIGHT, "shift_right", 2, TYPING_I32) /* likewise, and keeps the sign */               \
    X(LESS, "less", 2, TYPING_COMPARISON)                                                         \
    X(LESS_EQUAL, "less_equal", 2, TYPING_COMPARISON)                                             \
    X(EQUAL, "equal", 2, TYPING_COMPARISON)                                                       \
    X(SELECT, "select", 3, TYPING_SELECT)          /* condition, if true, if false */             \
    X(CAST, "cast", 1, TYPING_CAST)                /* toward zero; to bool, whether not 0 */      \
    X(FROM_BF16, "from_bf16", 1, TYPING_FROM_BITS) /* the float that the low 16 bits stand for */ \
    X(FROM_F16, "from_f16", 1, TYPING_FROM_BITS)                                                  \
    X(TO_BF16, "to_bf16", 1, TYPING_TO_BITS) /* the bits of the nearest, or of an infinity */     \
    X(TO_F16, "to_f16", 1, TYPING_TO_BITS)                                                        \
    X(RANDOM, "random", 2, TYPING_I32) /* key, counter: nnc_random in runtime/core/random.h */    \
    X(STOP_GRADIENT, "stop_gradient", 1, TYPING_ANY)

// Everything else. builder.h says what each means.
#define STRUCTURAL_PRIMITIVES(X)                 \
    X(LOAD, "load", 0, TYPING_OWN)               \
    X(CONSTANT, "constant", 0, TYPING_OWN)       \
    X(INDEX, "index", 0, TYPING_OWN)             \
    X(VIEW, "view", 1, TYPING_OWN)               \
    X(RESHAPE, "reshape", 1, TYPING_OWN)         \
    X(COPY, "copy", 1, TYPING_OWN)               \
    X(CONCAT, "concat", VARIADIC, TYPING_OWN)    \
    X(REDUCE, "reduce", 1, TYPING_OWN)           \
    X(CONTRACT, "contract", 2, TYPING_OWN)       \
    X(GATHER, "gather", 2, TYPING_OWN)           \
    X(SCATTER_ADD, "scatter_add", 2, TYPING_OWN) \
    X(ATTEND, "attend", VARIADIC, TYPING_OWN)    \
    X(OVERWRITE, "overwrite", 3, TYPING_OWN)     \
    X(SCAN, "scan", 2, TYPING_OWN)

#define AS_OPCODE(tag, ...) OP_##tag,
typedef enum { POINTWISE_PRIMITIVES(AS_OPCODE) STRUCTURAL_PRIMITIVES(AS_OPCODE) } Opcode;
enum { OPCODE_COUNT = OP_SCAN + 1, VARIADIC = -1 };

// For switches that treat one half of the table alike: `POINTWISE_CASES return …;`.
#define AS_CASE(tag, ...) case OP_##tag:
#define POINTWISE_CASES POINTWISE_PRIMITIVES(AS_CASE)
#define STRUCTURAL_CASES STRUCTURAL_PRIMITIVES(AS_CASE)

typedef enum {
    TYPING_ANY, // operands and result share one element type
    TYPING_NUMBER,
    TYPING_FLOAT,
    TYPING_I32,
    TYPING_FROM_BITS, // i32 to f32
    TYPING_TO_BITS,   // f32 to i32
    TYPING_COMPARISON,
    TYPING_SELECT,
    TYPING_CAST,
    TYPING_OWN,
} Typing;

typedef struct {
    const char *spelling;
    int arity;
    Typing typing;
} Primitive;

extern const Primitive primitives[OPCODE_COUNT];

static inline bool opcode_is_pointwise(Opcode opcode)
{
    return primitives[opcode].typing != TYPING_OWN;
}

static inline bool opcode_converts_halves(Opcode opcode)
{
    return primitives[opcode].typing == TYPING_FROM_BITS ||
           primitives[opcode].typing == TYPING_TO_BITS;
}

// Whether it reads each operand through an index map.
static inline bool opcode_has_maps(Opcode opcode)
{
    return opcode == OP_VIEW || opcode == OP_CONTRACT || opcode == OP_GATHER ||
           opcode == OP_SCATTER_ADD;
}
