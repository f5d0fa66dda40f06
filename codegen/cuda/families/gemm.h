// What the families of GEMMs share.
#pragma once

#include "codegen/cuda/families/family.h"

// ---- gemm.c ----

// Whether the operand is a plain load whose lines can be read `width` elements at a time.
bool operand_has_vectors(const Operand *operand, SymbolList reduced, int width);
// "64×32×16 in bf16"
const char *tile_text(Arena *arena, const Schedule *schedule);
// One for each tile of each group.
const Size *gemm_jobs(SizePool *pool, const Schedule *schedule);

// ---- emit_gemm.c ----

// What the generated code calls things on one side.
typedef struct {
    const char *type, *tile, *position;
} Side;

extern const Side gemm_sides[2];

int tile_size(const Schedule *schedule, int side);
const Size *tiles_along(SizePool *pool, const Schedule *schedule, int side);
// That `row` or `column` is within the product; NULL if it always is.
const char *position_bound(Emitter *emitter, const Schedule *schedule, int side);
// Declares `first_row`, `first_column` and the groups' axes, from `job`.
void emit_tile_corner(Emitter *emitter, const Schedule *schedule);
// Declares `rows` or `columns`: the coordinates of the tile type's `count` positions for this
// thread, and whether each is `inside` the operand. `has` is a further condition, or NULL.
void emit_positions(Emitter *emitter, const Schedule *schedule, int side, const char *count,
                    const char *has);
// Declares the operand's axes for the position numbered `fetch`.
void recall_position(Emitter *emitter, const Schedule *schedule, int side);

// ---- direct.c and emit_direct.c ----

// Whether the tiles pass through registers, as RoundedLines.
bool rounds_in_registers(const Schedule *schedule);
int direct_buffers(const Schedule *schedule);
void emit_direct_job(Emitter *emitter, const Schedule *schedule);
