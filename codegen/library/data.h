// A library's embedded weights and constants, and where they are kept.
#pragma once

#include "codegen/library/interface.h"
#include "codegen/library/stored.h"

typedef struct LibraryData {
    BytesList parts; // the data, after a header if it goes in a file of its own
    size_t size;     // without that

    // By variable.
    size_t variable_count;
    StoredData *stored;
    size_t *offsets, *first_pieces;

    const char *file_name; // beside the library; NULL if the library holds the data
    uint64_t identity;
    LIST(uint64_t) digests;
} LibraryData;

// `library` is the name of its file, which that of a file beside it follows.
LibraryData lay_out_data(const Interface *interface, const char *library);
// Defines what nnc_model.data needs, and returns the code of its value.
const char *define_data(Writer *writer, const LibraryData *data);
// Writes the file into that folder, if there is to be one. Returns what went wrong, or NULL.
const char *write_data_file(Arena *arena, const LibraryData *data, const char *folder);
