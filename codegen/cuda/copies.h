// Stages that differ only in their buffers and serials are copies of each other. A kernel has the
// code of its copies once, after a switch that picks what differs.
#pragma once

#include "codegen/cuda/emit.h"

// Fewer would save little, and a compiler does best with what it can see.
enum { FEWEST_COPIES = 3 };

// Code with blanks where copies may differ.
typedef struct {
    const char *heading; // a comment, or NULL
    const char *text;
    BlankList blanks;
} Snippet;

typedef LIST(Snippet) SnippetList;
typedef void SnippetPrinter(Emitter *emitter, const void *subject);

// What `print` writes, which may use only the buffers of that stage.
Snippet make_snippet(Emitter *emitter, const Stage *stage, SnippetPrinter *print,
                     const void *subject);
bool are_copies(const Snippet *left, const Snippet *right);

void emit_snippet(Emitter *emitter, const Snippet *snippet);
// The first `period` snippets, with the blanks of the period that the variable `copy` counts.
void emit_copies(Emitter *emitter, const Snippet *snippets, size_t count, size_t period);
// In order, with a loop wherever a run of snippets recurs.
void emit_in_order(Emitter *emitter, SnippetList snippets);
