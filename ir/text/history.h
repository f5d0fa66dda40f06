// The text of a module as the passes change it, for --dump-ir and for `nnc explore`.
#pragma once

#include "ir/kernel/kernel.h"
#include "support/writer.h"

typedef enum { SECTION_DECLARATIONS, SECTION_LAYERS, SECTION_FUNCTION, SECTION_PLAN } SectionKind;

typedef struct {
    SectionKind kind;
    const char *function; // or ""
    const char *text;
} Section;

typedef LIST(Section) SectionList;

// The IR after one pass.
typedef struct Version {
    const char *pass;
    const char *target;             // NULL for the passes that all targets share
    const struct Version *previous; // what the pass was given; NULL for the first
    SectionList sections;
} Version;

typedef enum {
    DUMP_WHOLE,   // valid input
    DUMP_CHANGES, // the lines that are new, each kind of block once
    DUMP_DIFF,    // the lines that went and came, with their neighbours
} DumpForm;

// Set `arena` and the choices, and zero the rest.
typedef struct {
    Arena *arena;
    const char *pass;     // the only one to print, or NULL
    const char *function; // likewise
    DumpForm form;

    LIST(Version *) versions;
    size_t printed; // of those
    Table patterns; // of the blocks that DUMP_CHANGES has shown
} History;

// Whether the IR after that pass has to be recorded.
bool history_wants(const History *history, const char *pass);
SectionList module_sections(Arena *arena, const Module *module);
Section plan_section(Arena *arena, const Module *module, const Plan *plan);
void history_add(History *history, const char *pass, const char *target, SectionList sections);
// The same section in the version before, or NULL.
const Section *section_before(const Version *version, const Section *section);

// Prints what has been added since the last call.
void history_print(Writer *writer, History *history);

// A section and what it was before, line by line.
typedef struct {
    StringList before, after;
    ptrdiff_t *matches; // see match_lines
    size_t added, removed;
} Comparison;

// A plan's first line names the latest pass, which does not count as a change.
Comparison compare_sections(Arena *arena, const Section *before, const Section *after);
// The two shorter forms of a dump (changes.c). See History for `patterns`.
void print_changes(Writer *writer, const Comparison *comparison, const char *pass, Table *patterns);
void print_diff(Writer *writer, const Comparison *comparison);
