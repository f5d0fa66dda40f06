// Data files (docs/data.md). Everything here reports its own errors and then returns false.
#pragma once

#include "support/data/array.h"
#include "support/diagnostics.h"
#include "support/file.h"
#include "support/table.h"

// What the data is for. It settles what a file leaves open, and is not checked here.
typedef struct {
    const char *tensor; // picks from an .npz that holds several arrays
    bool one_column;    // so "18,5" under one title is a number
    bool takes_words;   // class names
    bool is_counted;    // other data has as many rows, so one too many cannot pass
} DataUse;

typedef enum { HEADER_UNKNOWN, HEADER_PRESENT, HEADER_ABSENT } HeaderChoice;

// Owns the files that its arrays map. A zeroed one needs only `arena` and `diagnostics`.
typedef struct {
    Arena *arena;
    Diagnostics *diagnostics;
    const char *encoding; // NULL for UTF-8
    // The tables that have a header, and those that have none: paths between commas, or "all".
    const char *headed, *headless;
    ArrayList in_memory; // each stands for a file of its name
    LIST(Bytes) mapped;
} DataReader;

// `argument` is a path, or "path:pick" for columns of a table or an array of an .npz.
bool data_read(DataReader *reader, const char *argument, const DataUse *use, Array *array);
void data_release(DataReader *reader);
// The path in such an argument.
const char *data_path(Arena *arena, const char *argument);

// As CSV if the path ends in .csv or .tsv, and otherwise as .npy. The array is contiguous.
bool data_write(Arena *arena, Diagnostics *diagnostics, const char *path, const Array *array);

// ---- The formats, on bytes in memory. `pick` may be NULL. ----

typedef struct {
    Arena *arena;
    Diagnostics *diagnostics;
    const char *path, *pick;
    Bytes bytes;
    DataUse use;
    const char *encoding; // NULL for UTF-8
    HeaderChoice header;
} DataFile;

// Reports "path: message", or "path:line: message" if the line is not 0, and returns false.
bool data_error(const DataFile *file, int64_t line, const char *format, ...) PRINTF_LIKE(3, 4);
// After an error about bytes that are not text, names the option. Returns false.
bool suggest_encoding(const DataFile *file);

bool npy_read(const DataFile *file, Array *array);
bool npz_read(const DataFile *file, Array *array);
bool csv_read(const DataFile *file, Array *array);

Bytes npy_header(Arena *arena, const Array *array);
// A line for each index of the first axis, after a line of titles if the array has `titles`.
void csv_write(Writer *writer, const Array *array, char delimiter);
// One cell: with the fewest digits that read back to the same bits; or quoted, and as no formula.
void csv_write_number(Writer *writer, double value, Storage storage);
void csv_write_text(Writer *writer, const char *text);
// Puts a ' wherever a spreadsheet might see the start of a formula.
const char *csv_without_formulas(Arena *arena, const char *text);

// Numbers each distinct word as it comes.
typedef struct {
    Table places; // set its arena
    StringList words;
} Vocabulary;

int32_t vocabulary_place(Vocabulary *vocabulary, const char *word);
