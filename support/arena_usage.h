// For work that sets itself a limit on memory.
#pragma once

#include "support/arena.h"

// The sum of all its allocations so far.
size_t arena_asked_bytes(const Arena *arena);
