// Shares out independent tasks among the cores that this process may use.
#pragma once

#include <stddef.h>

size_t usable_cores(void);

// Does tasks [0, count), starting them in order, and returns when all are done.
typedef void NumberedTask(size_t number, void *context);
void run_side_by_side(size_t count, NumberedTask *task, void *context);
