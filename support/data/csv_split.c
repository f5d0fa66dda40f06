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
    // Python's csv module on Windows can end a line with two CRs and an LF.
    size_t returns = ending == '\r' ? 1 + (splitter->next[1] == '\r') : 0;
    if (ending)
        splitter->next += splitter->next[returns] == '\n' ? returns + 1 : 1;

    *end = '\0';
    tidy_spaces(cell);
    LIST_PUSH(splitter->arena, splitter->cells, cell);
    return ending != '\0' && ending != '\n' && ending != '\r';
}

void row_uncomment(Arena *arena, SheetRow *row)
{
    row->cells[0] = arena_format(arena, "#%s%s", row->spaced ? " " : "", row->cells[0]);
    row->comment = false;
}

bool row_has_value(const SheetRow *row, size_t first)
{
    for (size_t column = first; column < row->count; column++) {
        const char *cell = row->cells[column];
        if (cell_any_number(cell, &(double){0}) || (*cell && cell_kind(cell) == CELL_MISSING))
            return true;
    }
    return false;
}

// Data may start with '#' too: "#12,0.5", or a spreadsheet's "#N/A". This tells what is plain
// before the table's width is known, and csv_rows.c the rest.
static bool is_plainly_data(const Splitter *splitter, const SheetRow *row)
{
    if (row->spaced || row->count == 0 || strchr(row->cells[0], ' '))
        return false;
    if (cell_kind(arena_format(splitter->arena, "#%s", row->cells[0])) == CELL_MISSING)
        return true;
    for (size_t column = 1; splitter->delimiter == ' ' && column < row->count; column++)
        if (cell_kind(row->cells[column]) == CELL_WORD)
            return false;
    return row_has_value(row, 1);
}

static SheetRow split_row(Splitter *splitter)
{
    SheetRow row = {.line = splitter->line, .comment = *splitter->next == '#'};
    splitter->next += row.comment;
    row.spaced = row.comment && *splitter->next == ' ';

    splitter->cells.count = 0;
    while (split_cell(splitter))
        continue;
    splitter->line++;
    row.count = row.fields = splitter->cells.count;
    while (row.count > 0 && !*splitter->cells.items[row.count - 1])
        row.count--;
    row.cells = arena_copy(splitter->arena, splitter->cells.items, row.count * sizeof *row.cells);
    if (row.comment && is_plainly_data(splitter, &row))
        row_uncomment(splitter->arena, &row);
    return row;
}

static SheetRowList split_rows(Splitter *splitter, size_t limit)
{
    SheetRowList rows = {0};
    Gap gap = {0};
    while (*splitter->next && rows.count < limit) {
        bool quoted = *splitter->next == '"';
        SheetRow row = split_row(splitter);
        int64_t *first = quoted || row.fields > 1 ? &gap.empty : &gap.blank;
        if (row.count == 0 && !row.comment && !*first)
            *first = row.line;
        if (row.count == 0)
            continue;
        row.above = gap;
        gap = row.comment ? gap : (Gap){0};
        LIST_PUSH(splitter->arena, rows, row);
    }
    return rows;
}

static SheetRowList sample_rows(Arena *arena, const char *text, char delimiter)
{
    char *copy = arena_substring(arena, text, strnlen(text, SAMPLE_BYTES));
    return split_rows(&(Splitter){.arena = arena, .next = copy, .delimiter = delimiter},
                      SAMPLE_ROWS);
}

// Whether it splits most rows that start with or hold numbers. Titles and class names have no say.
static bool separates_cells(SheetRowList rows, char delimiter)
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
static bool is_column_of_decimal_commas(SheetRowList lines)
{
    bool plainly_one = false, has_number = false;
    FOR_EACH (line, lines) {
        const char *cell = line.cells[0];
        bool title = cell_kind(cell) == CELL_WORD;
        if (title ? strchr(cell, ',') != NULL : !cell_number(cell, ',', &(double){0}))
            return false;
        plainly_one |= !strchr(cell, ',');
        has_number |= !title;
    }
    return plainly_one && has_number;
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
