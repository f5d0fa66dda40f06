// A temporary folder that goes, with the programs that work in it, however this process ends.
#pragma once

#include "support/arena.h"

#include <sys/types.h>

typedef struct Scratch {
    const char *path;
    pid_t janitor; // a child that waits to clear up; programs join its process group
    int lifeline;  // a pipe, whose closing wakes the janitor
    const struct Scratch *outer;
} Scratch;

// Returns what went wrong, or NULL. The main thread opens them, and closes the latest first.
const char *scratch_open(Arena *arena, Scratch *scratch);
void scratch_close(Scratch *scratch);
