// Writes an entry's calls of tasks as tables for nnc_run_steps (prelude/task.h). As code, those of
// a deep model would take the C compiler longer than all its kernels.
#pragma once

#include "codegen/common/backend.h"

// A generated function, and what its caller has to give it.
typedef struct {
    const char *name;
    BufferList buffers;
    SymbolList sizes;
    const Size *items, *work;
    const Size *stage_runs; // in one tile; NULL unless the task is a tiled part
} Task;

typedef LIST(Task) TaskList;

// A block that runs the tasks in order. `offsets` is from write_entry_sizes, and `serials` maps
// some of the tasks' sizes to constants.
void write_steps(Writer *writer, const Module *module, const Table *offsets, const Table *serials,
                 TaskList tasks);
