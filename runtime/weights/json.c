// Walks the tokens that jsmn finds in a JSON text.
#include "runtime/weights/json.h"

#include "runtime/core/error.h"

#include <stdlib.h>
#include <string.h>

#define JSMN_STATIC
#define JSMN_STRICT
#define JSMN_PARENT_LINKS
#include "jsmn.h"

static int tokenize(const char *text, size_t length, jsmntok_t *tokens, int capacity)
{
    jsmn_parser parser;
    jsmn_init(&parser);
    return jsmn_parse(&parser, text, length, tokens, capacity);
}

nnc_status nnc_json_open(nnc_json *json, char *text, size_t length)
{
    *json = (nnc_json){.text = text, .count = tokenize(text, length, NULL, 0)};
    if (json->count <= 0)
        return NNC_ERROR_FILE;
    if (!(json->tokens = calloc(json->count, sizeof(jsmntok_t))))
        return NNC_OUT_OF_MEMORY();
    return tokenize(text, length, json->tokens, json->count) == json->count ? NNC_OK
                                                                            : NNC_ERROR_FILE;
}

void nnc_json_close(nnc_json *json)
{
    free(json->tokens);
}

static const jsmntok_t *take(nnc_json *json, jsmntype_t type)
{
    const jsmntok_t *token = (const jsmntok_t *)json->tokens + json->next;
    if (json->next == json->count || token->type != type)
        return NULL;
    json->next++;
    return token;
}

static char *put_utf8(char *to, uint32_t code)
{
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = (char)(leads[following] | code >> (6 * following));
    while (following-- > 0)
        *to++ = (char)(0x80 | ((code >> (6 * following)) & 0x3f));
    return to;
}

// `from` is at a backslash and a "u", and jsmn has checked that four digits follow.
static uint32_t take_code_unit(const char **from)
{
    char digits[5] = "";
    memcpy(digits, *from + 2, 4);
    *from += 6;
    return strtoul(digits, NULL, 16);
}

// Returns 0 for what a C string cannot hold.
static uint32_t take_escape(const char **from)
{
    if ((*from)[1] != 'u') {
        static const char letters[] = "bfnrt", meanings[] = "\b\f\n\r\t";
        char letter = (*from)[1];
        const char *found = strchr(letters, letter);
        *from += 2;
        return found ? meanings[found - letters] : letter;
    }
    uint32_t high = take_code_unit(from);
    if (high < 0xd800 || high >= 0xe000)
        return high;
    uint32_t low = strncmp(*from, "\\u", 2) == 0 ? take_code_unit(from) : 0;
    if (high >= 0xdc00 || low < 0xdc00 || low >= 0xe000)
        return 0;
    return 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
}

// Decodes it where it is, since no escape is shorter than what it stands for.
const char *nnc_json_string(nnc_json *json)
{
    const jsmntok_t *token = take(json, JSMN_STRING);
    if (!token)
        return NULL;
    char *text = json->text + token->start, *to = text;
    for (const char *from = text; from < json->text + token->end;) {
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

static bool take_count(nnc_json *json, int64_t *count)
{
    const jsmntok_t *token = take(json, JSMN_PRIMITIVE);
    if (!token || token->end - token->start > 18)
        return false;
    *count = 0;
    for (int i = token->start; i < token->end; i++) {
        char digit = json->text[i];
        if (digit < '0' || digit > '9')
            return false;
        *count = 10 * *count + (digit - '0');
    }
    return true;
}

int nnc_json_counts(nnc_json *json, int64_t *counts, int most)
{
    const jsmntok_t *array = take(json, JSMN_ARRAY);
    if (!array || array->size > most)
        return -1;
    for (int i = 0; i < array->size; i++)
        if (!take_count(json, &counts[i]))
            return -1;
    return array->size;
}

void nnc_json_skip(nnc_json *json)
{
    for (int left = 1; left > 0 && json->next < json->count; left--)
        left += ((const jsmntok_t *)json->tokens)[json->next++].size;
}

int nnc_json_object(nnc_json *json)
{
    const jsmntok_t *object = take(json, JSMN_OBJECT);
    return object ? object->size : -1;
}

bool nnc_json_null(nnc_json *json)
{
    const jsmntok_t *token = take(json, JSMN_PRIMITIVE);
    return token && json->text[token->start] == 'n';
}
