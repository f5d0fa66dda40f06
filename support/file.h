// Whole files and their paths. Functions that can fail return what went wrong, or NULL.
#pragma once

#include "support/arena.h"
#include "support/source.h"

#include <stdbool.h>

typedef struct {
    const char *data;
    size_t size;
} Bytes;

// Pipes work too. A NUL follows the bytes. A file of more than `limit` bytes is refused.
const char *file_read(Arena *arena, const char *path, size_t limit, Bytes *contents);
const char *file_read_source(Arena *arena, const char *path, size_t limit, Source *source);

// Maps a regular file for reading, so that it takes no memory until it is used.
const char *file_map(Arena *arena, const char *path, Bytes *contents);
void file_unmap(Bytes contents);

// Creates missing folders, and replaces the file only once all of it is on disk. A symbolic link
// is written through, and a device or pipe is written to directly.
const char *file_write(Arena *arena, const char *path, const void *data, size_t size);
const char *file_write_parts(Arena *arena, const char *path, const Bytes *parts, size_t count);
// As file_write, and a new file may be executed.
const char *file_write_program(Arena *arena, const char *path, const void *data, size_t size);
// Whether file_write would work, to be asked before long work. It creates nothing.
const char *file_check_writable(Arena *arena, const char *path);

bool file_exists(const char *path);
bool file_is_regular(const char *path);
bool file_is_folder(const char *path);
// Whether both paths lead to one file, which need not exist yet.
bool file_is_same(Arena *arena, const char *first, const char *second);

// Creates the folder and any missing parents.
const char *folder_create(Arena *arena, const char *path);
// A new private folder under $TMPDIR. scratch.h has one that is sure to be removed.
const char *folder_create_temporary(Arena *arena, const char **path);
// Removes the folder and all that it holds, following no links.
void folder_remove(const char *path);

// For "a/b.tar.gz": "a", "b.tar.gz", "b.tar" and ".gz". A bare name is in the folder ".".
const char *path_folder(Arena *arena, const char *path);
const char *path_name(const char *path);
const char *path_stem(Arena *arena, const char *path);
const char *path_extension(const char *path);
// Ignores case.
bool path_has_extension(const char *path, const char *extension);
const char *path_with_extension(Arena *arena, const char *path, const char *extension);
