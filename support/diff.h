// What two texts have in common, line by line.
#pragma once

#include "support/list.h"

// Without their ends. Blank lines are left out.
StringList split_lines(Arena *arena, const char *text);

enum { NO_LINE = -1 };

// For each line of `after`, the place of the same line in `before`, or NO_LINE. The places rise.
// Indentation is ignored.
ptrdiff_t *match_lines(Arena *arena, StringList before, StringList after);
