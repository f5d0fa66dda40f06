// From bytes to text, and the names in it.
#pragma once

#include "support/file.h"

// An encoding is a name that iconv knows.
bool encoding_is_known(const char *encoding);
// The result is a copy, followed by a NUL. After a failure it holds the text up to the bad byte.
bool convert_to_utf8(Arena *arena, Bytes text, const char *encoding, Bytes *converted);

// In Unicode's NFC, where "é" is one character however it was typed.
const char *name_composed(Arena *arena, const char *name);
// Whether two names differ only in composition, case, or in using spaces, hyphens or underscores.
bool names_are_alike(Arena *arena, const char *first, const char *second);
