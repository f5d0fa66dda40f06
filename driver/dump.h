// --dump-ir, and the options that shape it.
#pragma once

#include "driver/context.h"
#include "ir/text/history.h"

// NULL unless --dump-ir or `nnc explore` needs it.
History *dump_history(Context *context);
// Gives the listener what the passes have added, unless --dump-function names no function.
bool flush_dump(Context *context, History *history);
