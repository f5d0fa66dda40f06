// Makes model.so or model.a, and model.h, from what the back ends emitted.
// Each function returns what went wrong, or NULL.
#pragma once

#include "codegen/common/backend.h"

// Zeroed if the target is left out. `code` is as `emit` returned it: it is assembled here, while
// the C compiler runs.
typedef struct {
    Backend *backend;
    const Program *program;
    Code *code;
} LibraryTarget;

typedef struct {
    LibraryTarget cpu, cuda;  // at least one
    uint64_t seed;            // for instances created without one
    StringList metadata;      // keys and values in turn, from embed_weights
    const char *mixing_layer; // see nnc_descriptor
    Cache *cache;             // for the objects; may be NULL
    Watcher watcher;
} Library;

// Sets the `data` of the module's parameters and statistics from a safetensors file, and appends
// the file's metadata, and the paths of all that was read. Call it before the passes.
const char *embed_weights(Module *module, const char *path, StringList *metadata,
                          StringList *files);

// The header that goes with a library: "out/model.h" for "out/model.so".
const char *library_header_path(Arena *arena, const char *path);

// Writes a static library if `path` ends in ".a" and otherwise a shared one, and its header.
// Weights that are too large for it go beside it, as "model.weights".
// On failure both are left as they were. Follows the environment's CC, CFLAGS, AR and OBJCOPY.
const char *library_write(Arena *arena, const Library *library, const char *path);

// Writes all the sources into a folder, which it creates, with a Makefile that needs only cc.
const char *library_write_sources(Arena *arena, const Library *library, const char *folder);
