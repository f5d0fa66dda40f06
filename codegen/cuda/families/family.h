// A family is one way to run a stage. To add one, fill in a Family and list it in table.c.
#pragma once

#include "codegen/cuda/emit.h"

struct Family {
    int first_arch; // the oldest that has its instructions
    bool (*matches)(const Scheduler *scheduler, const Draft *draft);
    Schedule (*complete)(const Scheduler *scheduler, const Draft *draft);
    Cost (*cost)(SizePool *pool, const Schedule *schedule, Scenario sizes);
    // Prints the job numbered `job`.
    void (*emit)(Emitter *emitter, const Schedule *schedule);
    const char *(*text)(Arena *arena, const Schedule *schedule);
    DeviceFiles (*files)(const Schedule *schedule);
};

extern const Family tensor_attention_family, exact_attention_family;
extern const Family resident_family, warpgroup_family, direct_family, gemm_family, team_family;
extern const Family matrix_vector_family, warp_chain_family;

// " in bf16"
const char *format_text(OperandFormat format);
// The same for a loop nest, with what is quantized: " in bf16 with int4 weights"
const char *product_format_text(Arena *arena, const Schedule *schedule);

// ---- For the families of loop nests, between which the cost model chooses ----

enum { MIN_VECTOR_POINTS = 2 * THREADS }; // with fewer, vectors would only leave threads idle

Draft draft_nest(const Scheduler *scheduler, const Stage *stage, Setting setting);
// These give what follows from the stage's structure, before a mapping is chosen.
Schedule outline_teams(const Scheduler *scheduler, const Stage *stage);
Schedule outline_gemm(const Scheduler *scheduler, const Stage *stage);
// The team for a product with one row.
int row_team(const Scheduler *scheduler, const Schedule *schedule);

bool mapping_is_hungry(const Draft *draft);
Cost mapped_cost(SizePool *pool, const Schedule *schedule, Scenario sizes);

const Symbol *innermost(SymbolList axes);
double points_at(const Scheduler *scheduler, SymbolList axes, int scenario);
// The load that touches the most elements, and so the one to coalesce; NULL if there is none.
const Access *widest_load(const Scheduler *scheduler, const Stage *stage, ScalarList scalars);
// Of a parallel and a reduced axis that are both contiguous, as a window and its position can be,
// the longer. Returns it, or NULL.
const Symbol *axis_to_coalesce(const Scheduler *scheduler, const Access *load, SymbolList parallel,
                               SymbolList reduced);
