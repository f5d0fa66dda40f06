// Keeps what files and users wrote from being taken for markup.
#pragma once

#include "support/arena.h"

// Fit for an element's contents, or a quoted attribute.
const char *html_text(Arena *arena, const char *text);
