// Tells a table's data from the titles, comments and header above it.
//
// A row is dropped only when it is plainly not data. A doubtful row stays, and fails later with
// its line number.
#include "support/data/csv.h"
#include "support/data/encoding.h"

#include <string.h>

// The commonest number of cells, and the greater of equals.
static size_t usual_width(Arena *arena, SheetRowList rows)
{
    size_t widest = 0, usual = 0;
    FOR_EACH (row, rows)
        widest = row.count > widest ? row.count : widest;
    size_t *votes = NEW_ARRAY(arena, size_t, widest + 1);
    FOR_EACH (row, rows) {
        bool numeric = false;
        for (size_t i = 0; i < row.count && !numeric; i++)
            numeric = cell_kind(row.cells[i]) == CELL_NUMERIC;
        if (!row.comment || (!row.spaced && row.count == 1 && !strchr(row.cells[0], ' ')))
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
        const SheetRow *row = &sheet->rows.items[i];
        for (size_t column = 0; column < row->count && column < sheet->width; column++)
            numeric[column] |=
                (!row->comment || (column > 0 && comment_looks_like_data(sheet, row))) &&
                cell_kind(row->cells[column]) == CELL_NUMERIC;
    }
    return numeric;
}

typedef struct {
    size_t filled;         // cells
    size_t words, numbers; // in the numeric columns
} Census;

static Census take_census(const Sheet *sheet, const SheetRow *row, const bool *numeric)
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

static bool has_plain_header(const Sheet *sheet)
{
    return sheet->header.count > 0 && !sheet->header.comment;
}

static bool could_be_header(const Sheet *sheet, const SheetRow *row, Census census)
{
    bool unnamed_first = !*row->cells[0];
    if (census.words <= census.numbers && !(unnamed_first && row_counts_from_zero(row, 1)))
        return false;
    // numpy.savetxt writes its header as a comment.
    if (row->comment)
        return row->count == sheet->width && !has_plain_header(sheet);
    return 2 * census.filled > sheet->width || census.filled + unnamed_first >= sheet->width;
}

static bool gives_units(const Sheet *sheet, const SheetRow *row, const bool *numeric)
{
    bool measures = false;
    for (size_t column = 0; column < row->count; column++) {
        const char *cell = row->cells[column];
        if (!*cell || strcmp(cell, "-") == 0)
            continue;
        if (column >= sheet->width || !cell_is_unit(cell))
            return false;
        measures |= numeric[column];
    }
    return measures;
}

static bool is_picked_instead(const DataFile *file, const Sheet *sheet, const SheetRow *row)
{
    return csv_pick_names(file, row) && !csv_pick_names(file, &sheet->header);
}

// Whether what was taken for the header so far is only a title above this one.
static bool replaces_header(const DataFile *file, const Sheet *sheet, const SheetRow *row)
{
    return !has_plain_header(sheet) || sheet->header.count < row->count || row->above.blank ||
           row->above.empty || is_picked_instead(file, sheet, row);
}

static bool refuse_second_header(const DataFile *file, const SheetRow *row)
{
    data_error(file, row->line,
               "this row under the header has words where the others have numbers");
    report_help(file->diagnostics, "if it holds units or more titles, --header skips it");
    return false;
}

static bool find_above_numbers(const DataFile *file, Sheet *sheet, const bool *numeric,
                               size_t *first)
{
    bool doubtful = false; // row `first` may be data, unless a header follows
    FOR_EACH (row, sheet->rows) {
        Census census = take_census(sheet, &row, numeric);
        bool full = 2 * census.filled > sheet->width;
        bool is_titles = file->header != HEADER_ABSENT && could_be_header(sheet, &row, census);
        bool under_header = has_plain_header(sheet) && !doubtful && !row.comment;
        if (row.comment && comment_looks_like_data(sheet, &row)) {
            doubtful = true;
        } else if (under_header && sheet->header.count >= sheet->width &&
                   gives_units(sheet, &row, numeric) && !is_picked_instead(file, sheet, &row)) {
            // They add nothing to the titles.
        } else if (is_titles && replaces_header(file, sheet, &row) && !(row.comment && doubtful)) {
            sheet->header = row;
            doubtful = false;
        } else if (is_titles && under_header && census.numbers == 0) {
            if (file->header != HEADER_PRESENT)
                return refuse_second_header(file, &row);
        } else if (!row.comment) {
            // Above a header, "#rate,100" is a comment after all.
            bool settled = *row.cells[0] != '#' || has_plain_header(sheet);
            if (full && census.numbers > 0 && census.words == 0 && settled)
                break;
            doubtful |= full || census.numbers > 0 || sheet->header.count > 0 ||
                        cell_kind(row.cells[0]) != CELL_WORD;
        }
        if (!doubtful)
            *first = row_index + 1;
    }
    return true;
}

