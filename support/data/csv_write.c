// Writes an array as a table, with numbers that read back to the same bits.
#include "support/data/data.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void csv_write_number(Writer *writer, double value, Storage storage)
{
    char text[40];
    bool single = storage_kind(storage) == 'f' && storage_bytes(storage) <= (int)sizeof(float);
    for (int digits = single ? 6 : 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if ((single ? strtof(text, NULL) : strtod(text, NULL)) == value)
            break;
    }
    writer_append(writer, isnan(value) ? "nan" : text);
}

// A spreadsheet may split a line at any of these, whichever the file uses, and even within quotes.
static const char separators[] = ",;\t\r\n";

const char *csv_without_formulas(Arena *arena, const char *text)
{
    Writer writer = {.arena = arena};
    for (bool starts_cell = true; *text; text++) {
        writer_print(&writer, "%s%c", starts_cell && strchr("=+-@", *text) ? "'" : "", *text);
        starts_cell = strchr(separators, *text) || (starts_cell && strchr(" \"", *text));
    }
    return writer_text(&writer);
}

void csv_write_text(Writer *writer, const char *text)
{
    const char *quote = strpbrk(text, separators) || strchr(text, '"') ? "\"" : "";
    writer_append(writer, quote);
    for (const char *at = csv_without_formulas(writer->arena, text); *at; at++)
        writer_print(writer, "%s%c", *at == '"' ? "\"" : "", *at);
    writer_append(writer, quote);
}

void csv_write(Writer *writer, const Array *array, char delimiter)
{
    FOR_EACH (title, array->titles) {
        csv_write_text(writer, title);
        writer_print(writer, "%c", title_index + 1 < array->titles.count ? delimiter : '\n');
    }
    int64_t count = array_count(array);
    int64_t width = array->rank > 0 && count > 0 ? count / array->shape[0] : 1;
    for (int64_t place = 0; place < count; place++) {
        csv_write_number(writer, array_element(array, place), array->storage);
        writer_print(writer, "%c", (place + 1) % width ? delimiter : '\n');
    }
}
