// The microkernels for products whose weights are packed in words, by operands and instruction set.
#pragma once

#include "codegen/cpu/processor.h"

typedef enum {
    OPERANDS_WIDENED, // f32 by unsigned fields with zero points and scales, summed in f32
    OPERANDS_ONE_ROW, // the same for a single row, which may be rounded to 16 bits
    OPERANDS_BYTES,   // u8 by signed fields of 8 bits, summed exactly in i32
} PackedOperands;

// prelude/packed/interface.h says what a kernel's file defines.
typedef struct {
    const char *name;    // of that file, without ".h"
    const char *feature; // that it needs, as Processor.features names it; or NULL
    PackedOperands operands;
    int gathered_bytes; // at most, of an element of the left operand in the form that it multiplies
    int spare_registers; // that it needs besides the sums and the operands
    bool reads_in_place; // that form is the one in memory, so rows at equal distances need no copy
    bool expands;        // it needs prelude/packed/expanded.h
    bool needs_small_weights; // from -SMALL_WEIGHT to SMALL_WEIGHT
} PackedKernel;

// The best that the processor can run, unless tests ask for another with NNC_STAND_IN=NAME.
const PackedKernel *packed_kernel_for(const Processor *processor, PackedOperands operands,
                                      bool has_small_weights);
// The rows that the registers hold sums for, with two vectors of columns.
int packed_block_rows(const PackedKernel *kernel, const Processor *processor);
// All that a unit needs after the usual prelude to call the kernel.
const char *packed_kernel_source(Arena *arena, const PackedKernel *kernel,
                                 const Processor *processor);
