// What is valid UTF-8. The compiler goes by this too.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// The bytes of the first character, or 0 if they are not UTF-8.
static inline int nnc_character_length(const char *text)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return bytes[0] < 0x80;
    int length = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    uint32_t code = bytes[0] & 0x7fU >> length;
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = code >= 0xd800 && code < 0xe000;
    return code < least[length] || code > 0x10ffff || surrogate ? 0 : length;
}

static inline bool nnc_is_utf8(const char *text)
{
    for (int length; *text; text += length)
        if (!(length = nnc_character_length(text)))
            return false;
    return true;
}
