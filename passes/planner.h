// The passes on kernels, in the order of ir/kernel/pass_order.h. Each has a file of its own, takes
// a valid plan and leaves one, and hands on nothing else.
#pragma once

#include "ir/kernel/plan.h"
#include "ir/kernel/target.h"

// A CUDA launch takes 4096 bytes of arguments, and the sizes need a few.
enum { MOST_ARGUMENTS = 480 };

typedef struct {
    Module *module;
    const Target *target;
    Plan *plan;
    Arena *arena;   // for the plan, until it is finished and copied
    Arena *scratch; // released after each pass
    ScalarPool scalars;
} Planner;

void fuse(Planner *planner);
void fuse_nothing(Planner *planner);
void make_indices_affine(Planner *planner);
void order_axes(Planner *planner);
void forget_old_steps(Planner *planner);

void tile_members(Planner *planner);
void split_for_pools(Planner *planner);
void group_stages(Planner *planner);
void drop_unread_stores(Planner *planner);
void choose_locals(Planner *planner);
void repeat_steps(Planner *planner);
void share_launches(Planner *planner);
void share_no_launches(Planner *planner);
void fold_small_kernels(Planner *planner);
void join_update(Planner *planner);

void flatten_indices(Planner *planner);
void merge_axes(Planner *planner);
void choose_names(Planner *planner);
void plan_workspace(Planner *planner);
void prevent_overflow(Planner *planner);

// ---- Steps of those passes, which later ones take again for the stages that they make ----

// Without `fusing`, each operation but a view gets its own.
StageList form_stages(Planner *planner, const Function *function, bool fusing);
void split_stage_axes(Planner *planner, Stage *stage);
void order_stage_axes(Planner *planner, Stage *stage);
// Makes the buffer one of the part's locals, unless it does not fit.
bool place_local(Planner *planner, Part *part, Buffer *buffer);
// Whether the plan's small stages wait for fold_small_kernels, and so are not to be tiled.
bool folds_small_kernels(const Planner *planner);
// A copy of the update function, in the form whose stages join_update takes.
const Function *update_for_joining(Module *module);

// Gives each of the instance's variables its offset.
void plan_arenas(Program *program);
