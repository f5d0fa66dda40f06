#include "ir/tensor/primitives.h"

#define AS_ROW(tag, ...) [OP_##tag] = {__VA_ARGS__},
const Primitive primitives[OPCODE_COUNT] = {POINTWISE_PRIMITIVES(AS_ROW)
                                                STRUCTURAL_PRIMITIVES(AS_ROW)};
