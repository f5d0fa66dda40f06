// The steps of reading a table: split it into cells, find its header, pick columns, read numbers.
#pragma once

#include "support/data/data.h"

// Cells have no quotes and no spaces around them.
typedef struct {
    int64_t line;
    const char **cells;
    size_t count; // up to the last cell that is not empty
    bool comment; // it started with '#'
} Row;

typedef LIST(Row) RowList;

static inline const char *row_cell(const Row *row, size_t column)
{
    return column < row->count ? row->cells[column] : "";
}

typedef struct {
    char delimiter; // ' ' for any run of blanks, or 0 if each line is one cell
    RowList rows;   // none is blank; after csv_find_header, only the data
    Row header;     // without cells if there is none
    size_t width;
} Sheet;

typedef LIST(size_t) ColumnList;

// csv_split.c. The cells point into `text`, which is overwritten.
bool csv_split(const DataFile *file, char *text, Sheet *sheet);
// csv_header.c. Drops titles and comments, and checks that no row is too long.
bool csv_find_header(const DataFile *file, Sheet *sheet);
// csv_pick.c
bool csv_pick_columns(const DataFile *file, const Sheet *sheet, ColumnList *columns);

// csv_number.c
typedef enum {
    CELL_MISSING, // empty, "NA", "?"
    CELL_NUMERIC, // starts as a number does, though it may not be one
    CELL_WORD,
} CellKind;

CellKind cell_kind(const char *cell);
// `decimal_mark` is '.' or ','. The other one may group thousands, as may spaces and apostrophes.
bool cell_number(const char *cell, char decimal_mark, double *value);
