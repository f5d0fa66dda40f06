// From sm_90 on, a kernel's blocks may be set up while the kernel before it still runs.
#pragma once

#include "codegen/cuda/schedule.h"
#include "support/writer.h"

// Whether it is asked for with NNC_LAUNCH_EARLY.
bool starts_early(const Launch *launch);
// The first lines of a kernel for sm_90a.
void write_overlap(Writer *writer, const Launch *launch);
// The unit's PTX, for sm_80 or later, as sm_90 and later should have it.
const char *overlapping_ptx(Arena *arena, const DeviceUnit *unit, const char *ptx);
