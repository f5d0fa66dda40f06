// Whole files and their paths.
#include "support/file.h"

#include "support/hold_signals.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *failure(Arena *arena, const char *action, const char *path, int cause)
{
    return arena_format(arena, "cannot %s '%s': %s", action, path, strerror(cause));
}

// ---- Reading ----

static const char *open_for_reading(Arena *arena, const char *path, int flags, int *file,
                                    struct stat *status)
{
    *file = open(path, O_RDONLY | O_CLOEXEC | flags);
    if (*file < 0)
        return failure(arena, "read", path, errno);
    if (fstat(*file, status) == 0 && !S_ISDIR(status->st_mode))
        return NULL;
    close(*file);
    return failure(arena, "read", path, EISDIR);
}

// Returns 0 or an errno. `expected` is only a hint: pipes have no size, and files may grow.
static int read_to_end(Arena *arena, int file, size_t expected, size_t limit, Bytes *contents)
{
    size_t size = 0, capacity = expected + 4096;
    char *data = arena_allocate(arena, capacity + 1, 1);
    for (;;) {
        ssize_t count = read(file, data + size, capacity - size);
        if (count == 0)
            break;
        if (count < 0 && errno != EINTR)
            return errno;
        size += count < 0 ? 0 : (size_t)count;
        if (size > limit)
            return EFBIG;
        if (size == capacity) {
            capacity *= 2;
            data = memcpy(arena_allocate(arena, capacity + 1, 1), data, size);
        }
    }
    *contents = (Bytes){data, size};
    return 0;
}

static void close_file(void *file)
{
    close(*(int *)file);
}

const char *file_read(Arena *arena, const char *path, size_t limit, Bytes *contents)
{
    int file;
    struct stat status = {0};
    const char *error = open_for_reading(arena, path, 0, &file, &status);
    if (error)
        return error;
    size_t size = (size_t)status.st_size;
    rescue_add(close_file, &file);
    int cause = size > limit ? EFBIG : read_to_end(arena, file, size, limit, contents);
    rescue_forget(&file);
    close(file);
    if (cause == EFBIG)
        return arena_format(arena, "'%s' is larger than the limit of %zu bytes", path, limit);
    return cause ? failure(arena, "read", path, cause) : NULL;
}

const char *file_read_source(Arena *arena, const char *path, size_t limit, Source *source)
{
    Bytes contents = {0};
    const char *error = file_read(arena, path, limit, &contents);
    *source = (Source){path, contents.data, contents.size};
    return error;
}

const char *file_map(Arena *arena, const char *path, Bytes *contents)
{
    int file;
    struct stat status = {0};
    // A pipe is refused below, without waiting for its writer.
    const char *error = open_for_reading(arena, path, O_NONBLOCK, &file, &status);
    if (error)
        return error;
    bool regular = S_ISREG(status.st_mode);
    size_t size = regular ? (size_t)status.st_size : 0;
    void *data = size > 0 ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : "";
    int cause = errno;
    close(file);
    *contents = (Bytes){"", 0};
    if (!regular)
        return arena_format(arena, "cannot read '%s': it is not a regular file", path);
    if (data == MAP_FAILED)
        return failure(arena, "map", path, cause);
    if (size > 0)
        rescue_add_mapping(data, size);
    *contents = (Bytes){data, size};
    return NULL;
}

void file_unmap(Bytes contents)
{
    if (contents.size > 0) {
        rescue_forget(contents.data);
        munmap((void *)contents.data, contents.size);
    }
}

// ---- Writing ----

// Closes the file. Returns 0 or an errno.
static int write_and_close(int file, const Bytes *parts, size_t count, bool synchronise)
{
    int cause = 0;
    for (size_t i = 0; i < count; i++) {
        for (size_t done = 0; done < parts[i].size && !cause;) {
            ssize_t written = write(file, parts[i].data + done, parts[i].size - done);
            if (written >= 0)
                done += (size_t)written;
            else if (errno != EINTR)
                cause = errno;
        }
    }
    if (!cause && synchronise && fsync(file) != 0)
        cause = errno;
    if (close(file) != 0 && !cause)
        cause = errno;
    return cause;
}

// The path with the links in it followed, as far as it exists.
static const char *resolve(Arena *arena, const char *path)
{
    char resolved[PATH_MAX];
    if (realpath(path, resolved))
        return arena_string(arena, resolved);
    if (realpath(path_folder(arena, path), resolved))
        return arena_format(arena, "%s/%s", resolved, path_name(path));
    return path;
}

