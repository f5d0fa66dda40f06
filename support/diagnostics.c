// Collects errors and warnings, and shows them with their place in the source.
#include "support/diagnostics.h"

#include "support/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

// ---- Collecting ----

static bool was_reported(const Diagnostics *diagnostics, Span span, const char *text)
{
    FOR_EACH (message, diagnostics->messages)
        if (message.span.source == span.source && message.span.begin == span.begin &&
            strcmp(message.text, text) == 0)
            return true;
    return false;
}

void report(Diagnostics *diagnostics, Severity severity, Span span, const char *text)
{
    if (severity == SEVERITY_ERROR || severity == SEVERITY_WARNING) {
        bool is_error = severity == SEVERITY_ERROR;
        int *shown = is_error ? &diagnostics->shown_errors : &diagnostics->shown_warnings;
        ++*(is_error ? &diagnostics->error_count : &diagnostics->warning_count);
        diagnostics->dropping = (diagnostics->muted && !is_error) || *shown >= MAX_SHOWN_MESSAGES ||
                                was_reported(diagnostics, span, text);
        *shown += !diagnostics->dropping;
    }
    if (!diagnostics->dropping || severity == SEVERITY_NOTICE)
        LIST_PUSH(diagnostics->arena, diagnostics->messages, (Message){severity, span, text});
}

#define REPORT_FORMATTED(severity, span)                                                       \
    va_list arguments;                                                                         \
    va_start(arguments, format);                                                               \
    report(diagnostics, severity, span, arena_vformat(diagnostics->arena, format, arguments)); \
    va_end(arguments)

void report_error(Diagnostics *diagnostics, Span span, const char *format, ...)
{
    REPORT_FORMATTED(SEVERITY_ERROR, span);
}

void report_warning(Diagnostics *diagnostics, Span span, const char *format, ...)
{
    REPORT_FORMATTED(SEVERITY_WARNING, span);
}

void report_note(Diagnostics *diagnostics, Span span, const char *format, ...)
{
    REPORT_FORMATTED(SEVERITY_NOTE, span);
}

void report_help(Diagnostics *diagnostics, const char *format, ...)
{
    REPORT_FORMATTED(SEVERITY_HELP, (Span){0});
}

// ---- Suggestions ----

enum { LONGEST_WORD = 64 };

static int smaller(int left, int right)
{
    return left < right ? left : right;
}

