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

// Returns what went wrong, or NULL. Any thread may open them, and closes its latest first.
const char *scratch_open(Arena *arena, Scratch *scratch);
void scratch_close(Scratch *scratch);

// From now on, a signal that would end the process first waits for its folders to go. This sets
// handlers, so it is for a program, not a library; only its main thread may then open folders.
void scratch_wait_at_signals(void);
