// Writes a file beside its path, and renames it once it is on disk.
#include "runtime/weights/output.h"

#include "runtime/core/error.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NAME_BYTES = 64 };

// Not mkstemp, whose files ignore the umask.
static int create_temporary(int folder, char *name, mode_t mode)
{
    for (int attempt = 0;; attempt++) {
        snprintf(name, NAME_BYTES, ".nnc-%ld-%d", (long)getpid(), attempt);
        int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (file >= 0 || errno != EEXIST)
            return file;
    }
}

// These return 0 or an errno.
static int write_and_close(int file, nnc_contents_writer *write_contents, void *context)
{
    FILE *stream = fdopen(file, "w");
    if (!stream) {
        int cause = errno;
        close(file);
        return cause;
    }
    errno = 0;
    int cause = 0;
    if (write_contents(stream, context) != 0 || fflush(stream) != 0 || ferror(stream) ||
        fsync(file) != 0)
        cause = errno ? errno : EIO;
    return fclose(stream) != 0 && !cause ? errno : cause;
}

static int replace_in(int folder, const char *name, nnc_contents_writer *write_contents,
                      void *context)
{
    struct stat earlier;
    int exists = fstatat(folder, name, &earlier, 0) == 0;
    if (!*name || (exists && !S_ISREG(earlier.st_mode)))
        return !*name || S_ISDIR(earlier.st_mode) ? EISDIR : ESPIPE;
    if (exists && faccessat(folder, name, W_OK, 0) != 0)
        return errno;
    char temporary[NAME_BYTES];
    mode_t mode = exists ? earlier.st_mode & 0777 : 0666;
    int file = create_temporary(folder, temporary, mode);
    if (file < 0)
        return errno;
    if (exists)
        fchmod(file, mode); // gives back what the umask took
    int cause = write_and_close(file, write_contents, context);
    if (!cause && renameat(folder, temporary, folder, name) != 0)
        cause = errno;
    if (cause)
        unlinkat(folder, temporary, 0);
    else
        fsync(folder); // the new file is whole either way; this hastens the new name to disk
    return cause;
}

static int replace(const char *path, nnc_contents_writer *write_contents, void *context)
{
    char resolved[PATH_MAX];
    if (!realpath(path, resolved) && snprintf(resolved, PATH_MAX, "%s", path) >= PATH_MAX)
        return ENAMETOOLONG;
    char *slash = strrchr(resolved, '/');
    if (slash)
        *slash = '\0';
    const char *folder_path = !slash ? "." : slash == resolved ? "/" : resolved;
    int folder = open(folder_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return errno;
    int cause = replace_in(folder, slash ? slash + 1 : resolved, write_contents, context);
    close(folder);
    return cause;
}

nnc_status nnc_replace_file(const char *path, nnc_contents_writer *write_contents, void *context)
{
    int cause = *path ? replace(path, write_contents, context) : ENOENT;
    if (!cause)
        return NNC_OK;
    if (cause == ECANCELED)
        return NNC_ERROR_FILE;
    return NNC_FAIL(cause == ENOMEM ? NNC_ERROR_MEMORY : NNC_ERROR_FILE, "cannot write '%s': %s",
                    path, cause == ESPIPE ? "it is not a regular file" : strerror(cause));
}