// Insertions, deletions, replacements and swaps of neighbours, ignoring case.
static int edit_distance(const char *from, int from_length, const char *to, int to_length)
{
    int cost[LONGEST_WORD + 1][LONGEST_WORD + 1] = {0};
    for (int i = 0; i <= from_length; i++)
        for (int j = 0; j <= to_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            bool differs = tolower((unsigned char)from[i - 1]) != tolower((unsigned char)to[j - 1]);
            cost[i][j] =
                smaller(cost[i - 1][j - 1] + differs, smaller(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
                cost[i][j] = smaller(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    return cost[from_length][to_length];
}

const char *closest_word(const char *word, StringList candidates)
{
    int length = (int)strnlen(word, LONGEST_WORD);
    int limit = length < 3 ? 0 : (length + 2) / 3;
    int best_distance = limit + 1;
    const char *best = NULL;
    FOR_EACH (candidate, candidates) {
        int candidate_length = (int)strnlen(candidate, LONGEST_WORD);
        int shorter = smaller(length, candidate_length);
        int distance = edit_distance(word, length, candidate, candidate_length);
        // "kernel_size" for "kernel", or "conv" for "conv1d", is as good as a poor spelling.
        if (shorter >= 4 && strncasecmp(word, candidate, (size_t)shorter) == 0)
            distance = smaller(distance, limit);
        if (distance < best_distance && strcmp(word, candidate) != 0) {
            best = candidate;
            best_distance = distance;
        }
    }
    return best;
}

bool report_suggestion(Diagnostics *diagnostics, const char *word, StringList candidates)
{
    const char *closest = diagnostics->dropping ? NULL : closest_word(word, candidates);
    if (closest)
        report_help(diagnostics, "did you mean '%s'?", closest);
    return closest != NULL;
}

// ---- Showing ----

enum { EXCERPT_BEFORE = 100, EXCERPT_LENGTH = 180 }; // bytes shown of a very long line

typedef struct {
    const char *label, *colour;
} Style;

static const Style styles[] = {
    [SEVERITY_ERROR] = {"error", "\033[1;31m"},
    [SEVERITY_WARNING] = {"warning", "\033[1;35m"},
    [SEVERITY_NOTE] = {"note", "\033[1;36m"},
    [SEVERITY_HELP] = {"help", "\033[1;32m"},
};

static bool starts_character(char byte)
{
    return ((unsigned char)byte & 0xc0) != 0x80;
}

static bool ends_line(const char *at)
{
    return *at == '\n' || (*at == '\r' && at[1] != '\n');
}

static size_t line_start(Span span)
{
    const char *text = span.source->text;
    size_t start = span.begin;
    while (start > 0 && !ends_line(text + start - 1))
        start--;
    bool after_byte_order_mark = span.begin >= 3 && strncmp(text, "\xef\xbb\xbf", 3) == 0;
    return start == 0 && after_byte_order_mark ? 3 : start;
}

Position span_position(Span span)
{
    Position position = {1, 1};
    size_t start = line_start(span);
    for (size_t i = 0; i < start; i++)
        position.line += ends_line(span.source->text + i);
    for (size_t i = start; i < span.begin; i++)
        position.column += starts_character(span.source->text[i]);
    return position;
}

// Control characters would move the caret, or worse, so they are shown as spaces.
static void write_printable(Writer *writer, const char *text, size_t length)
{
    char *copy = arena_allocate(writer->arena, length + 1, 1);
    for (size_t i = 0; i < length; i++)
        copy[i] = iscntrl((unsigned char)text[i]) ? ' ' : text[i];
    writer_append(writer, copy);
}

static void write_excerpt(Writer *writer, Span span, const char *colour, const char *plain)
{
    const char *text = span.source->text;
    size_t start = line_start(span);
    if (span.begin - start > EXCERPT_BEFORE)
        start = span.begin - EXCERPT_BEFORE;
    size_t end = start;
    while (end < span.source->length && end - start < EXCERPT_LENGTH && text[end] != '\n' &&
           text[end] != '\r')
        end++;

    writer_print(writer, "%5d | ", span_position(span).line);
    write_printable(writer, text + start, end - start);
    writer_append(writer, "\n      | ");
    for (size_t i = start; i < span.begin; i++)
        writer_append(writer, starts_character(text[i]) ? " " : "");
    writer_print(writer, "%s^", colour);
    for (size_t i = span.begin + 1; i < span.end && i < end; i++)
        writer_append(writer, starts_character(text[i]) ? "~" : "");
    writer_line(writer, "%s", plain);
}

static void write_message(Writer *writer, const Message *message, bool colour)
{
    if (message->severity == SEVERITY_NOTICE) {
        writer_line(writer, "nnc: %s", text_made_safe(writer->arena, message->text, "\n\t"));
        return;
    }
    const char *bold = colour ? "\033[1m" : "";
    const char *plain = colour ? "\033[0m" : "";
    const char *tint = colour ? styles[message->severity].colour : "";
    bool leads = message->severity == SEVERITY_ERROR || message->severity == SEVERITY_WARNING;

    if (message->span.source) {
        Position at = span_position(message->span);
        writer_print(writer, "%s%s:%d:%d:%s ", bold, message->span.source->path, at.line, at.column,
                     plain);
    } else {
        writer_append(writer, leads ? "nnc: " : "      = ");
    }
    writer_line(writer, "%s%s:%s %s%s%s", tint, styles[message->severity].label, plain,
                leads ? bold : "", text_made_safe(writer->arena, message->text, "\n\t"), plain);
    if (message->span.source)
        write_excerpt(writer, message->span, tint, plain);
}

void diagnostics_write(const Diagnostics *diagnostics, Writer *writer, bool colour)
{
    FOR_EACH (message, diagnostics->messages)
        write_message(writer, &message, colour);
    if (diagnostics->messages.count > 0 && diagnostics->shown_errors >= MAX_SHOWN_MESSAGES)
        writer_line(writer, "nnc: only the first %d errors are shown", MAX_SHOWN_MESSAGES);
}
