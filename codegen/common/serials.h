// A serial is a number by which copies of a layer differ though they do the same work: the number
// of a parameter, the place of its result among the others', or that of a dropout among the draws.
// A compiler gains nothing from knowing one, so such copies can share their code.
#pragma once

#include "ir/kernel/kernel.h"

// Whether that operand of a pointwise scalar is a serial. If so, it is a whole number.
bool operand_is_serial(const Scalar *scalar, int operand);
// Whether the offset of a store is one.
bool offset_is_serial(const Access *store);

// The stage with a new symbol for each serial.
// `values` maps the symbols to the constants that they stand for.
const Stage *stage_without_serials(Arena *arena, SizePool *pool, const Stage *stage, Table *values);
