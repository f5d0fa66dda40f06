#include "train/report/html.h"

#include "support/writer.h"

#include <string.h>

const char *html_text(Arena *arena, const char *text)
{
    Writer writer = {.arena = arena};
    for (; *text; text++)
        writer_print(&writer, strchr("&<>'\"", *text) ? "&#%d;" : "%c", *text);
    return writer_text(&writer);
}
