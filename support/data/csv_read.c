// Turns the picked cells of a table into numbers, or into class names.
#include "support/data/csv.h"
#include "support/data/encoding.h"

#include <string.h>

// "column 'mpg'" or "column 8"
static const char *column_title(Arena *arena, const Sheet *sheet, size_t column)
{
    const char *title = row_cell(&sheet->header, column);
    return *title ? arena_format(arena, "column '%s'", title)
                  : arena_format(arena, "column %zu", column + 1);
}

// The mark that some cell leaves no doubt about, as "0,5" and "1,234.5" do; or 0.
static char evident_decimal_mark(const Sheet *sheet, ColumnList columns)
{
    FOR_EACH (row, sheet->rows) {
        FOR_EACH (column, columns) {
            const char *cell = row_cell(&row, column);
            double value;
            if (!strpbrk(cell, ".,"))
                continue;
            bool point = cell_number(cell, '.', &value), comma = cell_number(cell, ',', &value);
            if (point != comma)
                return point ? '.' : ',';
        }
    }
    return 0;
}

static char find_decimal_mark(Arena *arena, const Sheet *sheet, ColumnList picked)
{
    ColumnList all = {0};
    for (size_t column = 0; column < sheet->width; column++)
        LIST_PUSH(arena, all, column);
    char mark = evident_decimal_mark(sheet, picked);
    return mark ? mark : evident_decimal_mark(sheet, all);
}

// A stray word among numbers is a mistake, not a class.
static bool holds_words(const Sheet *sheet, size_t column)
{
    size_t words = 0;
    FOR_EACH (row, sheet->rows)
        words += !cell_any_number(row_cell(&row, column), &(double){0});
    return 2 * words > sheet->rows.count;
}

static bool report_missing(const DataFile *file, const SheetRow *row, const char *cell,
                           const char *title)
{
    if (*cell)
        return data_error(file, row->line, "%s has no value, only '%s'", title, cell);
    return data_error(file, row->line, "%s is empty", title);
}

// `mark` is 0 when no cell of the table shows which it is.
static bool read_cell(const DataFile *file, const Sheet *sheet, const SheetRow *row, size_t column,
                      char mark, double *value)
{
    // Semicolons are how spreadsheets make room for decimal commas.
    char usual = mark ? mark : sheet->delimiter == ';' ? ',' : '.';
    char other = usual == '.' ? ',' : '.';
    const char *cell = row_cell(row, column);
    bool valid = cell_number(cell, usual, value);
    if (valid && (mark || !strchr(cell, other)))
        return true;

    const char *title = column_title(file->arena, sheet, column);
    if (valid) {
        data_error(file, row->line, "'%s' in %s is ambiguous: '%c' may mark decimals or thousands",
                   cell, title, other);
        report_help(file->diagnostics, "save the table without thousands separators or, if they "
                                       "are decimals, write one number with another digit");
        return false;
    }
    if (cell_kind(cell) == CELL_MISSING)
        return report_missing(file, row, cell, title);
    if (cell_number(cell, other, value))
        return data_error(file, row->line,
                          "'%s' in %s has a decimal '%c', but other cells use '%c'", cell, title,
                          other, usual);
    data_error(file, row->line, "'%.60s' in %s is not a number", cell, title);
    if (!file->pick && sheet->width > 1 && holds_words(sheet, column))
        report_help(file->diagnostics, "to leave it out, pick the others, as in %s:%zu..%zu",
                    file->path, column ? 1 : (size_t)2, column ? column : sheet->width);
    return false;
}

// After an error in the first row of data. Returns false.
static bool suggest_units(const DataFile *file, const Sheet *sheet, const SheetRow *row)
{
    size_t numbers = 0;
    for (size_t column = 0; column < row->count; column++)
        numbers += cell_any_number(row->cells[column], &(double){0});
    if (sheet->header.count > 0 && 2 * numbers < sheet->width)
        report_help(file->diagnostics, "if this is a row of units, delete it");
    return false;
}

