// Finds the signs that a first row with numbers is a header: wavelengths, years, or pandas's count.
//
// None is proof, so they only ever lead to a question.
#include "support/data/csv.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_COMPARED = 1000, FEWEST_FOR_A_RANGE = 5 };
static const char digits[] = "0123456789";

// A column's cells under the first row.
typedef struct {
    size_t numbers, fractions, words, numbered_words; // "s12" is a numbered word
    bool repeats_top;
    double least, most;
} Column;

static bool is_whole(const char *cell)
{
    cell += *cell == '-';
    return *cell && !cell[strspn(cell, digits)];
}

static Column survey(SheetRowList rows, size_t index)
{
    Column column = {.least = INFINITY, .most = -INFINITY};
    for (size_t i = 1; i < rows.count && i <= MOST_COMPARED; i++) {
        const char *cell = row_cell(&rows.items[i], index);
        double value;
        if (rows.items[i].comment)
            continue;
        column.repeats_top |= strcmp(cell, row_cell(&rows.items[0], index)) == 0;
        if (cell_any_number(cell, &value)) {
            column.numbers++;
            column.fractions += strpbrk(cell, ".,") != NULL;
            column.least = fmin(column.least, value);
            column.most = fmax(column.most, value);
        } else if (cell_kind(cell) != CELL_MISSING) {
            column.words++;
            column.numbered_words += strpbrk(cell, digits) != NULL;
        }
    }
    return column;
}

static bool stands_out(const Column *column, const char *cell, double value)
{
    if (column->repeats_top)
        return false;
    if (is_whole(cell) && 10 * column->fractions >= 9 * column->numbers)
        return true;
    double range = column->most - column->least;
    if (column->numbers >= FEWEST_FOR_A_RANGE && range > 0 &&
        fmax(value - column->most, column->least - value) > 3 * range)
        return true;
    return fabs(value) > 10 * fmax(1, fmax(fabs(column->least), fabs(column->most)));
}

// A row's cells in the columns of numbers, read from left to right.
typedef struct {
    size_t count;
    double first, last, step;
    bool fractional, repeats, turns, uneven;
} Progression;

static void extend(Progression *series, const char *cell)
{
    double value;
    if (!cell_any_number(cell, &value))
        return;
    double step = value - series->last;
    series->fractional |= !is_whole(cell);
    series->repeats |= series->count > 0 && step == 0;
    series->turns |= series->count > 1 && step * series->step < 0;
    series->uneven |= series->count > 1 && step != series->step;
    series->first = series->count++ ? series->first : value;
    series->last = value;
    series->step = step;
}

static bool is_progression(const Progression *series)
{
    return series->count > 1 && !series->fractional && !series->repeats && !series->uneven;
}

// Any two numbers are evenly spaced, so a pair must be consecutive, and large as years are.
static bool alone_is_progression(const Progression *top, const Progression *next)
{
    if (!is_progression(top))
        return false;
    return top->count > 2 ? !is_progression(next)
                          : top->step == 1 && top->first >= 1000 && next->step != 1;
}

bool row_counts_from_zero(const SheetRow *row, size_t first)
{
    for (size_t column = first; column < row->count; column++)
        if (!is_whole(row->cells[column]) ||
            strtoull(row->cells[column], NULL, 10) != column - first)
            return false;
    return row->count > first;
}

const char *csv_doubt(const DataFile *file, SheetRowList rows, size_t width)
{
    if (rows.count < 2)
        return NULL;
    const SheetRow *row = &rows.items[0];
    if (row->comment)
        return "it starts with '#'";
    // A column of labels may well start with 0.
    if (row_counts_from_zero(row, 0) && row->count == width && (width > 1 || !file->use.is_counted))
        return "it counts from 0, as pandas names columns";

    Progression top = {0}, next = {0};
    size_t outstanding = 0;
    const char *lone_word = NULL;
    for (size_t index = 0; index < width; index++) {
        Column column = survey(rows, index);
        const char *cell = row_cell(row, index);
        bool is_numeric = column.numbers > column.words;
        double value;
        if (is_numeric && cell_any_number(cell, &value)) {
            extend(&top, cell);
            extend(&next, row_cell(&rows.items[1], index));
            outstanding += stands_out(&column, cell, value);
        } else if (column.repeats_top || column.numbers + column.words == 0) {
            continue;
        } else if (cell_kind(cell) == CELL_MISSING) {
            if (index == 0 && !*cell)
                return "its first cell is empty, as above row names";
        } else if (is_numeric ||
                   (column.numbered_words == column.words && !strpbrk(cell, digits))) {
            return arena_format(file->arena, "'%.60s' is unlike the cells under it", cell);
        } else if (!strpbrk(cell, digits) || column.numbered_words == 0) {
            lone_word = cell;
        }
    }
    if (top.count == 0 || top.repeats)
        return NULL;
    bool consecutive = is_progression(&top) && top.step == 1;
    if (outstanding == top.count || (consecutive && outstanding > 0) ||
        alone_is_progression(&top, &next))
        return "its numbers are unlike those under them";
    if (lone_word && !top.fractional && !top.turns)
        return arena_format(file->arena, "'%.60s' and whole numbers in order could be titles",
                            lone_word);
    return NULL;
}
