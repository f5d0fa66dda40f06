// Text in the encodings that editors and spreadsheets save.
#pragma once

#include "support/file.h"

// The result is a copy, followed by a NUL. `encoding` is a name that iconv knows.
bool convert_to_utf8(Arena *arena, Bytes text, const char *encoding, Bytes *converted);
// A copy in UTF-8 without a byte-order mark, or NULL if the bytes are not text.
char *decode_text(Arena *arena, Bytes bytes);
// Whether two names differ only in case, or in using spaces, hyphens or underscores.
bool names_are_alike(Arena *arena, const char *first, const char *second);
