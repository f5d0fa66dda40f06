// The part that takes each member of an ensemble through a function (members.c), a block of
// samples at a time (sample_loops.c).
#pragma once

#include "passes/planner.h"

typedef LIST(const Access *) AccessList;

AccessList stage_reads(Arena *arena, const Stage *stage);
// The stage's one axis over the batch, parallel or reduced; or NULL.
const Symbol *sample_axis(const Planner *planner, const Stage *stage);
// The stages of one member, reordered so that those over the samples share loops.
StageList loop_over_samples(Planner *planner, StageList stages, const Symbol *member);