static int replace(Arena *arena, const char *path, const Bytes *parts, size_t count, mode_t mode)
{
    struct stat earlier;
    bool exists = stat(path, &earlier) == 0;
    mode = exists ? earlier.st_mode & 0777 : mode;
    // Not mkstemp, whose files ignore the umask.
    const char *temporary = NULL;
    int file = -1;
    for (int attempt = 0; file < 0; attempt++) {
        temporary =
            arena_format(arena, "%s/.nnc-%d-%d", path_folder(arena, path), getpid(), attempt);
        file = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (file < 0 && errno != EEXIST)
            return errno;
    }
    if (exists)
        fchmod(file, mode); // gives back what the umask took
    int cause = write_and_close(file, parts, count, true);
    if (!cause && rename(temporary, path) != 0)
        cause = errno;
    if (cause)
        unlink(temporary);
    return cause;
}

static const char *write_with_mode(Arena *arena, const char *path, const Bytes *parts, size_t count,
                                   mode_t mode)
{
    const char *error = file_check_writable(arena, path);
    if (error || (error = folder_create(arena, path_folder(arena, path))))
        return error;
    struct stat status;
    int cause;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        int file = open(path, O_WRONLY | O_CLOEXEC);
        cause = file < 0 ? errno : write_and_close(file, parts, count, false);
    } else {
        sigset_t earlier = hold_signals(); // or the temporary file would stay
        cause = replace(arena, resolve(arena, path), parts, count, mode);
        release_signals(earlier);
    }
    return cause ? failure(arena, "write", path, cause) : NULL;
}

const char *file_write_parts(Arena *arena, const char *path, const Bytes *parts, size_t count)
{
    return write_with_mode(arena, path, parts, count, 0666);
}

const char *file_write(Arena *arena, const char *path, const void *data, size_t size)
{
    return write_with_mode(arena, path, &(Bytes){data, size}, 1, 0666);
}

const char *file_write_program(Arena *arena, const char *path, const void *data, size_t size)
{
    return write_with_mode(arena, path, &(Bytes){data, size}, 1, 0777);
}

// Returns 0 or an errno.
static int check_writable(Arena *arena, const char *path)
{
    if (*path_name(path) == '\0')
        return *path ? EISDIR : ENOENT;
    struct stat status;
    if (stat(path, &status) == 0) {
        if (S_ISDIR(status.st_mode))
            return EISDIR;
        if (access(path, W_OK) != 0)
            return errno;
        if (!S_ISREG(status.st_mode))
            return 0;
    } else if (errno != ENOENT) {
        return errno;
    }
    const char *folder = path_folder(arena, resolve(arena, path));
    while (!file_exists(folder) && strcmp(folder, ".") != 0)
        folder = path_folder(arena, folder);
    // Permissions do not tell the whole story, least of all to root, so try it.
    char *probe = arena_format(arena, "%s/.nnc-XXXXXX", folder);
    int file = mkstemp(probe);
    if (file < 0)
        return errno;
    close(file);
    unlink(probe);
    return 0;
}

const char *file_check_writable(Arena *arena, const char *path)
{
    int cause = check_writable(arena, path);
    return cause ? failure(arena, "write", path, cause) : NULL;
}

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool file_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool file_is_regular(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool file_is_same(Arena *arena, const char *first, const char *second)
{
    return strcmp(resolve(arena, first), resolve(arena, second)) == 0;
}

// ---- Folders ----

const char *folder_create(Arena *arena, const char *path)
{
    if (file_exists(path) || strcmp(path, ".") == 0)
        return NULL;
    const char *error = folder_create(arena, path_folder(arena, path));
    if (!error && mkdir(path, 0777) != 0 && errno != EEXIST)
        return failure(arena, "create the folder", path, errno);
    return error;
}

const char *folder_create_temporary(Arena *arena, const char **path)
{
    const char *parent = getenv("TMPDIR");
    if (!parent || !*parent)
        parent = "/tmp";
    char *name = arena_format(arena, "%s/nnc-XXXXXX", parent);
    *path = mkdtemp(name);
    return *path ? NULL : failure(arena, "create a temporary folder in", parent, errno);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

void folder_remove(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

// ---- Paths ----

const char *path_folder(Arena *arena, const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return ".";
    return slash == path ? "/" : arena_substring(arena, path, (size_t)(slash - path));
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *path_extension(const char *path)
{
    const char *name = path_name(path), *dot = strrchr(name, '.');
    return dot && dot != name ? dot : name + strlen(name);
}

const char *path_stem(Arena *arena, const char *path)
{
    return path_with_extension(arena, path_name(path), "");
}

bool path_has_extension(const char *path, const char *extension)
{
    return strcasecmp(path_extension(path), extension) == 0;
}

const char *path_with_extension(Arena *arena, const char *path, const char *extension)
{
    return arena_format(arena, "%.*s%s", (int)(path_extension(path) - path), path, extension);
}
