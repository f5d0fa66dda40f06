// The files that a library is built from.
#pragma once

#include "codegen/library/data.h"

// For every C file, besides its own. They are compiled in the folder that holds them.
#define SOURCE_FLAGS COMMON_FLAGS " -iquote ."
// Older C libraries keep dlopen and threads apart; newer ones make those two empty.
#define LINK_FLAGS "-Wl,-Bsymbolic,--gc-sections,--as-needed -lm -ldl -lpthread"

typedef struct {
    const char *name; // within the folder: "runtime/cpu/pool.c"
    BytesList parts;
    const char *flags; // NULL unless the file is compiled
} SourceFile;

typedef LIST(SourceFile) SourceFileList;

// The model's own: all that can be written before the CUDA code is assembled.
void add_model_files(const Interface *interface, const LibraryData *data, SourceFileList *files);
// Assembles the CUDA code, if there is any, and adds it. Returns what went wrong, or NULL.
const char *add_image_files(const Interface *interface, SourceFileList *files);
// The runtime's headers, and what the model needs of its sources or of the objects made from them.
void add_runtime_files(const Interface *interface, bool prebuilt, SourceFileList *files);

// Further flags for linking a shared library with those objects, which make it smaller.
const char *prebuilt_link_flags(const Interface *interface);

// The text of one of the runtime's files: "types.h".
const char *runtime_file(const char *name);
// The objects that these files are, or are compiled to.
StringList object_names(Arena *arena, SourceFileList files);
