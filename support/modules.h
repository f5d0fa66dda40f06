// The parts of nnc that need libraries of their own, and are opened only when they are used.
#pragma once

#include "support/arena.h"

// Finds it beside the command or libnnc, as they are built, or in the lib folder next to theirs.
// The flags and the result are dlopen's.
void *open_module(Arena *arena, const char *name, int flags);
