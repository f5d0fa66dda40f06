// From bytes to text with iconv, and names compared by utf8proc.
#include "support/data/encoding.h"

#include <errno.h>
#include <iconv.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

static bool open_converter(const char *encoding, iconv_t *converter)
{
    *converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)*converter == -1 && errno == ENOMEM)
        out_of_memory();
    return (intptr_t)*converter != -1;
}

bool encoding_is_known(const char *encoding)
{
    iconv_t converter;
    return open_converter(encoding, &converter) && iconv_close(converter) == 0;
}

bool convert_to_utf8(Arena *arena, Bytes text, const char *encoding, Bytes *converted)
{
    *converted = (Bytes){"", 0};
    size_t capacity = strcmp(encoding, "UTF-8") == 0 ? text.size : 4 * text.size;
    char *output = arena_allocate(arena, capacity + 1, 1);
    iconv_t converter;
    if (!open_converter(encoding, &converter))
        return false;
    char *from = (char *)text.data, *to = output;
    // Some converters hold a last letter back, in case an accent follows.
    bool valid = iconv(converter, &from, &text.size, &to, &capacity) != (size_t)-1 &&
                 iconv(converter, NULL, NULL, &to, &capacity) != (size_t)-1;
    iconv_close(converter);
    *converted = (Bytes){output, (size_t)(to - output)};
    return valid;
}

// What is not UTF-8, as an argument may be, stays as it is.
static char *normalise(Arena *arena, const char *name, utf8proc_option_t options)
{
    utf8proc_uint8_t *mapped = NULL;
    options |= UTF8PROC_NULLTERM | UTF8PROC_STABLE | UTF8PROC_COMPOSE;
    if (utf8proc_map((const utf8proc_uint8_t *)name, 0, &mapped, options) == UTF8PROC_ERROR_NOMEM)
        out_of_memory();
    rescue_add(free, mapped);
    char *result = arena_string(arena, mapped ? (const char *)mapped : name);
    rescue_free(mapped);
    return result;
}

const char *name_composed(Arena *arena, const char *name)
{
    return normalise(arena, name, 0);
}

static const char *fold(Arena *arena, const char *name)
{
    char *folded = normalise(arena, name, UTF8PROC_CASEFOLD);
    for (char *gap = folded; (gap = strpbrk(gap, " -"));)
        *gap = '_';
    return folded;
}

bool names_are_alike(Arena *arena, const char *first, const char *second)
{
    return strcmp(fold(arena, first), fold(arena, second)) == 0;
}
