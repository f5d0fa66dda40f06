// Checks a JSON text, and then walks it. It needs no memory of its own.
#include "runtime/weights/json.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_DEPTH = 64 }; // bounds the recursion; weights need 3

#define SPACES " \t\r\n"
#define DIGITS "0123456789"

// ---- Finding where things end. Each gives NULL for what is not JSON ----

static char *after_spaces(char *at)
{
    return at + strspn(at, SPACES);
}

static char *after_string(char *at)
{
    if (*at++ != '"')
        return NULL;
    for (; *at != '"'; at++)
        if (!*at || (*at == '\\' && !*++at))
            return NULL;
    return at + 1;
}

static char *after_key(char *at)
{
    at = after_string(after_spaces(at));
    return at && *(at = after_spaces(at)) == ':' ? at + 1 : NULL;
}

// Counts what an object or a list holds. Numbers and words are checked only by those who read them.
static char *after_value(char *at, int depth, int *count)
{
    at = after_spaces(at);
    if (*at == '"')
        return after_string(at);
    if (*at != '{' && *at != '[') {
        size_t length = strspn(at, DIGITS "+-.E"
                                          "aeflnrstu");
        return length ? at + length : NULL;
    }
    bool has_keys = *at++ == '{';
    for (*count = 0; *(at = after_spaces(at)) != (has_keys ? '}' : ']'); ++*count)
        if (depth == MOST_DEPTH || (*count > 0 && *at++ != ',') ||
            (has_keys && !(at = after_key(at))) || !(at = after_value(at, depth + 1, &(int){0})))
            return NULL;
    return at + 1;
}

bool nnc_json_open(nnc_json *json, char *text)
{
    json->next = text;
    char *end = after_value(text, 0, &(int){0});
    return end && !*after_spaces(end);
}

// ---- Walking. The text is known to be valid, so the punctuation says nothing more ----

static char *peek(const nnc_json *json)
{
    return json->next + strspn(json->next, SPACES ",:]}");
}

// Returns where the value starts.
static char *take(nnc_json *json, int *count)
{
    char *start = peek(json), *end = after_value(start, 0, count);
    json->next = end ? end : start;
    return start;
}

static int enter(nnc_json *json, char bracket)
{
    int count = 0;
    char *start = take(json, &count);
    if (*start != bracket)
        return -1;
    json->next = start + 1;
    return count;
}

int nnc_json_object(nnc_json *json)
{
    return enter(json, '{');
}

void nnc_json_skip(nnc_json *json)
{
    take(json, &(int){0});
}

bool nnc_json_null(nnc_json *json)
{
    return strncmp(peek(json), "null", strlen("null")) == 0 && take(json, &(int){0});
}

int nnc_json_counts(nnc_json *json, int64_t *counts, int most)
{
    enum { MOST_DIGITS = 18 };
    int count = enter(json, '[');
    for (int i = 0; i < count; i++) {
        const char *start = take(json, &(int){0});
        size_t digits = strspn(start, DIGITS);
        if (i == most || digits > MOST_DIGITS || start + digits != json->next)
            return -1;
        counts[i] = strtoll(start, NULL, 10);
    }
    return count;
}

// ---- Strings ----

static char *put_utf8(char *to, uint32_t code)
{
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = (char)(leads[following] | code >> (6 * following));
    while (following-- > 0)
        *to++ = (char)(0x80 | ((code >> (6 * following)) & 0x3f));
    return to;
}

// Takes a backslash, a "u" and four digits, or else returns 0.
static uint32_t take_code_unit(const char **from)
{
    char digits[5] = "";
    if (strncmp(*from, "\\u", 2) != 0 || strspn(*from + 2, DIGITS "abcdefABCDEF") < 4)
        return 0;
    memcpy(digits, *from + 2, 4);
    *from += 6;
    return (uint32_t)strtoll(digits, NULL, 16);
}

// Returns 0 for what is no escape, and for what a C string cannot hold.
static uint32_t take_escape(const char **from)
{
    static const char letters[] = "bfnrt\"\\/", meanings[] = "\b\f\n\r\t\"\\/";
    const char *letter = strchr(letters, (*from)[1]);
    if (letter) {
        *from += 2;
        return meanings[letter - letters];
    }
    uint32_t high = take_code_unit(from);
    if (high < 0xd800 || high >= 0xe000)
        return high;
    uint32_t low = take_code_unit(from);
    if (high >= 0xdc00 || low < 0xdc00 || low >= 0xe000)
        return 0;
    return 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
}

// Decodes it where it is, since no escape is shorter than what it stands for.
const char *nnc_json_string(nnc_json *json)
{
    char *text = take(json, &(int){0}), *to = text;
    if (*text != '"')
        return NULL;
    for (const char *from = text + 1; *from != '"';) {
        if (*from != '\\') {
            *to++ = *from++;
            continue;
        }
        uint32_t code = take_escape(&from);
        if (code == 0)
            return NULL;
        to = put_utf8(to, code);
    }
    *to = '\0';
    return text;
}
