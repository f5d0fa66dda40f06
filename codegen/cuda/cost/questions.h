// The CUDA back end's choices as the questions and answers of a Tuning.
#pragma once

#include "codegen/cuda/schedule.h"
#include "ir/kernel/target.h"

// How far off the model may be, as a share of the time that a choice concerns.
#define MODEL_DOUBT 0.3

// The tuning's answer for the stage, or else the draft's own mapping.
Mapping tuned_mapping(const Scheduler *scheduler, const Draft *draft);

const char *chain_question(Arena *arena, const Chain *chain);
// "apart" for a tiling that declines.
const char *tiling_answer(Arena *arena, Tiling tiling);
