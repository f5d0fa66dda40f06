// A copy on the host of the variables that a file holds.
#pragma once

#include "runtime/core/instance.h"

typedef struct {
    char *arenas[NNC_ARENA_COUNT]; // NULL for those that the file leaves out
} nnc_snapshot;

// Free it whether or not this works.
nnc_status nnc_take_snapshot(nnc_instance *instance, bool checkpoint, nnc_snapshot *snapshot);
void nnc_free_snapshot(nnc_snapshot *snapshot);
// NULL if the variable is left out.
char *nnc_snapshot_data(const nnc_snapshot *snapshot, const nnc_variable *variable);
// Between nnc_enter and nnc_leave, puts it in place of the instance's arenas: all of them, or on
// failure none.
nnc_status nnc_restore_snapshot(nnc_instance *instance, const nnc_snapshot *snapshot);
