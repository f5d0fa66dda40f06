// Splits text into rows of cells, after finding out what separates them.
#include "support/data/csv.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

// Rarer ones first: a file with semicolons has commas too, in its numbers.
static const char delimiters[] = {'\t', ';', '|', ',', ' '};
enum { SAMPLE_BYTES = 1 << 20, SAMPLE_ROWS = 200 };

typedef struct {
    Arena *arena;
    char *next;
    char delimiter;
    int64_t line;
    int64_t unclosed_line; // of a quote that never ends, or 0
    StringList cells;      // of the current row
} Splitter;

static bool ends_cell(const Splitter *splitter, char letter)
{
    return letter == '\0' || letter == '\n' || letter == '\r' || letter == splitter->delimiter ||
           (letter == '\t' && splitter->delimiter == ' ');
}

// Moves the text between the quotes to `to`, and returns its end there.
static char *unquote(Splitter *splitter, char *to)
{
    int64_t line = splitter->line;
    char *from = splitter->next + 1;
    for (; *from && (from[0] != '"' || from[1] == '"'); from++) {
        splitter->line += *from == '\n';
        from += *from == '"';
        *to++ = *from;
    }
    if (!*from)
        splitter->unclosed_line = line;
    splitter->next = from + (*from == '"');
    return to;
}

// Spaces cannot be seen in a spreadsheet, so they do not tell names apart: each run of any kind
// becomes one, or none at either end.
static void tidy_spaces(char *cell)
{
    char *to = cell;
    bool gap = false;
    for (const char *from = cell; *from; from++) {
        bool unbreakable = from[0] == '\xc2' && from[1] == '\xa0';
        if (unbreakable || isspace((unsigned char)*from)) {
            from += unbreakable;
            gap = to > cell;
            continue;
        }
        if (gap)
            *to++ = ' ';
        gap = false;
        *to++ = *from;
    }
    *to = '\0';
}

// Adds a cell to the row, and returns whether another follows on its line.
static bool split_cell(Splitter *splitter)
{
    splitter->next += strspn(splitter->next, splitter->delimiter == '\t' ? " " : " \t");
    char *cell = splitter->next;
    char *end = *cell == '"' ? unquote(splitter, cell) : cell;
    while (!ends_cell(splitter, *splitter->next))
        *end++ = *splitter->next++;
    char ending = *splitter->next;
    if (ending)
        splitter->next += ending == '\r' && splitter->next[1] == '\n' ? 2 : 1;

    *end = '\0';
    tidy_spaces(cell);
    LIST_PUSH(splitter->arena, splitter->cells, cell);
    return ending != '\0' && ending != '\n' && ending != '\r';
}

static Row split_row(Splitter *splitter)
{
    Row row = {.line = splitter->line};
    // Spreadsheets write errors such as #N/A and #DIV/0! in cells; those lines are data.
    size_t capitals = *splitter->next == '#' ? strspn(splitter->next + 1, "ADEFILMNRUV/0") : 0;
    bool cell_error = capitals >= 3 && (strchr("!?", splitter->next[1 + capitals]) ||
                                        strncmp(splitter->next, "#N/A", 4) == 0);
    row.comment = *splitter->next == '#' && !cell_error;
    splitter->next += row.comment;

    splitter->cells.count = 0;
    while (split_cell(splitter))
        continue;
    splitter->line++;
    row.count = splitter->cells.count;
    while (row.count > 0 && !*splitter->cells.items[row.count - 1])
        row.count--;
    row.cells = arena_copy(splitter->arena, splitter->cells.items, row.count * sizeof *row.cells);
    return row;
}

static RowList split_rows(Splitter *splitter, size_t limit)
{
    RowList rows = {0};
    while (*splitter->next && rows.count < limit) {
        Row row = split_row(splitter);
        if (row.count > 0)
            LIST_PUSH(splitter->arena, rows, row);
    }
    return rows;
}

static RowList sample_rows(Arena *arena, const char *text, char delimiter)
{
    char *copy = arena_substring(arena, text, strnlen(text, SAMPLE_BYTES));
    return split_rows(&(Splitter){.arena = arena, .next = copy, .delimiter = delimiter},
                      SAMPLE_ROWS);
}

// Whether it splits most rows that start with or hold numbers. Titles and class names have no say.
static bool separates_cells(RowList rows, char delimiter)
{
    size_t split = 0, whole = 0, split_words = 0;
    FOR_EACH (row, rows) {
        size_t numbers = 0;
        for (size_t i = 0; i < row.count; i++)
            numbers += cell_kind(row.cells[i]) == CELL_NUMERIC;
        if (row.comment)
            continue;
        if (delimiter == ' ' && numbers <= 1 && numbers < row.count)
            whole++; // "class 1" is one name
        else if (row.count == 1)
            whole += numbers > 0 || strpbrk(row.cells[0], ",;");
        else
            *(numbers ? &split : &split_words) += 1;
    }
    return split ? split + (split_words > 0) > whole : 2 * split_words > rows.count;
}

// Whether commas split only numbers such as "18,5", in what is plainly one column.
static bool is_column_of_decimal_commas(RowList lines)
{
    bool plainly_one = false;
    FOR_EACH (line, lines) {
        const char *cell = line.cells[0];
        bool title = cell_kind(cell) == CELL_WORD;
        if (title ? strchr(cell, ',') != NULL : !cell_number(cell, ',', &(double){0}))
            return false;
        plainly_one |= !strchr(cell, ',');
    }
    return plainly_one;
}

static char find_delimiter(const DataFile *file, const char *text)
{
    bool picks_by_number = file->pick && cell_kind(file->pick) == CELL_NUMERIC;
    if (file->use.one_column && !picks_by_number &&
        is_column_of_decimal_commas(sample_rows(file->arena, text, '\0')))
        return '\0';
    for (size_t i = 0; i < COUNT_OF(delimiters); i++)
        if (separates_cells(sample_rows(file->arena, text, delimiters[i]), delimiters[i]))
            return delimiters[i];
    return ',';
}

bool csv_split(const DataFile *file, char *text, Sheet *sheet)
{
    Splitter splitter = {.arena = file->arena, .next = text, .line = 1};
    if (strncasecmp(text, "sep=", 4) == 0 && text[4] && strchr("\t;|, ", text[4])) {
        splitter.delimiter = text[4]; // Excel's convention
        split_row(&splitter);
    } else {
        splitter.delimiter = find_delimiter(file, text);
    }
    *sheet = (Sheet){.delimiter = splitter.delimiter, .rows = split_rows(&splitter, SIZE_MAX)};
    if (splitter.unclosed_line)
        return data_error(file, splitter.unclosed_line, "a quote opens here and never closes");
    return true;
}
