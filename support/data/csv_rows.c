// Decides which of the rows under the header are samples.
//
// Results are matched to rows by their order, so a row that could be a sample is never dropped, and
// one that could be something else is never taken.
#include "support/data/csv.h"

#include <string.h>
#include <strings.h>

bool comment_looks_like_data(const Sheet *sheet, const SheetRow *row)
{
    // Between spaces, a '#' that stands alone would be one cell too many.
    if (row->spaced && sheet->delimiter == ' ')
        return false;
    return row->count <= sheet->width && row->fields >= sheet->width && row_has_value(row, 0);
}

// "# 3,4" may be a sample that was commented out, unless that is how the samples are named.
static bool settle_comment(const DataFile *file, const Sheet *sheet, SheetRow *row, bool is_usual)
{
    if (!comment_looks_like_data(sheet, row))
        return true;
    if (!row->spaced || is_usual) {
        row_uncomment(file->arena, row);
        return true;
    }
    data_error(file, row->line, "this row starts with '#', but has the cells of a sample");
    report_help(file->diagnostics, "delete it if it is a comment, or else quote its first cell");
    return false;
}

static bool check_gap(const DataFile *file, const Sheet *sheet, const SheetRow *row, bool is_first)
{
    // In a table of one column, a spreadsheet saves an empty cell as a blank line.
    bool under_row = !is_first || (sheet->header.count > 0 && !sheet->header.comment);
    int64_t line = row->above.empty                 ? row->above.empty
                   : sheet->width == 1 && under_row ? row->above.blank
                                                    : 0;
    if (!line)
        return true;
    data_error(file, line, "this row is empty, but samples follow it");
    report_help(file->diagnostics,
                "fill it in or delete it: skipping it would shift those samples");
    return false;
}

// As it does where two files were joined. A header of numbers alone may recur as data.
static bool repeats_header(const Sheet *sheet, const SheetRow *row)
{
    bool has_word = false;
    for (size_t column = 0; column < sheet->header.count; column++) {
        if (strcmp(row_cell(row, column), sheet->header.cells[column]) != 0)
            return false;
        has_word |= cell_kind(row_cell(row, column)) == CELL_WORD;
    }
    return has_word && sheet->width > 1;
}

static bool check_row(const DataFile *file, const Sheet *sheet, const SheetRow *row)
{
    if (row->count > sheet->width)
        return data_error(file, row->line, "this row has %zu cells, but %s %zu", row->count,
                          sheet->header.count ? "the header has" : "most have", sheet->width);
    return !repeats_header(sheet, row) ||
           data_error(file, row->line, "this row repeats the header");
}

static bool check_last_row(const DataFile *file, const Sheet *sheet)
{
    static const char *const sums[] = {"total", "totals", "grand total", "sum", "mean", "average"};
    const SheetRow *last = &LIST_LAST(sheet->rows);
    size_t column = 0, uses = 0;
    while (!*last->cells[column])
        column++;
    const char *name = last->cells[column];
    FOR_EACH (row, sheet->rows)
        uses += strcmp(row_cell(&row, column), name) == 0;
    for (size_t i = 0; i < COUNT_OF(sums); i++) {
        if (strcasecmp(name, sums[i]) != 0 || uses > 1 || sheet->rows.count < 3 ||
            !row_has_value(last, column))
            continue;
        data_error(file, last->line, "the row '%s' seems to sum up the others", name);
        report_help(file->diagnostics, "delete it or, if it is a sample, rename it");
        return false;
    }
    return true;
}

bool csv_keep_samples(const DataFile *file, Sheet *sheet)
{
    size_t marked = 0, kept = 0;
    FOR_EACH (row, sheet->rows)
        marked += row.comment && comment_looks_like_data(sheet, &row);
    FOR_EACH (row, sheet->rows) {
        if (row.comment && !settle_comment(file, sheet, &row, marked == sheet->rows.count))
            return false;
        if (row.comment)
            continue;
        if (!check_gap(file, sheet, &row, kept == 0) || !check_row(file, sheet, &row))
            return false;
        sheet->rows.items[kept++] = row;
    }
    sheet->rows.count = kept;
    return kept > 0 ? check_last_row(file, sheet)
                    : data_error(file, 0, "the table has no rows of data");
}
