// Runs other programs, without a shell. Functions that can fail return what went wrong, or NULL.
#pragma once

#include "support/list.h"
#include "support/watcher.h"

#include <sys/types.h>

typedef struct {
    StringList arguments; // the first is the program, which is looked for on the PATH
    const char *folder;   // to run in, and for its temporary files; NULL for the current one
    pid_t group;          // the process group to join, or 0 for the caller's
} Command;

typedef LIST(Command) CommandList;
typedef struct Processes Processes;

// Runs the commands in the background, in order, on every core but the caller's, which joins in
// when it finishes. After one has failed, no more are started. The caller may go on using the
// arena.
Processes *processes_start(Arena *arena, CommandList commands);
// Joins in until none is left to start, and tells the watcher how many are done. It is optional.
void processes_join_in(Processes *processes, Watcher watcher, const char *step);
// Waits for them. A failure comes with what the program printed.
const char *processes_finish(Processes *processes);

const char *process_run(Arena *arena, Command command);

// Where the PATH leads for that program; the name itself if nowhere.
const char *program_path(Arena *arena, const char *name);

// Splits at white space. Quotes mean nothing.
StringList split_words(Arena *arena, const char *text);
// The words of an environment variable such as CC, or of `fallback` if it is unset or blank.
StringList environment_words(Arena *arena, const char *name, const char *fallback);
