// What the schedules need to know about a stage's loop nest and the way it walks memory.
#pragma once

#include "codegen/cuda/fields.h"

enum {
    VECTOR_BYTES = 16,               // the most that one instruction moves for a thread
    PADDED_LANES = VECTOR_BYTES / 2, // that the padded lines of packed weights are a multiple of
    MAX_LANES = 4,                   // that a thread computes together
};

// The elements in a vector of the most bytes.
static inline int chunk_lanes(const Buffer *buffer)
{
    return VECTOR_BYTES / buffer_element_bytes(buffer);
}

// `width` neighbouring points along an axis, which one thread handles together.
typedef struct {
    const Symbol *axis; // may be NULL if the width is 1
    int width;
} Lanes;

// A contraction's parallel axes, by the operands that use them. Other stages have only rows.
typedef struct {
    SymbolList groups;  // both
    SymbolList rows;    // the left, or neither
    SymbolList columns; // the right
} Roles;

// Column-major, as cuBLAS has them. Sizes are in elements.
typedef struct {
    const Buffer *buffer;
    const Size *offset, *leading, *stride;
    bool transposed;
} Matrix;

Roles stage_roles(Arena *arena, const Stage *stage);
// What the accumulators need, and what the stores need; operands first.
ScalarList term_scalars(Arena *arena, const Stage *stage);
ScalarList epilogue_scalars(Arena *arena, const Stage *stage);

bool stored_in_loop(const Buffer *buffer, const Symbol *loop, StageList stages);
// Whether it is a contraction in a loop whose right operand is a matrix of constant size, the same
// in every step. `stages` are all that could store to it meanwhile.
bool has_steady_weights(Arena *arena, const Stage *stage, StageList stages);

// The same axes with `axis` innermost, if it is among them.
SymbolList axes_ending_in(Arena *arena, SymbolList axes, const Symbol *axis);

// merge-axes joins the rows and the columns of a stage that walks straight through both. This parts
// them again, and returns the rows' axis.
const Symbol *split_merged_axis(Arena *arena, Stage *stage, const Symbol *merged, const Size *rows,
                                int64_t width);

// The one of `axes` along which neighbouring points are neighbours in memory, or NULL.
const Symbol *contiguous_axis(const Access *access, SymbolList axes);
// Whether the lanes can be moved by one aligned instruction.
bool access_is_vector(const Access *access, SizeList guards, Lanes lanes);
// The widest lanes along `axis` at which every contiguous access is a vector. `stores` may be NULL.
Lanes widest_lanes(const Symbol *axis, SizeList guards, ScalarList scalars, const Stage *stores);
// With the axes at 0.
const Size *at_origin(const Size *offset, SymbolList axes);
// Its buffer is NULL unless the access goes over plain matrices of `down` by `across`.
Matrix as_matrix(const Access *access, const Stage *stage, SymbolList groups, SymbolList down,
                 SymbolList across);
