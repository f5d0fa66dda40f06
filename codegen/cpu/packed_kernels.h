// The microkernels for products whose weights are packed in words, by operands and instruction set.
#pragma once

#include "codegen/cpu/processor.h"

typedef enum {
    OPERANDS_WIDENED, // f32 by unsigned fields with zero points and scales, summed in f32
    OPERANDS_BYTES,   // u8 by signed fields of 8 bits, summed exactly in i32
} PackedOperands;

// prelude/packed/interface.h says what a kernel's file defines.
typedef struct {
    const char *name; // of that file, without ".h"
    PackedOperands operands;
    const char *feature; // that it needs, as Processor.features names it; or NULL
    int gathered_bytes;  // of an element of the left operand, in the form that it multiplies
    bool reads_in_place; // that is the form in memory, so rows at equal distances need no copy
} PackedKernel;

// The best that the processor can run, unless tests ask for another with NNC_STAND_IN=NAME.
const PackedKernel *packed_kernel_for(const Processor *processor, PackedOperands operands);
// The rows that the registers hold sums for, with two vectors of columns.
int packed_block_rows(const Processor *processor);
// All that a unit needs after the usual prelude to call the kernel.
const char *packed_kernel_source(Arena *arena, const PackedKernel *kernel,
                                 const Processor *processor);
