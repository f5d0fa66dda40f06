#include "codegen/common/operations.h"

#include "support/writer.h"

#include <assert.h>
#include <string.h>

// `exact` is for integers and bools, where they differ. Unlike fmin and fmax, these pass NaN on.
static const struct {
    const char *usual, *exact;
} patterns[OPCODE_COUNT] = {
    [OP_NEGATE] = {.usual = "-$A"},
    [OP_ABS] = {"fabs($A)", "$A < 0 ? -$A : $A"},
    [OP_RELU] = {.usual = "$A < 0 ? 0 : $A"},
    [OP_FLOOR] = {.usual = "floor($A)"},
    [OP_ROUND] = {.usual = "rint($A)"},
    [OP_EXP] = {.usual = "exp($A)"},
    [OP_LOG] = {.usual = "log($A)"},
    [OP_LOG1P] = {.usual = "log1p($A)"},
    [OP_SQRT] = {.usual = "sqrt($A)"},
    [OP_SIN] = {.usual = "sin($A)"},
    [OP_COS] = {.usual = "cos($A)"},
    [OP_TANH] = {.usual = "tanh($A)"},
    [OP_SIGMOID] = {.usual = "1 / (1 + exp(-$A))"},
    [OP_ERF] = {.usual = "erf($A)"},
    [OP_NORMAL_CDF] = {.usual = "(1 + erf($A * ($T)0.7071067811865476)) / 2"},
    [OP_ADD] = {.usual = "$A + $B"},
    [OP_SUBTRACT] = {.usual = "$A - $B"},
    [OP_MULTIPLY] = {.usual = "$A * $B"},
    // The least integer over -1 would trap.
    [OP_DIVIDE] = {"$A / $B", "$B == 0 ? 0 : $B == -1 ? -$A : $A / $B"},
    [OP_POWER] = {.usual = "pow($A, $B)"},
    [OP_MINIMUM] = {"$A < $B || $A != $A ? $A : $B", "$A < $B ? $A : $B"},
    [OP_MAXIMUM] = {"$A > $B || $A != $A ? $A : $B", "$A > $B ? $A : $B"},
    [OP_AND] = {.usual = "$A & $B"},
    [OP_SHIFT_LEFT] = {.usual = "(int32_t)((unsigned)$A << ($B & 31))"},
    [OP_SHIFT_RIGHT] = {.usual = "$A >> ($B & 31)"},
    [OP_LESS] = {.usual = "$A < $B"},
    [OP_LESS_EQUAL] = {.usual = "$A <= $B"},
    [OP_EQUAL] = {.usual = "$A == $B"},
    [OP_SELECT] = {.usual = "$A ? $B : $C"},
    [OP_CAST] = {.usual = "($T)$A"},
    [OP_FROM_BF16] = {.usual = "nnc_bf16_value($A)"},
    [OP_FROM_F16] = {.usual = "nnc_f16_value($A)"},
    [OP_TO_BF16] = {.usual = "nnc_bf16_bits($A)"},
    [OP_TO_F16] = {.usual = "nnc_f16_bits($A)"},
    [OP_RANDOM] = {.usual = "nnc_random($A, $B)"},
};

Operation operation_of(const Scalar *pointwise)
{
    const Scalar *last = pointwise->operands[primitives[pointwise->opcode].arity - 1];
    return (Operation){pointwise->opcode, pointwise->element, last->element, {NULL}};
}

bool operation_saturates(const Operation *operation)
{
    return operation->opcode == OP_CAST && element_is_float(operation->from) &&
           (operation->to == ELEMENT_I32 || operation->to == ELEMENT_I64);
}

static const char *pattern_of(const Operation *operation)
{
    if (operation_saturates(operation))
        return operation->to == ELEMENT_I32 ? "nnc_to_i32($A)" : "nnc_to_i64($A)";
    if (operation->opcode == OP_CAST && operation->to == ELEMENT_BOOL)
        return "$A != 0";
    const char *exact = patterns[operation->opcode].exact;
    return exact && !element_is_float(operation->from) ? exact : patterns[operation->opcode].usual;
}

const char *operation_code(Arena *arena, const Operation *operation, const char *type)
{
    const char *pattern = pattern_of(operation);
    assert(pattern);
    return fill_pattern(arena, pattern, operation, type);
}

const char *fill_pattern(Arena *arena, const char *pattern, const Operation *operation,
                         const char *type)
{
    Writer writer = {.arena = arena};
    for (const char *mark; (mark = strchr(pattern, '$')); pattern = mark + 2)
        writer_print(&writer, "%.*s%s", (int)(mark - pattern), pattern,
                     mark[1] == 'T' ? type : operation->operands[mark[1] - 'A']);
    writer_append(&writer, pattern);
    return writer_text(&writer);
}
