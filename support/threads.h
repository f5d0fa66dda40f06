// Shares out independent tasks among the cores that this process may use.
#pragma once

#include "support/watcher.h"

size_t usable_cores(void);

// Does tasks [0, count), starting them in order, and returns when all are done. The watcher hears
// of them as the parts of `step`.
typedef void NumberedTask(size_t number, void *context);
void run_side_by_side(size_t count, NumberedTask *task, void *context, Watcher watcher,
                      const char *step);
