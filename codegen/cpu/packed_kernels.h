// The microkernels for products of narrow types, by operands and instruction set.
#pragma once

#include "codegen/cpu/processor.h"

typedef enum {
    OPERANDS_WIDENED, // f32 by unsigned fields with zero points and scales, summed in f32
    OPERANDS_ONE_ROW, // the same for a single row, which may be rounded to 16 bits
    OPERANDS_BYTES,   // u8 by signed fields of 8 bits, summed exactly in i32
    OPERANDS_HALVES,  // floats that are stored in 16 bits or may be rounded to bf16, summed in f32
} PackedOperands;

typedef struct {
    const char *name;
    const char *files; // in prelude/packed/, between spaces; interface.h says what they define
    PackedOperands operands;
    unsigned extensions; // that it needs: runtime/core/extensions.h
    const char *instruction, *tile_instruction;
    const char *feature; // that it needs, as Processor.features names it; or NULL
    const char *flag;    // that the assembler needs, or NULL
    int gathered_bytes; // at most, of an element of the left operand in the form that it multiplies
    int spare_registers; // that it needs besides the sums and the operands
    bool reads_in_place; // that form is the one in memory, so rows at equal distances need no copy
    bool settles;        // it reworks the rows once they are gathered
    bool needs_small_weights; // from -SMALL_WEIGHT to SMALL_WEIGHT
} PackedKernel;

typedef struct {
    PackedOperands operands;
    int64_t most_rows;
    bool has_small_weights;
} PackedProduct;

// The kernel that tests ask for with NNC_STAND_IN=NAME, or NULL. Plain C then takes the place of
// every kernel's instructions, so that any machine can run it.
const PackedKernel *packed_stand_in(void);
// The best that suits the product, among those that need no more than these extensions.
const PackedKernel *packed_kernel_for(const Processor *processor, unsigned extensions,
                                      PackedProduct product);
// The rows that it takes at once.
int packed_block_rows(const PackedKernel *kernel, const Processor *processor);
// The name of its last file, which ends the names of its functions.
const char *packed_kernel_suffix(const PackedKernel *kernel);
// All that a unit needs after the usual prelude to call the kernel.
const char *packed_kernel_source(Arena *arena, const PackedKernel *kernel,
                                 const Processor *processor);