static bool read_numbers(const DataFile *file, const Sheet *sheet, ColumnList columns,
                         double *values)
{
    char mark = find_decimal_mark(file->arena, sheet, columns);
    FOR_EACH (row, sheet->rows)
        FOR_EACH (column, columns)
            if (!read_cell(file, sheet, &row, column, mark, values++))
                return row_index == 0 && suggest_units(file, sheet, &row);
    return true;
}

static bool read_words(const DataFile *file, const Sheet *sheet, size_t column, double *values,
                       Vocabulary *vocabulary)
{
    FOR_EACH (row, sheet->rows) {
        const char *cell = row_cell(&row, column);
        if (cell_kind(cell) == CELL_MISSING)
            return report_missing(file, &row, cell, column_title(file->arena, sheet, column));
        *values++ = vocabulary_place(vocabulary, cell);
    }
    return true;
}

static char *decode(const DataFile *file)
{
    const char *encoding = file->encoding ? file->encoding : "UTF-8";
    Bytes text;
    bool valid = convert_to_utf8(file->arena, file->bytes, encoding, &text);
    char *start = (char *)text.data;
    if (!valid || strlen(start) != text.size) {
        int64_t line = 1;
        for (const char *at = start; (at = strchr(at, '\n')); at++)
            line++;
        data_error(file, line, "this is neither .npy, .npz nor text in %s", encoding);
        suggest_encoding(file);
        return NULL;
    }
    if (text.size > 0 && start[text.size - 1] == '\x1a') // DOS marked the end so
        start[text.size - 1] = '\0';
    while (strncmp(start, "\ufeff", strlen("\ufeff")) == 0)
        start += strlen("\ufeff");
    return start;
}

// The result lives in `arena`, and the cells in the file's own.
static bool read_columns(Arena *arena, const DataFile *file, Sheet sheet, Array *array)
{
    ColumnList columns = {0};
    if (!csv_keep_samples(file, &sheet) || !csv_pick_columns(file, &sheet, &columns))
        return false;

    double *values = NEW_ARRAY(arena, double, sheet.rows.count *columns.count);
    int64_t *lines = NEW_ARRAY(arena, int64_t, sheet.rows.count);
    FOR_EACH (row, sheet.rows)
        lines[row_index] = row.line;
    int64_t shape[] = {(int64_t)sheet.rows.count, (int64_t)columns.count};
    *array = array_over(values, STORAGE_F64, 2, shape);
    array->lines = lines;
    FOR_EACH (column, columns) {
        LIST_PUSH(arena, array->columns, column_title(arena, &sheet, column));
        if (sheet.header.count > 0)
            LIST_PUSH(arena, array->titles, arena_string(arena, row_cell(&sheet.header, column)));
    }

    if (!file->use.takes_words || columns.count != 1 || !holds_words(&sheet, columns.items[0]))
        return read_numbers(file, &sheet, columns, values);
    Vocabulary vocabulary = {.places.arena = arena};
    bool valid = read_words(file, &sheet, columns.items[0], values, &vocabulary);
    array->words = vocabulary.words;
    return valid;
}

// A fault that stands whatever the first row is comes before the question about it.
static bool read_table(Arena *arena, const DataFile *file, Array *array)
{
    char *text = decode(file);
    Sheet sheet;
    if (!text || !csv_split(file, text, &sheet) || !csv_find_header(file, &sheet))
        return false;
    int64_t line = sheet.doubt ? sheet.rows.items[0].line : 0;
    bool valid = read_columns(arena, file, sheet, array);
    if (!sheet.doubt)
        return valid;
    if (valid)
        data_error(file, line, "this row could be a header or a sample: %s", sheet.doubt);
    report_help(file->diagnostics, "give --header if line %lld holds titles, or else --no-header",
                (long long)line);
    return false;
}

bool csv_read(const DataFile *file, Array *array)
{
    DataFile scratch = *file;
    scratch.arena = arena_create();
    bool valid = read_table(file->arena, &scratch, array);
    arena_destroy(scratch.arena);
    return valid;
}
