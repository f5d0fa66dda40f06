// Collects errors and warnings, and shows them with their place in the source.
#pragma once

#include "support/list.h"
#include "support/source.h"
#include "support/writer.h"

#include <stdbool.h>
#include <stdio.h>

typedef enum {
    SEVERITY_ERROR,
    SEVERITY_WARNING,
    SEVERITY_NOTE,
    SEVERITY_HELP,
    SEVERITY_NOTICE, // of a choice that was made; nothing is wrong
} Severity;

typedef struct {
    Severity severity;
    Span span;
    const char *text;
} Message;

// Set `arena` and zero the rest.
typedef struct {
    Arena *arena;
    LIST(Message) messages;
    int error_count; // includes those that were dropped
    int warning_count;
    int shown_errors, shown_warnings;
    bool muted;    // warnings are dropped
    bool dropping; // the latest error or warning was dropped, and so are its notes

    StringList imported_files; // read on the model's behalf, with repeats; for --depfile
} Diagnostics;

// An error or warning that repeats an earlier one is dropped, as are all past this many.
enum { MAX_SHOWN_MESSAGES = 20 };

// Give `(Span){0}` for a message about no place in particular.
void report_error(Diagnostics *diagnostics, Span span, const char *format, ...) PRINTF_LIKE(3, 4);
void report_warning(Diagnostics *diagnostics, Span span, const char *format, ...) PRINTF_LIKE(3, 4);
// These two add to the latest error or warning: a fact, and the way to fix it.
void report_note(Diagnostics *diagnostics, Span span, const char *format, ...) PRINTF_LIKE(3, 4);
void report_help(Diagnostics *diagnostics, const char *format, ...) PRINTF_LIKE(2, 3);
void report(Diagnostics *diagnostics, Severity severity, Span span, const char *text);

// The candidate that `word` is most likely a misspelling of, or NULL.
const char *closest_word(const char *word, StringList candidates);
// Adds "did you mean …?" if there is such a candidate, and says whether there was.
bool report_suggestion(Diagnostics *diagnostics, const char *word, StringList candidates);

void diagnostics_write(const Diagnostics *diagnostics, Writer *writer, bool colour);

// Both count from 1, and a column is a character, not a byte.
typedef struct {
    int line, column;
} Position;

Position span_position(Span span);
