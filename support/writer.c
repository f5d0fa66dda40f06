#include "support/writer.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { INDENT_WIDTH = 4 };

// Leaves room for a NUL, which is already there.
static char *extend(Writer *writer, size_t bytes)
{
    if (writer->length + bytes >= writer->capacity) {
        writer->capacity = 2 * writer->capacity + bytes + 64;
        char *larger = arena_allocate(writer->arena, 1, writer->capacity);
        writer->text = writer->length ? memcpy(larger, writer->text, writer->length) : larger;
    }
    writer->length += bytes;
    return writer->text + writer->length - bytes;
}

static void append_byte(Writer *writer, char byte)
{
    *extend(writer, 1) = byte;
}

void writer_append(Writer *writer, const char *text)
{
    size_t indent = INDENT_WIDTH * (size_t)(writer->depth > 0 ? writer->depth : 0);
    for (size_t length; *text; text += length) {
        const char *end = strchrnul(text, '\n');
        length = (size_t)(end - text) + (*end == '\n');
        if (*text != '\n' && (!writer->length || writer->text[writer->length - 1] == '\n'))
            memset(extend(writer, indent), ' ', indent);
        memcpy(extend(writer, length), text, length);
    }
}

// Most texts are short, and then leave nothing behind in the arena.
#define APPEND_FORMATTED(writer, format)                                                        \
    do {                                                                                        \
        char text[512];                                                                         \
        va_list arguments;                                                                      \
        va_start(arguments, format);                                                            \
        bool fits = (size_t)vsnprintf(text, sizeof text, format, arguments) < sizeof text;      \
        va_end(arguments);                                                                      \
        va_start(arguments, format);                                                            \
        writer_append(writer, fits ? text : arena_vformat((writer)->arena, format, arguments)); \
        va_end(arguments);                                                                      \
    } while (0)

void writer_print(Writer *writer, const char *format, ...)
{
    APPEND_FORMATTED(writer, format);
}

void writer_line(Writer *writer, const char *format, ...)
{
    APPEND_FORMATTED(writer, format);
    append_byte(writer, '\n');
}

void writer_blank_line(Writer *writer)
{
    append_byte(writer, '\n');
}

void writer_open_block(Writer *writer, const char *format, ...)
{
    size_t start = writer->length;
    APPEND_FORMATTED(writer, format);
    writer_append(writer, writer->length > start ? " {\n" : "{\n");
    writer->depth++;
}

void writer_continue_block(Writer *writer, const char *format, ...)
{
    writer->depth--;
    writer_append(writer, "} ");
    APPEND_FORMATTED(writer, format);
    writer_append(writer, " {\n");
    writer->depth++;
}

void writer_close_block(Writer *writer)
{
    writer->depth--;
    writer_append(writer, "}\n");
}

void writer_quoted(Writer *writer, const char *text)
{
    writer_append(writer, "\"");
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        if (*byte == '"' || *byte == '\\' || (*byte == '?' && byte[1] == '?'))
            writer_print(writer, *byte == '?' ? "\\%03o" : "\\%c", *byte); // "??" starts a trigraph
        else if (*byte < ' ' || *byte > '~')
            writer_print(writer, "\\%03o", *byte);
        else
            append_byte(writer, (char)*byte);
    }
    append_byte(writer, '"');
}

const char *writer_text(const Writer *writer)
{
    return writer->text ? writer->text : "";
}
