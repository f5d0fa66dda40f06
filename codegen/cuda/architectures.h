// The GPU architectures that a library is compiled for.
#pragma once

#include "codegen/cuda/toolkit.h"

// Reads names such as "sm_80", from the oldest; none gives the default. Returns an error or NULL.
const char *read_archs(Arena *arena, StringList names, ArchList *archs);
// Each once, from the newest.
ArchList generations_of(Arena *arena, ArchList archs);
