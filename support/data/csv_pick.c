// Picks columns: "mpg", "cylinders..origin", "1..7", or several of these between commas.
#include "support/data/csv.h"
#include "support/data/encoding.h"

#include <stdlib.h>
#include <string.h>

// The columns with exactly that title or, failing that, with a like one.
static ColumnList columns_titled(Arena *arena, const Sheet *sheet, const char *name)
{
    ColumnList exact = {0}, alike = {0};
    for (size_t column = 0; *name && column < sheet->header.count; column++) {
        if (strcmp(sheet->header.cells[column], name) == 0)
            LIST_PUSH(arena, exact, column);
        else if (names_are_alike(arena, sheet->header.cells[column], name))
            LIST_PUSH(arena, alike, column);
    }
    return exact.count ? exact : alike;
}

static bool report_unknown(const DataFile *file, const Sheet *sheet, const char *name)
{
    if (sheet->header.count == 0) {
        data_error(file, 0, "there is no header, so no column is called '%s'", name);
        report_help(file->diagnostics, "pick by number, from 1 to %zu", sheet->width);
        return false;
    }
    data_error(file, sheet->header.line, "no column is called '%s'", name);
    StringList titles = {.items = sheet->header.cells, .count = sheet->header.count};
    if (!report_suggestion(file->diagnostics, name, titles)) {
        Writer writer = {.arena = file->arena};
        FOR_EACH (title, titles)
            writer_print(&writer, "%s%s", title_index ? ", " : "", title);
        report_help(file->diagnostics, "the columns are %s", writer_text(&writer));
    }
    return false;
}

static bool find_column(const DataFile *file, const Sheet *sheet, const char *name, size_t *column)
{
    bool is_number = *name && !name[strspn(name, "0123456789")];
    size_t number = is_number ? strtoull(name, NULL, 10) : 0;
    if (number >= 1 && number <= sheet->width) {
        *column = number - 1;
        return true;
    }
    ColumnList found = columns_titled(file->arena, sheet, name);
    if (found.count == 0 && is_number)
        return data_error(file, 0, "there is no column %s: they count from 1 to %zu", name,
                          sheet->width);
    if (found.count == 0)
        return report_unknown(file, sheet, name);
    if (found.count > 1)
        return data_error(file, sheet->header.line,
                          "columns %zu and %zu are both called '%s'; pick one by its number",
                          found.items[0] + 1, found.items[1] + 1, name);
    *column = found.items[0];
    return true;
}

static bool pick(const DataFile *file, const Sheet *sheet, const char *text, ColumnList *columns)
{
    // A title may itself hold commas or dots.
    bool whole = columns_titled(file->arena, sheet, text).count > 0;
    const char *comma = whole ? NULL : strchr(text, ',');
    const char *item = comma ? arena_substring(file->arena, text, (size_t)(comma - text)) : text;
    if (comma)
        return pick(file, sheet, item, columns) && pick(file, sheet, comma + 1, columns);

    const char *dots = whole ? NULL : strstr(text, "..");
    const char *from = dots ? arena_substring(file->arena, text, (size_t)(dots - text)) : text;
    const char *to = dots ? dots + 2 : text;
    size_t first = 0, last = 0;
    if (!find_column(file, sheet, from, &first) || !find_column(file, sheet, to, &last))
        return false;
    if (first > last)
        return data_error(file, 0, "'%s' runs backwards, from column %zu to column %zu", text,
                          first + 1, last + 1);
    for (size_t column = first; column <= last; column++)
        LIST_PUSH(file->arena, *columns, column);
    return true;
}

static bool names_cell(Arena *arena, const SheetRow *row, const char *text)
{
    bool is_place = !text[strspn(text, "0123456789")] && strtoull(text, NULL, 10) <= row->fields;
    for (size_t column = 0; !is_place && column < row->count; column++)
        if (names_are_alike(arena, row->cells[column], text))
            return true;
    const char *comma = strchr(text, ','), *joint = comma ? comma : strstr(text, "..");
    return joint && (names_cell(arena, row, arena_substring(arena, text, (size_t)(joint - text))) ||
                     names_cell(arena, row, joint + (comma ? 1 : 2)));
}

bool csv_pick_names(const DataFile *file, const SheetRow *row)
{
    return file->pick && names_cell(file->arena, row, file->pick);
}

static bool is_unused(const Sheet *sheet, size_t column)
{
    FOR_EACH (row, sheet->rows)
        if (*row_cell(&row, column))
            return false;
    return !*row_cell(&sheet->header, column);
}

bool csv_pick_columns(const DataFile *file, const Sheet *sheet, ColumnList *columns)
{
    if (file->pick)
        return pick(file, sheet, file->pick, columns);
    // pandas and R put the row numbers first, without a title; spreadsheets leave margins.
    size_t first = sheet->header.count > 1 && !*sheet->header.cells[0];
    for (size_t column = first; column < sheet->width; column++)
        if (!is_unused(sheet, column))
            LIST_PUSH(file->arena, *columns, column);
    return true;
}
