// What the two files that print a warp chain share.
#pragma once

#include "codegen/cuda/emit.h"
#include "codegen/cuda/families/warp_chain.h"

// The stage of that number, for the warp's strip.
void emit_strip_stage(Emitter *emitter, const PartSchedule *part, size_t number);

// The widest that divide the axis, which is dealt or NULL.
Lanes dealt_lanes(const Symbol *axis);
void open_unrolled(Emitter *emitter, const char *name, int count, int step);
// Stores a vector that is in a variable.
void emit_lanes_store(Emitter *emitter, const Access *access, const char *vector, Lanes lanes);
// The point's number among the whole axes' points.
const char *whole_point_code(Emitter *emitter, SymbolList axes);
