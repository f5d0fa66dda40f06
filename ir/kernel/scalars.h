// Making buffers and scalars, and rewriting all those of a stage.
#pragma once

#include "ir/kernel/kernel.h"

// A new one for the workspace.
Buffer *buffer_create(Arena *arena, const char *label, Element element, Shape shape, Layout layout);
Buffer *buffer_for_variable(Arena *arena, const Variable *variable);

// Set the arena of `known` too, which may be released before the scalars' own.
typedef struct {
    Arena *arena;
    SizePool *sizes;
    Table known;
} ScalarPool;

// The one object equal to `scalar`, once the guards that always hold are dropped.
const Scalar *scalar_make(ScalarPool *pool, Scalar scalar);
const Scalar *scalar_constant(ScalarPool *pool, Element element, Number number);
const Scalar *scalar_binary(ScalarPool *pool, Opcode opcode, const Scalar *left,
                            const Scalar *right);
// `inner` where every guard holds, and `outer` elsewhere. Loads in `inner` need guards of their
// own.
const Scalar *scalar_guarded(ScalarPool *pool, SizeList guards, const Scalar *inner,
                             const Scalar *outer);
// Whether it is evidently zero wherever the guard fails.
bool scalar_is_zero_unless(const Scalar *scalar, const Size *guard);

// A new list with the guard added, unless it always holds or is there.
SizeList guards_with(Arena *arena, SizeList guards, const Size *guard);

// One that can be edited apart from the original.
Stage *stage_copy(Arena *arena, const Stage *stage);

// Receives each scalar with its operands already rewritten.
typedef Scalar ScalarEdit(Scalar scalar, void *context);
void stage_edit(ScalarPool *pool, Stage *stage, ScalarEdit *edit, void *context);

// Replaces axes everywhere but in the lists of them.
void stage_map(ScalarPool *pool, Stage *stage, SymbolMapping *replacement, void *context);
void stage_substitute(ScalarPool *pool, Stage *stage, const Symbol *symbol, const Size *value);
// Each key of the table is a buffer that gives way to its value.
void stage_replace_buffers(ScalarPool *pool, Stage *stage, const Table *replacements);
// Every index, offset and guard.
SizeList stage_sizes(Arena *arena, const Stage *stage);
ScalarList stage_loads(Arena *arena, const Stage *stage);
bool any_stage_reads(Arena *arena, StageList stages, const Buffer *buffer);

// A copy of the list with `axis` replaced by the others, of which any may be NULL.
SymbolList axes_replace(Arena *arena, SymbolList axes, const Symbol *axis, const Symbol *outer,
                        const Symbol *inner);
// Appends a new axis and returns it; an extent of 1 needs none, and gives 0.
const Size *axes_add(SizePool *sizes, SymbolList *axes, const Size *extent);
