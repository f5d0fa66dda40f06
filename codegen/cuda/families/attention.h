// The schedule family for attention, which keeps the scores in registers.
#pragma once

#include "codegen/cuda/emit.h"
#include "ir/kernel/attention.h"

// Whether the least tiles of such heads fit in shared memory.
bool attention_fits(const Gpu *gpu, Element element, int64_t depth, int64_t value_depth);
Schedule attention_schedule(const Scheduler *scheduler, const Stage *stage);
Cost attention_cost(const Schedule *schedule, Scenario sizes);
// A head's jobs are its blocks of own rows, times the slices of the results' columns.
const Size *attention_blocks(const Stage *stage);
int64_t attention_slices(const Schedule *schedule);

void emit_attention_job(Emitter *emitter, const Schedule *schedule);
