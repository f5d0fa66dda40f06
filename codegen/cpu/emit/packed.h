// The body of a task for a contraction with packed weights.
#pragma once

#include "codegen/cpu/emit/emitter.h"

void emit_packed(Emitter *emitter, const PackedSchedule *schedule);
