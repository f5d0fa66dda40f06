// From device source to a cubin for each architecture.
#pragma once

#include "codegen/common/backend.h"
#include "codegen/cuda/toolkit.h"

// Appends the images to `code`, and the assembler's report on each to `logs`. With `one_ptx`, all
// may be made from the oldest architecture's PTX. Returns what went wrong, or NULL.
const char *assemble_images(Arena *arena, Cache *cache, Watcher watcher, ArchList archs,
                            bool one_ptx, Code *code, StringList *logs);
// NULL, with the cause in `error`, if it fails.
const char *compile_to_ptx(Arena *arena, int arch, const char *source, const char **error);

// Raises the report's registers and spills to those that the log gives for the kernel.
void read_usage(Arena *arena, const char *log, const char *kernel, LaunchReport *report);
