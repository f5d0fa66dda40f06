#include "support/columns.h"

#include "support/process.h"
#include "support/text.h"
#include "support/writer.h"

#include <string.h>

Columns columns_create(Arena *arena, const char *titles)
{
    Columns columns = {arena, .titles = split_words(arena, titles)};
    FOR_EACH (title, columns.titles)
        LIST_PUSH(arena, columns.cells, title + (*title == '>'));
    return columns;
}

void columns_add(Columns *columns, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *cell = arena_vformat(columns->arena, format, arguments);
    va_end(arguments);
    LIST_PUSH(columns->arena, columns->cells, text_made_safe(columns->arena, cell, ""));
}

const char *columns_text(const Columns *columns)
{
    size_t count = columns->titles.count;
    int *widths = NEW_ARRAY(columns->arena, int, count);
    FOR_EACH (cell, columns->cells)
        if ((int)strlen(cell) > widths[cell_index % count])
            widths[cell_index % count] = (int)strlen(cell);
    Writer writer = {.arena = columns->arena};
    FOR_EACH (cell, columns->cells) {
        size_t column = cell_index % count;
        bool is_last = column == count - 1;
        int width = *columns->titles.items[column] == '>' ? widths[column]
                    : is_last                             ? 0
                                                          : -widths[column];
        writer_print(&writer, "%s%*s%s", column && (*cell || !is_last) ? "  " : "", width, cell,
                     is_last ? "\n" : "");
    }
    return writer_text(&writer);
}
