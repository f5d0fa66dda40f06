// Spells the element-wise operations on scalars, in what is both C and CUDA C++. Each back end's
// prelude defines nnc_random, nnc_to_i32 and nnc_to_i64.
#pragma once

#include "ir/kernel/kernel.h"

typedef struct {
    Opcode opcode;
    Element to, from;        // of the result, and of the last operand
    const char *operands[3]; // code that needs no parentheses
} Operation;

// Without its operands.
Operation operation_of(const Scalar *pointwise);
// Whether it takes a float to an integer: NaN to 0, and what is out of range to the nearest.
bool operation_saturates(const Operation *operation);
// `type` is the result's.
const char *operation_code(Arena *arena, const Operation *operation, const char *type);
// Replaces $A, $B and $C by the operands, and $T by `type`.
const char *fill_pattern(Arena *arena, const char *pattern, const Operation *operation,
                         const char *type);
