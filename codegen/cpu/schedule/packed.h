// The schedule of a contraction for a kernel of packed_kernels.h: one whose weights are packed in
// words (packed.c), or one of 16-bit floats (halves.c).
#pragma once

#include "codegen/cpu/packed_kernels.h"
#include "codegen/cpu/schedule/nest.h"

// What schedules may do with narrow types.
typedef struct {
    unsigned
        extensions;   // runtime/core/extensions.h; those for bf16 only if operands may be rounded
    bool rounds_rows; // see Program
} Arithmetic;

// The parallel axes are as in a ProductSchedule. An item is one outer point, `item_rows` rows and
// `item_columns` columns. It gathers its rows of the left operand side by side in the scratch,
// unless the last item left them there, multiplies them into sums, and runs the epilogue over
// those.
typedef struct {
    const PackedKernel *kernel;
    const Scalar *left;
    SymbolList outer, rows;
    const Symbol *column;
    int64_t item_rows, item_columns;
    int64_t gathered_bytes; // of the scratch

    // A row is a run of `run_length` elements for each point of `taps`.
    SymbolList taps;
    const Size *run_length;
    const Size *left_step; // within a run

    // ---- With words, which set the order of the taps ----
    const Scalar *words, *zeros, *scales; // loads; the last two may be NULL
    int bits;
    const Size *row_step; // if set, the rows are read in place
    int64_t word_count, block_words;
    int64_t zero_step, scale_step; // from block to block

    // ---- With halves ----
    const Scalar *right;
    SymbolList terms; // the taps, and then the axes of a run
    // An item takes the terms in pieces of at most this many, if it `has_pieces`.
    int64_t piece_depth;
    bool has_pieces;
    bool turns;    // the left operand is contiguous along the last of the rows, and not along runs
    int64_t pitch; // of the gathered rows
} PackedSchedule;

enum {
    ITEM_COLUMNS = 64,        // a multiple of every panel
    LEAST_BF16_SIDE = 32,     // columns and terms, from which instructions for bf16 pay
    LEAST_WIDENED_SIDE = 256, // from which widening a row is little beside multiplying it
    MOST_GATHERED_BYTES = 1280 * 1024,
};

// Each is false unless the stage is such a contraction.
bool schedule_packed(const Nest *nest, const Processor *processor, Arithmetic arithmetic,
                     PackedSchedule *schedule);
bool schedule_halves(const Nest *nest, const Processor *processor, Arithmetic arithmetic,
                     PackedSchedule *schedule);

// At most `most`, in whole blocks, and alike for all items if the rows are known.
int64_t even_item_rows(const Nest *nest, const Processor *processor, const PackedSchedule *schedule,
                       int64_t most);
// From one panel of the load to the next.
const Size *panel_step(const Scalar *load, const Symbol *column);
const Size *packed_row_items(SizePool *pool, const PackedSchedule *schedule);
const Size *packed_items(SizePool *pool, const PackedSchedule *schedule);
const char *packed_summary(Arena *arena, const PackedSchedule *schedule);
