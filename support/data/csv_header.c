// Tells a table's data from the titles, comments and header above it.
//
// A row is dropped only when it is plainly not data. A doubtful row stays, and fails later with
// its line number.
#include "support/data/csv.h"
#include "support/data/encoding.h"

#include <stdlib.h>
#include <string.h>

// The commonest number of cells, and the greater of equals.
static size_t usual_width(Arena *arena, RowList rows)
{
    size_t widest = 0, usual = 0;
    FOR_EACH (row, rows)
        widest = row.count > widest ? row.count : widest;
    size_t *votes = NEW_ARRAY(arena, size_t, widest + 1);
    FOR_EACH (row, rows) {
        bool numeric = false;
        for (size_t i = 0; i < row.count && !numeric; i++)
            numeric = cell_kind(row.cells[i]) == CELL_NUMERIC;
        if (!row.comment)
            votes[row.count] += numeric ? row.count : 1; // so titles cannot outvote a short table
    }
    for (size_t width = 1; width <= widest; width++)
        usual = votes[width] >= votes[usual] ? width : usual;
    return usual;
}

// Which columns hold numbers, going by the lower half of the table.
static const bool *numeric_columns(Arena *arena, const Sheet *sheet)
{
    bool *numeric = NEW_ARRAY(arena, bool, sheet->width);
    for (size_t i = sheet->rows.count / 2; i < sheet->rows.count; i++) {
        const Row *row = &sheet->rows.items[i];
        for (size_t column = 0; column < row->count && column < sheet->width; column++)
            numeric[column] |= !row->comment && cell_kind(row->cells[column]) == CELL_NUMERIC;
    }
    return numeric;
}

typedef struct {
    size_t filled;         // cells
    size_t words, numbers; // in the numeric columns
} Census;

static Census take_census(const Sheet *sheet, const Row *row, const bool *numeric)
{
    Census census = {0};
    for (size_t column = 0; column < row->count; column++) {
        census.filled += *row->cells[column] != '\0';
        if (column < sheet->width && numeric[column]) {
            census.words += cell_kind(row->cells[column]) == CELL_WORD;
            census.numbers += cell_kind(row->cells[column]) == CELL_NUMERIC;
        }
    }
    return census;
}

// pandas calls unnamed columns 0, 1, 2, ….
static bool counts_up_from(const Row *row, size_t first)
{
    for (size_t column = first; column < row->count; column++) {
        char *end;
        if (strtoull(row->cells[column], &end, 10) != column - first || *end ||
            end == row->cells[column])
            return false;
    }
    return row->count > first;
}

static bool could_be_header(const Sheet *sheet, const Row *row, Census census)
{
    bool unnamed_first = !*row->cells[0];
    if (census.words <= census.numbers && !(unnamed_first && counts_up_from(row, 1)))
        return false;
    // numpy.savetxt writes its header as a comment.
    if (row->comment)
        return row->count == sheet->width && (sheet->header.count == 0 || sheet->header.comment);
    return 2 * census.filled > sheet->width || census.filled + unnamed_first >= sheet->width;
}

static void take_header(const DataFile *file, Sheet *sheet, const Row *row)
{
    const Row *earlier = &sheet->header;
    if (earlier->count == row->count && !earlier->comment && earlier->line + 1 == row->line)
        report_warning(file->diagnostics, (Span){0},
                       "%s:%lld: this is taken for the header, and the line above for a title",
                       file->path, (long long)row->line);
    sheet->header = *row;
}

// Returns the first row of data.
static size_t find_above_numbers(const DataFile *file, Sheet *sheet, const bool *numeric)
{
    size_t first = 0;
    bool doubtful = false; // row `first` may be data, unless a header follows
    FOR_EACH (row, sheet->rows) {
        Census census = take_census(sheet, &row, numeric);
        bool full = 2 * census.filled > sheet->width;
        if (could_be_header(sheet, &row, census)) {
            take_header(file, sheet, &row);
            doubtful = false;
        } else if (!row.comment && full && census.numbers > 0 && census.words == 0) {
            break;
        } else if (!row.comment) {
            doubtful |= full || sheet->header.count > 0 || cell_kind(row.cells[0]) != CELL_WORD;
        }
        if (!doubtful)
            first = row_index + 1;
    }
    return first;
}

// Among class names, a header is the row that the pick names, or a first row that never recurs.
static size_t find_above_words(const DataFile *file, Sheet *sheet)
{
    FOR_EACH (row, sheet->rows) {
        for (size_t column = 0; file->pick && column < row.count; column++) {
            if (names_are_alike(file->arena, row.cells[column], file->pick)) {
                sheet->header = row;
                return row_index + 1;
            }
        }
    }
    const Row *top = &sheet->rows.items[0];
    for (size_t i = 1; i < sheet->rows.count; i++)
        for (size_t column = 0; column < top->count; column++)
            if (strcmp(row_cell(&sheet->rows.items[i], column), top->cells[column]) == 0)
                return 0;
    sheet->header = *top;
    return 1;
}

static void warn_of_numbered_header(const DataFile *file, const Sheet *sheet)
{
    if (sheet->header.count || sheet->rows.count < 2 || sheet->width < 2 ||
        !counts_up_from(&sheet->rows.items[0], 0) || !strchr(sheet->rows.items[1].cells[0], '.'))
        return;
    report_warning(file->diagnostics, (Span){0},
                   "%s:%lld: this row counts 0, 1, … and is read as data", file->path,
                   (long long)sheet->rows.items[0].line);
    report_help(file->diagnostics, "if it is a header from pandas, save with header=False");
}

bool csv_find_header(const DataFile *file, Sheet *sheet)
{
    if (sheet->rows.count == 0)
        return data_error(file, 0, "the file has only blank lines");
    sheet->width = usual_width(file->arena, sheet->rows);
    const bool *numeric = numeric_columns(file->arena, sheet);
    size_t first = memchr(numeric, true, sheet->width) ? find_above_numbers(file, sheet, numeric)
                                                       : find_above_words(file, sheet);
    if (sheet->header.count > 0)
        sheet->width = sheet->header.count;

    size_t kept = 0;
    for (size_t i = first; i < sheet->rows.count; i++) {
        Row row = sheet->rows.items[i];
        if (row.comment)
            continue;
        if (row.count > sheet->width)
            return data_error(file, row.line, "this row has %zu cells, but %s %zu", row.count,
                              sheet->header.count ? "the header has" : "most have", sheet->width);
        sheet->rows.items[kept++] = row;
    }
    sheet->rows.count = kept;
    warn_of_numbered_header(file, sheet);
    return kept > 0 || data_error(file, 0, "the table has no rows of data");
}
