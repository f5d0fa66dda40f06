// The schedule families for attention, which keep the scores in registers.
#pragma once

#include "codegen/cuda/families/family.h"
#include "ir/kernel/attention.h"

// Whether the least tiles of such heads fit in shared memory.
bool attention_fits(const Gpu *gpu, Element element, int64_t depth, int64_t value_depth);
// A head's jobs are its blocks of own rows, times the slices of the results' columns.
const Size *attention_blocks(const Schedule *schedule);
int64_t attention_slices(const Schedule *schedule);

void emit_attention_job(Emitter *emitter, const Schedule *schedule);
