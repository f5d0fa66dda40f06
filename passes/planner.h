// The steps from a function to its plan, in order. Each has a file of its own.
#pragma once

#include "ir/kernel/target.h"
#include "passes/fuse/scalars.h"

typedef LIST(Part *) PartList;

// A CUDA launch takes 4096 bytes of arguments, and the sizes need a few.
enum { MOST_ARGUMENTS = 480 };

// What the steps hand on.
typedef struct {
    Module *module;
    const Target *target;
    ScalarPool scalars;
    Table labels;       // by buffer: the model's name for it
    Table reasons;      // by part: why it ends
    Table store_counts; // by buffer, before any stage is tiled
    Table maybe_unread; // buffers of which tiles read their own copies
    StageList stages;
    PartList parts;
    Plan *plan;
} Planner;

Buffer *planner_add_buffer(Planner *planner, const char *label, Element element, Shape shape,
                           Layout layout);

// Makes the stages. Without `fusing`, each operation but a view gets its own.
void form_stages(Planner *planner, const Function *function, bool fusing);
void make_indices_affine(Planner *planner, Stage *stage);
void forget_old_steps(Planner *planner);
void order_axes(Planner *planner, Stage *stage);
// Makes the parts. Without `grouping`, each stage gets its own, and each part its own kernel.
void split_into_bands(Planner *planner);
void form_parts(Planner *planner, bool grouping);
// Makes them instead for an ensemble of small members, and otherwise returns false.
bool form_member_part(Planner *planner);
// Leaves out the stores to `maybe_unread` that no stage reads.
void drop_unread_stores(Planner *planner);
void choose_locals(Planner *planner);
// Makes the buffer one of the part's locals, unless it does not fit.
bool place_local(Planner *planner, Part *part, Buffer *buffer);
// For a training step that has a member part.
void repeat_steps(Planner *planner);
void form_kernels(Planner *planner, bool grouping);
// For a target that takes common parts.
void fold_small_kernels(Planner *planner);
void add_part_to_kernel(Arena *arena, Kernel *kernel, Part *part);
// A copy of the update function, in the form whose stages join_update takes.
const Function *update_for_joining(Module *module);
// Adds kernels that do the work of the gradient's last one and of the update, and returns how many.
// They are finished as part of the gradient's plan, from which take_step_plan then removes them.
size_t join_update(Planner *planner, StageList update);
Plan *take_step_plan(Arena *arena, Plan *plan, size_t added);
// Turns indices into offsets, merges axes, and names everything.
void finish_kernels(Planner *planner);
void plan_workspace(Planner *planner);
// Sets each kernel's `excess`, and extends the plan's limit to what is not stored.
void prevent_overflow(Planner *planner);

// Gives each of the instance's variables its offset.
void plan_arenas(Program *program);
