// Run-time sizes for commands that have no data to take them from.
#pragma once

#include "driver/context.h"

// From --batch, --time and --size, in the order of `names`. Returns NULL after an error.
int64_t *choose_sizes(Context *context, StringList names);
const char *sizes_text(Arena *arena, StringList names, const int64_t *sizes); // "batch 1, time 9"
json_t *sizes_json(StringList names, const int64_t *sizes);
