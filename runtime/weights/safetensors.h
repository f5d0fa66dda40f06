// Reads safetensors files: a 64-bit length, a JSON header of that length, then the tensors' bytes.
#pragma once

#include "runtime/descriptor.h"

typedef struct {
    const char *name;
    const char *type; // "F32"
    int rank;
    int64_t extents[NNC_MAX_RANK];
    size_t count;
    const char *data;
    size_t bytes;
} nnc_stored_tensor;

typedef struct {
    const char *key, *value;
} nnc_stored_text;

typedef struct {
    const char *path;
    size_t tensor_count, text_count;
    nnc_stored_tensor *tensors; // sorted by name
    nnc_stored_text *texts;     // the metadata

    char *header; // holds the strings
    void *mapping;
    size_t mapped_bytes;
} nnc_safetensors;

// Close the file whether or not these work. `nnc_safetensors_parse` borrows the bytes.
nnc_status nnc_safetensors_open(nnc_safetensors *file, const char *path);
nnc_status nnc_safetensors_parse(nnc_safetensors *file, const char *path, const char *bytes,
                                 size_t size);
void nnc_safetensors_close(nnc_safetensors *file);

// NULL if there is none.
const nnc_stored_tensor *nnc_safetensors_find(const nnc_safetensors *file, const char *name);
// The one whose name is the first `length` characters of `prefix`, and then `name`.
const nnc_stored_tensor *nnc_safetensors_find_under(const nnc_safetensors *file, const char *prefix,
                                                    size_t length, const char *name);
const char *nnc_safetensors_text(const nnc_safetensors *file, const char *key);
