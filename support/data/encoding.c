// Text in the encodings that editors and spreadsheets save.
#include "support/data/encoding.h"

#include <errno.h>
#include <iconv.h>
#include <locale.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

bool convert_to_utf8(Arena *arena, Bytes text, const char *encoding, Bytes *converted)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1 && errno == ENOMEM)
        out_of_memory();
    if ((intptr_t)converter == -1)
        return false;
    size_t capacity = strcmp(encoding, "UTF-8") == 0 ? text.size : 3 * text.size;
    char *output = arena_allocate(arena, capacity + 1, 1);
    char *from = (char *)text.data, *to = output;
    bool valid = iconv(converter, &from, &text.size, &to, &capacity) != (size_t)-1;
    iconv_close(converter);
    *converted = (Bytes){output, (size_t)(to - output)};
    return valid;
}

// The encoding that the first bytes give away, or NULL.
static const char *wide_encoding(Bytes bytes)
{
    if (bytes.size >= 4 && memcmp(bytes.data, "\xff\xfe\0\0", 4) == 0)
        return "UTF-32LE";
    if (bytes.size < 2)
        return NULL;
    if (memcmp(bytes.data, "\xff\xfe", 2) == 0 || bytes.data[1] == '\0')
        return "UTF-16LE";
    if (memcmp(bytes.data, "\xfe\xff", 2) == 0 || bytes.data[0] == '\0')
        return "UTF-16BE";
    return NULL;
}

char *decode_text(Arena *arena, Bytes bytes)
{
    const char *wide = wide_encoding(bytes);
    Bytes text = {0};
    bool valid = wide ? convert_to_utf8(arena, bytes, wide, &text)
                      : convert_to_utf8(arena, bytes, "UTF-8", &text) ||
                            convert_to_utf8(arena, bytes, "WINDOWS-1252", &text) ||
                            convert_to_utf8(arena, bytes, "ISO-8859-1", &text);
    if (!valid || strlen(text.data) != text.size)
        return NULL;
    char *start = (char *)text.data;
    if (text.size > 0 && start[text.size - 1] == '\x1a') // DOS marked the end so
        start[text.size - 1] = '\0';
    while (strncmp(start, "\xef\xbb\xbf", 3) == 0)
        start += 3;
    return start;
}

// Under a UTF-8 locale. Text that is not valid gives NULL.
static wchar_t *fold(Arena *arena, const char *name)
{
    size_t capacity = strlen(name) + 1;
    wchar_t *letters = NEW_ARRAY(arena, wchar_t, capacity);
    if (mbstowcs(letters, name, capacity) == (size_t)-1)
        return NULL;
    wchar_t *folded = NEW_ARRAY(arena, wchar_t, capacity);
    for (wchar_t *to = folded; *letters; letters++) {
        if (*letters == L'ß') // whose capital is two letters, as it is two bytes
            to = wcpcpy(to, L"SS");
        else
            *to++ = wcschr(L" -", *letters) ? L'_' : (wchar_t)towupper((wint_t)*letters);
    }
    return folded;
}

bool names_are_alike(Arena *arena, const char *first, const char *second)
{
    locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    locale_t earlier = uselocale(unicode);
    const wchar_t *left = fold(arena, first), *right = fold(arena, second);
    uselocale(earlier);
    if (unicode)
        freelocale(unicode);
    return left && right && wcscmp(left, right) == 0;
}
