// The schedule of a contraction whose weights are packed in words
// (passes/precision/pack_products.c).
#pragma once

#include "codegen/cpu/packed_kernels.h"
#include "codegen/cpu/schedule/nest.h"

// The parallel axes are as in a ProductSchedule. An item is one outer point, `item_rows` rows and
// `item_columns` columns. It gathers its rows of the left operand side by side in the scratch,
// unless the last item left them there, multiplies them into sums, and runs the epilogue over
// those.
typedef struct {
    const PackedKernel *kernel;
    const Scalar *left, *words, *zeros, *scales; // loads; the last two may be NULL
    int bits;
    SymbolList outer, rows;
    const Symbol *column;
    int64_t item_rows, item_columns;

    // A row is a run of `run_length` elements for each point of `taps`, in the order of the words.
    SymbolList taps;
    int64_t run_length;
    const Size *left_step; // within a run
    const Size *row_step;  // if set, the rows are read in place

    int64_t word_count, block_words;
    int64_t zero_step, scale_step; // from block to block
} PackedSchedule;

// False unless the stage is such a contraction. See Program for `rounds_rows`.
bool schedule_packed(const Nest *nest, const Processor *processor, bool rounds_rows,
                     PackedSchedule *schedule);

// From one panel of the load to the next.
const Size *panel_step(const Scalar *load, const Symbol *column);
const Size *packed_row_items(SizePool *pool, const PackedSchedule *schedule);
const Size *packed_items(SizePool *pool, const PackedSchedule *schedule);
const char *packed_summary(Arena *arena, const PackedSchedule *schedule);
