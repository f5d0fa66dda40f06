// The steps of reading a table: split it into cells, find its header, pick columns, read numbers.
#pragma once

#include "support/data/data.h"

// The first line of each kind that has no values, between a row and the one above; or 0.
typedef struct {
    int64_t blank; // nothing at all
    int64_t empty; // delimiters or quotes alone
} Gap;

// Cells have no quotes and no spaces around them.
typedef struct {
    int64_t line;
    const char **cells;
    size_t count;  // up to the last cell that is not empty
    size_t fields; // with those that follow it
    Gap above;
    bool comment; // it started with '#', which the first cell leaves out …
    bool spaced;  // … and a space came next
} SheetRow;

typedef LIST(SheetRow) SheetRowList;

static inline const char *row_cell(const SheetRow *row, size_t column)
{
    return column < row->count ? row->cells[column] : "";
}

typedef struct {
    char delimiter;    // ' ' for any run of blanks, or 0 if each line is one cell
    SheetRowList rows; // none is blank; after csv_keep_samples, only the data
    SheetRow header;   // without cells if there is none
    size_t width;
    const char *doubt; // why the first row of data could as well be a header, or NULL
} Sheet;

typedef LIST(size_t) ColumnList;

// csv_split.c. The cells point into `text`, which is overwritten.
bool csv_split(const DataFile *file, char *text, Sheet *sheet);
// Makes a comment's '#' part of its first cell.
void row_uncomment(Arena *arena, SheetRow *row);
// Whether a cell from `first` on is a number or says that it is missing.
bool row_has_value(const SheetRow *row, size_t first);

// csv_header.c. Drops the rows above the data.
bool csv_find_header(const DataFile *file, Sheet *sheet);
// csv_doubt.c. Why the first of these rows could be the header of the rest, or NULL.
const char *csv_doubt(const DataFile *file, SheetRowList rows, size_t width);
// Whether its cells from `first` on are 0, 1, 2, …, as pandas calls unnamed columns.
bool row_counts_from_zero(const SheetRow *row, size_t first);
// csv_units.c
bool cell_is_unit(const char *cell);
// csv_rows.c. Drops comments, and refuses rows that would change the count of samples.
bool csv_keep_samples(const DataFile *file, Sheet *sheet);
bool comment_looks_like_data(const Sheet *sheet, const SheetRow *row);

// csv_pick.c
bool csv_pick_columns(const DataFile *file, const Sheet *sheet, ColumnList *columns);
// Whether the pick uses a cell of the row as a title.
bool csv_pick_names(const DataFile *file, const SheetRow *row);

// csv_number.c
typedef enum {
    CELL_MISSING, // empty, "NA", "?"
    CELL_NUMERIC, // starts as a number does, though it may not be one
    CELL_WORD,
} CellContent;

CellContent cell_kind(const char *cell);
// `decimal_mark` is '.' or ','. The other one may group thousands, as may spaces and apostrophes.
bool cell_number(const char *cell, char decimal_mark, double *value);
// With either mark, for judging a table before its own is known.
bool cell_any_number(const char *cell, double *value);