static bool recurs(Arena *arena, SheetRowList rows, size_t top)
{
    const SheetRow *row = &rows.items[top];
    for (size_t column = 0; column < row->count; column++) {
        const char *name = name_composed(arena, row->cells[column]);
        for (size_t i = top + 1; i < rows.count; i++)
            if (strcmp(name_composed(arena, row_cell(&rows.items[i], column)), name) == 0)
                return true;
    }
    return false;
}

// Among class names, a header is the row that the pick names, or a first row that never recurs.
// Labels come with inputs, whose count of samples shows up a wrong guess.
static size_t find_above_words(const DataFile *file, Sheet *sheet)
{
    size_t top = sheet->rows.count;
    FOR_EACH_REVERSED (row, sheet->rows) {
        if (row.comment && !row.spaced && row.count == sheet->width) // "#ff0000"
            row_uncomment(file->arena, &sheet->rows.items[row_index]);
        top = sheet->rows.items[row_index].comment ? top : row_index;
    }
    if (file->header == HEADER_ABSENT || top == sheet->rows.count)
        return 0;
    FOR_EACH (row, sheet->rows) {
        if (csv_pick_names(file, &row)) {
            sheet->header = row;
            return row_index + 1;
        }
    }
    if (file->header == HEADER_UNKNOWN && recurs(file->arena, sheet->rows, top))
        return 0;
    sheet->header = sheet->rows.items[top];
    return top + 1;
}

static void drop_rows(Sheet *sheet, size_t count)
{
    sheet->rows = (SheetRowList){sheet->rows.items + count, sheet->rows.count - count, 0};
}

// A header of numbers looks like data, so the user has the last word: by an option, or by a pick.
static void settle_first_row(const DataFile *file, Sheet *sheet)
{
    size_t top = 0;
    while (file->header == HEADER_PRESENT && top + 1 < sheet->rows.count &&
           sheet->rows.items[top].fields < sheet->width)
        top++;
    const SheetRow *row = &sheet->rows.items[top];
    const char *doubt = csv_doubt(file, sheet->rows, sheet->width);
    if (file->header == HEADER_PRESENT ? doubt || sheet->header.count == 0
                                       : doubt && csv_pick_names(file, row)) {
        sheet->header = *row;
        drop_rows(sheet, top + 1);
    } else {
        sheet->doubt = doubt;
    }
}

bool csv_find_header(const DataFile *file, Sheet *sheet)
{
    if (sheet->rows.count == 0)
        return data_error(file, 0, "the file has only blank lines");
    sheet->width = usual_width(file->arena, sheet->rows);
    const bool *numeric = numeric_columns(file->arena, sheet);
    bool has_numbers = memchr(numeric, true, sheet->width);
    size_t first = 0;
    if (!has_numbers)
        first = find_above_words(file, sheet);
    else if (!find_above_numbers(file, sheet, numeric, &first))
        return false;
    drop_rows(sheet, first);
    if (sheet->rows.count == 0)
        return true;
    if (has_numbers && !has_plain_header(sheet) && file->header != HEADER_ABSENT)
        settle_first_row(file, sheet);
    if (sheet->header.count > 0)
        sheet->width = sheet->header.count;
    else if (first > 0 && !sheet->rows.items[-1].comment) // the space under a title
        sheet->rows.items[0].above = (Gap){0};
    return true;
}
