// What a library shows of its model: the one view that its header, calls and tables are made from.
#pragma once

#include "codegen/library/library.h"
#include "ir/tensor/found.h"
#include "runtime/descriptor.h"

typedef LIST(int) IndexList;

typedef struct {
    const char *name; // NULL if the model does not have it
    IndexList sizes, tensors;
    const Function *function; // of a named entry
} Entry;

typedef struct {
    Arena *arena;
    const Library *library;
    const Module *module;     // either target's: they differ only in derived variables
    SymbolList sizes;         // but a stream's position
    bool finds_sizes;         // then `module` is the caller's view of that, and …
    OutputLengthList lengths; // … these are its last sizes
    int first_length;
    size_t kept_count;
    VariableList tensors;
    VariableList chunks;    // a stream's outputs, which kernels find after the tensors
    VariableList variables; // the constants come last …
    size_t listed_count;    // … after this many
    Table gradients;        // by parameter
    int sample_size;        // or -1
    Entry *entries;         // by nnc_entry_kind, and then the named ones
    int entry_count;
    StringList size_identifiers, tensor_identifiers; // of parameters, in C and C++
} Interface;

// Either target's.
const Program *interface_program(const Library *library);
Interface interface_of(Arena *arena, const Library *library);

// -1 if it is not there.
int position_of(VariableList variables, const Variable *variable);
// Which of the run-time sizes this is, or -1.
int size_index(const Module *module, const Size *size);
// Whether the entry takes all the run-time sizes that this one depends on.
bool entry_determines(const Interface *interface, const Entry *entry, const Size *size);
bool has_range(const Variable *tensor);
bool is_fitted(const Variable *variable);
int64_t variable_count(const Variable *variable);
// As the descriptor gives it. A parameter has its gradient's, wherever a target keeps it.
int64_t listed_offset(const Interface *interface, const Variable *variable);
// NULL for a model that does not train.
const char *interface_optimizer(const Interface *interface);

nnc_element runtime_element(Element element);
// Any text, made safe for a // comment.
const char *comment_text(Arena *arena, const char *text);
// The items with `separator` between them.
const char *join(Arena *arena, StringList items, const char *separator);

// entries.c: fills in the entries, once the sizes, tensors and variables are known.
void add_entries(Interface *interface, const Program *program);

// ---- The generated files ----

// calls.c: the typed calls, as documented prototypes or as definitions.
void write_calls(Writer *writer, const Interface *interface, bool define);
// Why the calls cannot take the model's name as their prefix, or NULL.
const char *check_model_name(const Interface *interface);
// header.c
const char *header_text(const Interface *interface);
// streaming.c: defines `streaming`, for a model that has that entry.
void write_streaming_table(Writer *writer, const Interface *interface);
// phases.c: defines `finding` and nnc_run_finding, for a model that finds sizes.
void write_phase_tables(Writer *writer, const Interface *interface);
// usages.c: defines a table of nnc_usage for one target.
void write_usages(Writer *writer, const Interface *interface, const Program *program,
                  const char *name);
// tables.c: all of library.c.
struct LibraryData;
const char *tables_text(const Interface *interface, const struct LibraryData *data);
