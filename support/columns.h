// A table of text whose columns line up.
#pragma once

#include "support/list.h"

typedef struct {
    Arena *arena;
    StringList titles, cells;
} Columns;

// The titles stand between spaces. A column whose title starts with '>' is aligned to the right.
Columns columns_create(Arena *arena, const char *titles);
// The next cell, row by row. Control characters in it are made safe.
void columns_add(Columns *columns, const char *format, ...) PRINTF_LIKE(2, 3);
const char *columns_text(const Columns *columns);
