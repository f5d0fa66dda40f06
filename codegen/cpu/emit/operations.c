// Spells each element-wise operation in C, for scalars and for vectors.
#include "codegen/cpu/emit/emitter.h"

#include <assert.h>

// In patterns, A, B and C after a $ are the operands, and T is the type of the result.
typedef struct {
    const char *any;     // serves scalars and vectors of every numeric type
    const char *real;    // for vectors of the model's precision
    const char *integer; // for vectors of integers
    const char *scalar;
    bool rounds; // scalars of the model's precision use `real`, to get the same bits
} Spelling;

#define INTEGER_SELECT(condition, if_true, if_false) \
    if_false " ^ ((" if_true " ^ " if_false ") & NNC_CONVERT($T, " condition "))"

static const Spelling spellings[OPCODE_COUNT] = {
    [OP_NEGATE] = {.any = "-$A"},
    [OP_ABS] = {.real = "nnc_abs($A)",
                .integer = INTEGER_SELECT("$A < 0", "-$A", "$A"),
                .scalar = "$A <= 0 ? 0 - $A : $A"},
    [OP_RELU] = {.real = "nnc_relu($A)", .integer = "$A & ($A > 0)", .scalar = "$A < 0 ? 0 : $A"},
    [OP_FLOOR] = {.scalar = "floor($A)"},
    [OP_EXP] = {.real = "nnc_exp($A)", .scalar = "exp($A)", .rounds = true},
    [OP_LOG] = {.real = "nnc_log($A)", .scalar = "log($A)", .rounds = true},
    [OP_LOG1P] = {.real = "nnc_log1p($A)", .scalar = "log1p($A)", .rounds = true},
    [OP_SQRT] = {.real = "nnc_sqrt($A)", .scalar = "sqrt($A)"},
    [OP_SIN] = {.scalar = "sin($A)"},
    [OP_COS] = {.scalar = "cos($A)"},
    [OP_TANH] = {.real = "nnc_tanh($A)", .scalar = "tanh($A)", .rounds = true},
    [OP_SIGMOID] = {.real = "nnc_sigmoid($A)", .scalar = "1 / (1 + exp(-$A))", .rounds = true},
    [OP_ERF] = {.real = "nnc_erf($A)", .scalar = "erf($A)", .rounds = true},
    [OP_ADD] = {.any = "$A + $B"},
    [OP_SUBTRACT] = {.any = "$A - $B"},
    [OP_MULTIPLY] = {.any = "$A * $B"},
    [OP_DIVIDE] = {.real = "$A / $B", .scalar = "$A / $B"},
    [OP_POWER] = {.scalar = "pow($A, $B)"},
    [OP_MINIMUM] = {.real = "nnc_min($A, $B)",
                    .integer = INTEGER_SELECT("$A < $B", "$A", "$B"),
                    .scalar = "$A < $B || $A != $A ? $A : $B"},
    [OP_MAXIMUM] = {.real = "nnc_max($A, $B)",
                    .integer = INTEGER_SELECT("$A > $B", "$A", "$B"),
                    .scalar = "$A > $B || $A != $A ? $A : $B"},
    [OP_LESS] = {.real = "$A < $B", .integer = "NNC_CONVERT($T, $A < $B)", .scalar = "$A < $B"},
    [OP_LESS_EQUAL] = {.real = "$A <= $B",
                       .integer = "NNC_CONVERT($T, $A <= $B)",
                       .scalar = "$A <= $B"},
    [OP_EQUAL] = {.real = "$A == $B", .integer = "NNC_CONVERT($T, $A == $B)", .scalar = "$A == $B"},
    [OP_SELECT] = {.real = "nnc_select($A, $B, $C)",
                   .integer = INTEGER_SELECT("$A", "$B", "$C"),
                   .scalar = "$A ? $B : $C"},
    [OP_RANDOM] = {.integer = "NNC_RANDOM($A, $B)", .scalar = "nnc_random($A, $B)"},
};

static const char *fill(Arena *arena, const char *pattern, const char *const *operands,
                        const char *type)
{
    if (!pattern)
        return NULL;
    Writer writer = {.arena = arena};
    for (; *pattern; pattern++) {
        if (*pattern != '$')
            writer_print(&writer, "%c", *pattern);
        else if (*++pattern == 'T')
            writer_append(&writer, type);
        else
            writer_append(&writer, operands[*pattern - 'A']);
    }
    return writer_text(&writer);
}

static bool saturates(const Operation *operation)
{
    return operation->opcode == OP_CAST && element_is_float(operation->from) &&
           (operation->to == ELEMENT_I32 || operation->to == ELEMENT_I64);
}

static const char *scalar_pattern(const Operation *operation)
{
    Opcode opcode = operation->opcode;
    if (saturates(operation))
        return operation->to == ELEMENT_I32 ? "nnc_saturate($A, INT32_MAX)"
                                            : "nnc_saturate($A, INT64_MAX)";
    if (opcode == OP_CAST)
        return operation->to == ELEMENT_BOOL ? "$A != 0" : "($T)$A";
    if (!element_is_float(operation->from)) {
        // The least integer over -1 would trap.
        if (opcode == OP_DIVIDE)
            return "$B == 0 ? 0 : $B == -1 ? -$A : $A / $B";
        if (opcode == OP_MINIMUM || opcode == OP_MAXIMUM)
            return opcode == OP_MINIMUM ? "$A < $B ? $A : $B" : "$A > $B ? $A : $B";
    }
    return spellings[opcode].any ? spellings[opcode].any : spellings[opcode].scalar;
}

const char *scalar_operation(const Emitter *emitter, const Operation *operation)
{
    Arena *arena = emitter->arena;
    const Spelling *spelling = &spellings[operation->opcode];
    if (spelling->rounds && operation->from == emitter->nest->real) {
        const char *splat[3] = {arena_format(arena, "nnc_splat(%s)", operation->operands[0])};
        return arena_format(arena, "%s[0]", fill(arena, spelling->real, splat, NULL));
    }
    const char *pattern = scalar_pattern(operation);
    assert(pattern);
    return fill(arena, pattern, operation->operands, scalar_type(operation->to));
}

static const char *vector_pattern(const Operation *operation, Element real)
{
    Opcode opcode = operation->opcode;
    const Spelling *spelling = &spellings[opcode];
    if (saturates(operation))
        return NULL;
    if (opcode == OP_CAST) {
        if (operation->from == operation->to)
            return "$A";
        if (operation->to == ELEMENT_BOOL)
            return "NNC_CONVERT($T, $A != 0)";
        return operation->from == ELEMENT_BOOL ? "NNC_CONVERT($T, -$A)" : "NNC_CONVERT($T, $A)";
    }
    if (operation->from == ELEMENT_BOOL) {
        // True is -1 here, so it does not compare as it should.
        if (opcode == OP_MINIMUM || opcode == OP_MAXIMUM)
            return opcode == OP_MINIMUM ? "$A & $B" : "$A | $B";
        return opcode == OP_EQUAL || opcode == OP_SELECT ? spelling->integer : NULL;
    }
    if (spelling->any)
        return spelling->any;
    if (element_is_float(operation->from))
        return operation->from == real ? spelling->real : NULL;
    return spelling->integer;
}

const char *vector_operation(const Emitter *emitter, const Operation *operation)
{
    return fill(emitter->arena, vector_pattern(operation, emitter->nest->real), operation->operands,
                vector_type(emitter, operation->to));
}
