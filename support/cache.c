// An entry is one file, named after its key. It holds a seal, which is the digest of the key and
// the contents, and then the contents. Files appear by renaming, so builds need no lock.
#include "support/cache.h"

#include "support/list.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sha2.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

// A trained model leaves about 5 MB. Trimming goes well under the limit, so that it is rare.
enum { MOST_BYTES = 512 << 20, TRIMMED_BYTES = 384 << 20, LARGEST_ENTRY = 64 << 20 };
enum { NAME_LENGTH = 2 * sizeof(Digest) };

struct Cache {
    const char *folder;
    atomic_bool has_grown;
};

// ---- Digests ----

void digest_add(Digest *digest, const void *data, size_t size)
{
    SHA2_CTX context;
    SHA256Init(&context);
    SHA256Update(&context, digest->bytes, sizeof digest->bytes);
    SHA256Update(&context, data, size);
    SHA256Final(digest->bytes, &context);
}

void digest_add_text(Digest *digest, const char *text)
{
    digest_add(digest, text, strlen(text));
}

void digest_add_installed(Digest *digest, const char *path)
{
    char resolved[PATH_MAX];
    struct stat status = {0};
    digest_add_text(digest, realpath(path, resolved) && !stat(resolved, &status) ? resolved : path);
    const int64_t marks[] = {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                             status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
    digest_add(digest, marks, sizeof marks);
}

// ---- Entries ----

Cache *cache_open(Arena *arena)
{
    // The XDG specification has a relative path ignored, and missing folders made private.
    const char *base = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (!base || *base != '/')
        base = home && *home == '/' ? arena_format(arena, "%s/.cache", home) : NULL;
    if (!base || folder_create(arena, path_folder(arena, base)))
        return NULL;
    Cache *cache = NEW(arena, Cache);
    cache->folder = arena_format(arena, "%s/nnc", base);
    mkdir(base, S_IRWXU);
    mkdir(cache->folder, S_IRWXU);

    // Whoever can write an entry can put code into a model.
    struct stat status;
    bool is_private = stat(cache->folder, &status) == 0 && S_ISDIR(status.st_mode) &&
                      status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH));
    return is_private && strlen(cache->folder) < PATH_MAX / 2 ? cache : NULL;
}

static void entry_path(const Cache *cache, Digest key, const char *suffix, char path[PATH_MAX])
{
    char name[NAME_LENGTH + 1];
    for (size_t i = 0; i < sizeof key.bytes; i++)
        snprintf(name + 2 * i, 3, "%02x", key.bytes[i]);
    snprintf(path, PATH_MAX, "%s/%s%s", cache->folder, name, suffix);
}

bool cache_get(const Cache *cache, Arena *arena, Digest key, Bytes *contents)
{
    if (!cache)
        return false;
    char path[PATH_MAX];
    entry_path(cache, key, "", path);
    Bytes entry;
    if (!file_is_regular(path) || file_read(arena, path, LARGEST_ENTRY, &entry) ||
        entry.size < sizeof key)
        return false;
    *contents = (Bytes){entry.data + sizeof key, entry.size - sizeof key};
    digest_add(&key, contents->data, contents->size);
    if (memcmp(&key, entry.data, sizeof key) != 0)
        return false;
    utimensat(AT_FDCWD, path, NULL, 0);
    return true;
}

// It does not wait for the disk: the seal shows what a crash has torn.
void cache_put(Cache *cache, Digest key, Bytes contents)
{
    if (!cache || sizeof key + contents.size > LARGEST_ENTRY)
        return;
    char path[PATH_MAX], temporary[PATH_MAX];
    entry_path(cache, key, "", path);
    entry_path(cache, key, ".XXXXXX", temporary);
    int file = mkostemp(temporary, O_CLOEXEC);
    if (file < 0)
        return;
    digest_add(&key, contents.data, contents.size);
    const struct iovec parts[] = {{&key, sizeof key}, {(void *)contents.data, contents.size}};
    bool written = writev(file, parts, COUNT_OF(parts)) == (ssize_t)(sizeof key + contents.size);
    if (close(file) != 0 || !written || rename(temporary, path) != 0)
        unlink(temporary);
    atomic_store(&cache->has_grown, true);
}

// ---- The size ----

typedef struct {
    const char *name;
    int64_t bytes;
    time_t used;
} Entry;

static int compare_uses(const void *left, const void *right)
{
    const Entry *first = left, *second = right;
    return (first->used > second->used) - (first->used < second->used);
}

// What an interrupted cache_put leaves counts as an entry. A file of the user's own does not.
static bool names_entry(const char *name)
{
    return strspn(name, "0123456789abcdef") == NAME_LENGTH;
}

static void close_folder(void *folder)
{
    closedir(folder);
}

void cache_trim(Cache *cache, Arena *arena)
{
    DIR *folder =
        cache && atomic_exchange(&cache->has_grown, false) ? opendir(cache->folder) : NULL;
    if (!folder)
        return;
    rescue_add(close_folder, folder);
    LIST(Entry) entries = {0};
    int64_t total = 0;
    struct stat status;
    for (const struct dirent *file; (file = readdir(folder));)
        if (names_entry(file->d_name) &&
            fstatat(dirfd(folder), file->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
            LIST_PUSH(arena, entries,
                      (Entry){arena_string(arena, file->d_name), status.st_size, status.st_mtime});
            total += status.st_size;
        }
    if (total > MOST_BYTES) {
        qsort(entries.items, entries.count, sizeof(Entry), compare_uses);
        for (size_t i = 0; i < entries.count && total > TRIMMED_BYTES; i++) {
            unlinkat(dirfd(folder), entries.items[i].name, 0);
            total -= entries.items[i].bytes;
        }
    }
    rescue_forget(folder);
    closedir(folder);
}
