// Text under keys, which travels with the weights.
#pragma once

#include "runtime/types.h"

#include <stdbool.h>

// The keys that the runtime itself writes into a file.
#define NNC_KEY_FORMAT "format" // "pt", which some of PyTorch's users check
#define NNC_KEY_VERSION "nnc.format_version"
#define NNC_KEY_KIND "nnc.kind" // "weights" or "checkpoint"
#define NNC_KEY_MODEL "nnc.model"
#define NNC_KEY_OPTIMIZER "nnc.optimizer"
#define NNC_FORMAT_VERSION "1"

typedef struct {
    char *key, *value;
} nnc_metadata_pair;

// Zeroed, it is empty.
typedef struct {
    nnc_metadata_pair *pairs;
    size_t count;
} nnc_metadata;

const char *nnc_metadata_get(const nnc_metadata *metadata, const char *key);
// Copies both. A NULL value removes the key.
nnc_status nnc_metadata_put(nnc_metadata *metadata, const char *key, const char *value);
void nnc_metadata_clear(nnc_metadata *metadata);

bool nnc_metadata_is_reserved(const char *key);
// Whether a caller may save this pair.
nnc_status nnc_metadata_check(const char *key, const char *value);
