// Recognises units of measure. A row of them may be skipped; one of other words is refused, so a
// unit that is missing here costs a message and never a sample.
#include "support/data/csv.h"

#include <ctype.h>
#include <string.h>

// Each has spaces on both sides.
static const char prefixes[] = " p n u \u00b5 \u03bc m c d h k M G T ";
static const char prefixed[] =
    " m g s A K mol Hz N Pa J W Wh Ah V F S T \u03a9 ohm l L M bar eV cal ";
static const char others[] =
    " unit units Unit Units % \u2030 \u00b0 \u00b0C \u00b0F C deg degC degF degrees rad rpm ppm ppb"
    " dB sec min h hr d yr seconds minutes hours days years t in ft mi lb lbs oz mph mpg hp psi"
    " mmHg bpm px count $ \u20ac \u00a3 USD EUR GBP ";

static bool is_listed(const char *list, const char *text, size_t length)
{
    for (const char *at = list; at[1]; at = strchr(at + 1, ' '))
        if (strncmp(at + 1, text, length) == 0 && at[1 + length] == ' ')
            return true;
    return false;
}

static bool is_symbol(const char *text, size_t length)
{
    for (size_t prefix = 1; prefix < length && prefix <= 2; prefix++)
        if (is_listed(prefixes, text, prefix) &&
            is_listed(prefixed, text + prefix, length - prefix))
            return true;
    return is_listed(prefixed, text, length) || is_listed(others, text, length);
}

// The bytes of the operator or power that the text starts with, or 0.
static size_t joint_length(const char *text)
{
    static const char *const wide[] = {"\u00b7", "\u00b9", "\u00b2", "\u00b3", "\u207b"};
    for (size_t i = 0; i < COUNT_OF(wide); i++)
        if (strncmp(text, wide[i], strlen(wide[i])) == 0)
            return strlen(wide[i]);
    return *text && strchr("/*^- 0123456789", *text);
}

bool cell_is_unit(const char *cell)
{
    char last = *cell ? cell[strlen(cell) - 1] : '\0';
    if ((*cell == '[' && last == ']') || (*cell == '(' && last == ')'))
        return !isdigit((unsigned char)cell[1]) || cell[2] == '/'; // "(12)" is an accountant's −12
    const char *at = strncmp(cell, "1/", 2) == 0 ? cell + 2 : cell;
    do {
        size_t length = 0;
        while (at[length] && !joint_length(at + length))
            length++;
        if (length == 0 || !is_symbol(at, length))
            return false;
        for (at += length; joint_length(at);)
            at += joint_length(at);
    } while (*at);
    return true;
}
