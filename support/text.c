// Text that comes from a file, and may hold any bytes.
#include "support/text.h"

#include "runtime/core/utf8.h"

#include <string.h>

bool is_utf8(const char *text)
{
    return nnc_is_utf8(text);
}

const char *text_made_safe(Arena *arena, const char *text, const char *kept)
{
    char *copy = arena_string(arena, text);
    for (char *at = copy; *at; at += nnc_character_length(at)) {
        bool control = (unsigned char)*at < ' ' || *at == '\x7f';
        if (control ? !strchr(kept, *at) : !nnc_character_length(at))
            *at = '?';
    }
    return copy;
}
