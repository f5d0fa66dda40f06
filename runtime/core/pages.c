// Leaves the host's memory to the system until it is written, and gives it back.
#include "runtime/core/instance.h"

#include <sys/mman.h>
#include <unistd.h>

enum { MANY_ZEROS = 1 << 20 };

char *nnc_pages_within(char *memory, size_t bytes, size_t *page_bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE),
           before = nnc_minimum(-(uintptr_t)memory % page, bytes);
    *page_bytes = (bytes - before) / page * page;
    return memory + before;
}

bool nnc_advise(char *memory, size_t bytes, int advice)
{
    char *pages = nnc_pages_within(memory, bytes, &bytes);
    return bytes == 0 || madvise(pages, bytes, advice) == 0;
}

// A huge page that reached in from a neighbour would fill them again.
void nnc_vacate(char *memory, size_t bytes)
{
    nnc_advise(memory, bytes, MADV_NOHUGEPAGE);
    nnc_advise(memory, bytes, MADV_DONTNEED);
}

nnc_status nnc_fill_with_zeros(nnc_instance *instance, char *memory, size_t bytes)
{
    if (instance->gpu || bytes < MANY_ZEROS || !nnc_advise(memory, bytes, MADV_DONTNEED))
        return nnc_fill(instance, memory, 0, bytes);
    size_t page_bytes;
    char *pages = nnc_pages_within(memory, bytes, &page_bytes);
    memset(memory, 0, pages - memory);
    memset(pages + page_bytes, 0, memory + bytes - (pages + page_bytes));
    return NNC_OK;
}

nnc_status nnc_clear(nnc_instance *instance, char *memory, size_t bytes)
{
    if (!instance->gpu && bytes >= MANY_ZEROS)
        nnc_advise(memory, bytes, MADV_NOHUGEPAGE); // or one step would touch it all
    return nnc_fill_with_zeros(instance, memory, bytes);
}
