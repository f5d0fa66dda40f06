// Host memory whose pages can be handed to a temporary file.
#include "runtime/store/mapping.h"

#include "runtime/core/instance.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    HUGE_PAGE = 2 << 20,
    PROTECTION = PROT_READ | PROT_WRITE,
};

// Never 0, so that there is always an address.
static size_t in_huge_pages(size_t bytes)
{
    return (bytes / HUGE_PAGE + 1) * HUGE_PAGE;
}

char *nnc_map(size_t bytes)
{
    size_t kept = in_huge_pages(bytes);
    char *block = mmap(NULL, kept + HUGE_PAGE, PROTECTION, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        return NULL;
    size_t before = -(uintptr_t)block % HUGE_PAGE;
    if (before)
        munmap(block, before);
    munmap(block + before + kept, HUGE_PAGE - before);
    nnc_advise(block + before, bytes - bytes % HUGE_PAGE, MADV_HUGEPAGE);
    return block + before;
}

void nnc_unmap(char *memory, size_t bytes)
{
    if (memory)
        munmap(memory, in_huge_pages(bytes));
}

// /tmp is often in memory, so the default is the folder that is meant for large files.
static int create_nameless_file(void)
{
    const char *folder = secure_getenv("TMPDIR");
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/nnc-XXXXXX", folder && *folder ? folder : "/var/tmp") >=
        PATH_MAX)
        return -1;
    int file = mkostemp(path, O_CLOEXEC);
    if (file >= 0 && unlink(path) != 0) {
        close(file);
        return -1;
    }
    return file;
}

// The system caches a file in blocks as large as the writes, and a fault maps a whole block.
static bool write_all(int file, const char *data, size_t bytes)
{
    struct rlimit limit; // passing it would kill the process
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < bytes)
        return false;
    for (size_t done = 0; done < bytes;) {
        ssize_t count = write(file, data + done, nnc_minimum(bytes - done, NNC_FAULT_BYTES));
        if (count > 0)
            done += count;
        else if (count == 0 || errno != EINTR)
            return false;
    }
    return true;
}

// A fixed mmap could fail after it had removed the pages that it was to replace.
static bool replace_pages(char *pages, size_t bytes, char *replacement)
{
    if (replacement == MAP_FAILED)
        return false;
    if (mremap(replacement, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, pages) != MAP_FAILED)
        return true;
    munmap(replacement, bytes);
    return false;
}

bool nnc_page_out(char *memory, size_t bytes)
{
    char *pages = nnc_pages_within(memory, bytes, &bytes);
    int file = create_nameless_file();
    if (file < 0)
        return false;
    char *copy = write_all(file, pages, bytes) ? mmap(NULL, bytes, PROTECTION, MAP_PRIVATE, file, 0)
                                               : MAP_FAILED;
    if (close(file) == 0) // some file systems report a full disk only now
        return replace_pages(pages, bytes, copy);
    if (copy != MAP_FAILED)
        munmap(copy, bytes);
    return false;
}

void nnc_drop_pages(char *memory, size_t bytes)
{
    if (nnc_is_worth_paging(bytes))
        nnc_advise(memory, bytes, MADV_DONTNEED);
}

void nnc_forget_pages(char *memory, size_t bytes)
{
    char *pages = nnc_pages_within(memory, bytes, &bytes);
    if (bytes > 0)
        replace_pages(pages, bytes,
                      mmap(NULL, bytes, PROTECTION, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    nnc_vacate(pages, bytes);
}
