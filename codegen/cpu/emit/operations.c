// Spells the element-wise operations on vectors. Those that are missing go lane by lane.
#include "codegen/cpu/emit/emitter.h"

// Patterns for fill_pattern.
typedef struct {
    const char *any;     // for vectors of every numeric type
    const char *real;    // for vectors of the model's precision
    const char *integer; // for vectors of integers
    bool rounds;         // scalars of the model's precision use `real`, to get the same bits
} Spelling;

#define INTEGER_SELECT(condition, if_true, if_false) \
    if_false " ^ ((" if_true " ^ " if_false ") & NNC_CONVERT($T, " condition "))"

static const Spelling spellings[OPCODE_COUNT] = {
    [OP_NEGATE] = {.any = "-$A"},
    [OP_ABS] = {.real = "nnc_abs($A)", .integer = INTEGER_SELECT("$A < 0", "-$A", "$A")},
    [OP_RELU] = {.real = "nnc_relu($A)", .integer = "$A & ($A > 0)"},
    [OP_ROUND] = {.real = "nnc_round($A)"},
    [OP_EXP] = {.real = "nnc_exp($A)", .rounds = true},
    [OP_LOG] = {.real = "nnc_log($A)", .rounds = true},
    [OP_LOG1P] = {.real = "nnc_log1p($A)", .rounds = true},
    [OP_SQRT] = {.real = "nnc_sqrt($A)"},
    [OP_TANH] = {.real = "nnc_tanh($A)", .rounds = true},
    [OP_SIGMOID] = {.real = "nnc_sigmoid($A)", .rounds = true},
    [OP_ERF] = {.real = "nnc_erf($A)", .rounds = true},
    [OP_NORMAL_CDF] = {.real = "nnc_normal_cdf($A)", .rounds = true},
    [OP_ADD] = {.any = "$A + $B"},
    [OP_SUBTRACT] = {.any = "$A - $B"},
    [OP_MULTIPLY] = {.any = "$A * $B"},
    [OP_DIVIDE] = {.real = "$A / $B"},
    [OP_MINIMUM] = {.real = "nnc_min($A, $B)", .integer = INTEGER_SELECT("$A < $B", "$A", "$B")},
    [OP_MAXIMUM] = {.real = "nnc_max($A, $B)", .integer = INTEGER_SELECT("$A > $B", "$A", "$B")},
    [OP_AND] = {.integer = "$A & $B"},
    [OP_SHIFT_LEFT] = {.integer = "(nnc_vi32)((nnc_vu32)$A << ($B & 31))"},
    [OP_SHIFT_RIGHT] = {.integer = "$A >> ($B & 31)"},
    [OP_LESS] = {.real = "$A < $B", .integer = "NNC_CONVERT($T, $A < $B)"},
    [OP_LESS_EQUAL] = {.real = "$A <= $B", .integer = "NNC_CONVERT($T, $A <= $B)"},
    [OP_EQUAL] = {.real = "$A == $B", .integer = "NNC_CONVERT($T, $A == $B)"},
    [OP_SELECT] = {.real = "nnc_select($A, $B, $C)", .integer = INTEGER_SELECT("$A", "$B", "$C")},
    [OP_FROM_BF16] = {.any = "nnc_bf16_values($A)"},
    [OP_FROM_F16] = {.any = "nnc_f16_values($A)"},
    [OP_TO_BF16] = {.any = "nnc_bf16_lanes($A)"},
    [OP_TO_F16] = {.any = "nnc_f16_lanes($A)"},
    [OP_RANDOM] = {.integer = "NNC_RANDOM($A, $B)"},
};

const char *scalar_operation(const Emitter *emitter, const Operation *operation)
{
    Arena *arena = emitter->arena;
    const Spelling *spelling = &spellings[operation->opcode];
    if (!spelling->rounds || operation->from != emitter->nest->real)
        return operation_code(arena, operation, scalar_type(operation->to));
    Operation splat = {.operands = {arena_format(arena, "nnc_splat(%s)", operation->operands[0])}};
    return arena_format(arena, "%s[0]", fill_pattern(arena, spelling->real, &splat, NULL));
}

static const char *vector_pattern(const Operation *operation, Element real)
{
    Opcode opcode = operation->opcode;
    const Spelling *spelling = &spellings[opcode];
    if (operation_saturates(operation))
        return real == ELEMENT_F32 && operation->from == real && operation->to == ELEMENT_I32
                   ? "nnc_truncate($A)"
                   : NULL;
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
    const char *pattern = vector_pattern(operation, emitter->nest->real);
    const char *type = vector_type(emitter, operation->to);
    return pattern ? fill_pattern(emitter->arena, pattern, operation, type) : NULL;
}
