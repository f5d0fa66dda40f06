// Runs the C compiler on those files whose objects are not in the cache.
// Each function returns what went wrong, or NULL.
#pragma once

#include "codegen/library/sources.h"
#include "support/cache.h"
#include "support/process.h"
#include "support/scratch.h"

typedef struct {
    Arena *arena;
    Scratch scratch; // where the files go and the tools run
    bool shared;
    Cache *cache; // may be NULL
} Workshop;

// The tool that an environment variable names, then `arguments`, none of which holds a space.
Command tool_command(const Workshop *workshop, const char *variable, const char *tool,
                     const char *arguments);
// With the environment's CC and CFLAGS.
Command compiler_command(const Workshop *workshop, const char *arguments);

typedef struct Objects Objects;

// Writes the files, and starts compiling them in the background.
const char *objects_start(const Workshop *workshop, SourceFileList files, Objects **objects);
// Waits until every object lies beside its source.
const char *objects_finish(Objects *objects, Watcher watcher);
