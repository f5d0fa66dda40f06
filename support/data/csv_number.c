// Numbers as they are written in the cells of a table.
#include "support/data/csv.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { LONGEST_NUMBER = 400 };

static const struct {
    const char *spelling;
    double value;
} named_numbers[] = {
    {"true", 1}, {"false", 0}, {"nan", NAN}, {"inf", INFINITY}, {"infinity", INFINITY},
};

static const char *const missing_marks[] = {
    "",        "NA",     "N/A",    "null",  "?",     "-",       "#N/A",
    "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", // from spreadsheets
};

static bool is_digit(char letter)
{
    return isdigit((unsigned char)letter);
}

static bool skip(const char **text, const char *prefix)
{
    size_t length = strlen(prefix);
    bool found = strncmp(*text, prefix, length) == 0;
    *text += found ? length : 0;
    return found;
}

// Returns whether it was a minus.
static bool skip_sign(const char **text)
{
    return !skip(text, "+") && (skip(text, "-") || skip(text, "\u2212"));
}

static bool named_number(const char *text, double *value)
{
    for (size_t i = 0; i < COUNT_OF(named_numbers); i++) {
        if (strcasecmp(text, named_numbers[i].spelling) == 0) {
            *value = named_numbers[i].value;
            return true;
        }
    }
    return false;
}

CellContent cell_kind(const char *cell)
{
    const char *text = cell;
    skip_sign(&text);
    if (is_digit(text[*text == '.' || *text == ',']) || named_number(text, &(double){0}))
        return CELL_NUMERIC;
    for (size_t i = 0; i < COUNT_OF(missing_marks); i++)
        if (strcasecmp(cell, missing_marks[i]) == 0)
            return CELL_MISSING;
    return CELL_WORD;
}

static size_t copy_digits(const char **text, char **plain)
{
    size_t count = 0;
    for (; is_digit(**text); count++)
        *(*plain)++ = *(*text)++;
    return count;
}

static bool skip_group_mark(const char **text, char decimal_mark)
{
    return skip(text, decimal_mark == '.' ? "," : ".") || skip(text, " ") || skip(text, "'") ||
           skip(text, "\u202f") || skip(text, "\u2019");
}

// Rewrites an unsigned number as strtod reads it, which alone would accept too much.
static bool make_plain(const char *text, char decimal_mark, char *plain)
{
    bool leading_zero = *text == '0';
    size_t digits = copy_digits(&text, &plain);
    if (digits >= 1 && digits <= 3 && !leading_zero)
        while (*text && skip_group_mark(&text, decimal_mark))
            if (copy_digits(&text, &plain) != 3)
                return false;
    if (*text == decimal_mark) {
        text++;
        *plain++ = '.';
        digits += copy_digits(&text, &plain);
    }
    if (*text == 'e' || *text == 'E') {
        *plain++ = *text++;
        if (skip_sign(&text))
            *plain++ = '-';
        if (copy_digits(&text, &plain) == 0)
            return false;
    }
    *plain = '\0';
    return digits > 0 && *text == '\0';
}

bool cell_number(const char *cell, char decimal_mark, double *value)
{
    char plain[LONGEST_NUMBER + 1];
    bool negative = skip_sign(&cell);
    if (strlen(cell) <= LONGEST_NUMBER && make_plain(cell, decimal_mark, plain)) {
        *value = strtod(plain, NULL);
        if (isinf(*value))
            return false;
    } else if (!named_number(cell, value)) {
        return false;
    }
    *value = negative ? -*value : *value;
    return true;
}

bool cell_any_number(const char *cell, double *value)
{
    return cell_number(cell, '.', value) || cell_number(cell, ',', value);
}
