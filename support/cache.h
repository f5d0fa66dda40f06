// Results of slow tools, kept under $XDG_CACHE_HOME/nnc by a digest of all that went into them.
// Nothing here fails: a damaged entry is a miss, and a folder that cannot be used is no cache.
#pragma once

#include "support/file.h"

typedef struct {
    unsigned char bytes[32];
} Digest;

// Start from (Digest){0}. Each addition is set apart, so "ab", "c" differs from "a", "bc".
void digest_add(Digest *digest, const void *data, size_t size);
void digest_add_text(Digest *digest, const char *text);
// Stands in for the contents of an installed program or library: its real path, size and times.
void digest_add_installed(Digest *digest, const char *path);

typedef struct Cache Cache;

// NULL if there is no folder that belongs to this user alone. The others take NULL for no cache.
Cache *cache_open(Arena *arena);
// These two may run on several threads at once. A NUL follows the contents.
bool cache_get(const Cache *cache, Arena *arena, Digest key, Bytes *contents);
void cache_put(Cache *cache, Digest key, Bytes contents);
// Removes the entries that were used longest ago, if new ones have made the cache too large.
void cache_trim(Cache *cache, Arena *arena);
