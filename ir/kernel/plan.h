// Taking a plan apart and putting it together, for the passes and the parser.
#pragma once

#include "ir/kernel/scalars.h"

PartList plan_parts(Arena *arena, const Plan *plan);
StageList plan_stages(Arena *arena, const Plan *plan);

// A part without tiles.
Part *plain_part(Arena *arena, Stage *stage);
// Appends a kernel that has just this part.
Kernel *plan_add_kernel(Arena *arena, Plan *plan, Part *part);
// Extends the kernel's arguments too.
void kernel_add_part(Arena *arena, Kernel *kernel, Part *part);
void kernel_add_argument(Arena *arena, Kernel *kernel, Argument argument);

// By buffer, as an int64_t: how many stores there are to it.
Table count_stores(Arena *arena, StageList stages);
// What a local takes of its part's memory.
const Size *aligned_bytes(SizePool *sizes, Element element, const Shape *shape,
                          const Layout *layout);
// The word that ends the buffer's identifier, before any number.
const char *buffer_suffix(const Buffer *buffer);

// Works out the fields that kernel.h marks as derived. Passes leave them to this.
void plan_derive(Arena *arena, const Module *module, Plan *plan);

// Shares only sizes with the original, and uses the module's variables of the same names.
Plan *plan_copy(ScalarPool *pool, const Module *module, const Plan *plan);

// Removes the plan's `step_kernels`, and returns the plan of a training step that has them.
Plan *take_step_plan(Arena *arena, Plan *plan);
