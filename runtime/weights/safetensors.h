// Reads safetensors files: a 64-bit length, a JSON header of that length, then the tensors' bytes.
#pragma once

#include "runtime/descriptor.h"

#include <sys/stat.h>

enum { NNC_MAX_JSON_BYTES = 100 * 1000 * 1000 };

// An open file: all of the weights, a part of them, or the index of such parts.
typedef struct nnc_shard {
    struct nnc_shard *next;
    int descriptor;
    struct stat status; // when it was opened
    char *text;         // its JSON, which holds the strings
    char path[];
} nnc_shard;

typedef struct {
    const char *name;
    const char *type; // "F32"
    int rank;
    int64_t extents[NNC_MAX_RANK];
    size_t count;
    const nnc_shard *shard;
    size_t offset, bytes; // within it
} nnc_stored_tensor;

typedef struct {
    const char *key, *value;
} nnc_stored_text;

typedef struct nnc_safetensors {
    const char *path;
    size_t tensor_count, text_count;
    nnc_stored_tensor *tensors; // sorted by name
    nnc_stored_text *texts;     // the metadata
    nnc_shard *shards;          // the latest first
} nnc_safetensors;

// A path that ends in ".json" is an index of shards. Close the file whether or not this works.
nnc_status nnc_safetensors_open(nnc_safetensors *file, const char *path);
void nnc_safetensors_close(nnc_safetensors *file);

// NULL if there is none.
const nnc_stored_tensor *nnc_safetensors_find(const nnc_safetensors *file, const char *name);
// The one whose name is the first `length` characters of `prefix`, and then `name`.
const nnc_stored_tensor *nnc_safetensors_find_under(const nnc_safetensors *file, const char *prefix,
                                                    size_t length, const char *name);
const char *nnc_safetensors_text(const nnc_safetensors *file, const char *key);

// Fails if the file has been written to since it was opened.
nnc_status nnc_read_shard(const nnc_shard *shard, size_t offset, void *to, size_t bytes);

// ---- Between safetensors.c and shards.c ----

// Makes it the first of `file->shards`.
nnc_status nnc_open_shard(nnc_safetensors *file, const char *folder, size_t folder_length,
                          const char *name);
nnc_status nnc_read_shard_text(nnc_shard *shard, size_t offset, size_t length);
nnc_status nnc_add_tensors_of(nnc_safetensors *file, nnc_shard *shard);
nnc_status nnc_add_shards_of(nnc_safetensors *file, nnc_shard *index);
