// Memory on the instance's device, whichever that is.
#include "runtime/core/instance.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ALIGNMENT = 64, HUGE_PAGE = 2 << 20, MANY_ZEROS = 1 << 20 };

// Large tensors span more small pages than the processor can keep track of. The system is free to
// ignore the advice.
static char *allocate_on_host(size_t bytes)
{
    void *memory;
    if (posix_memalign(&memory, bytes >= HUGE_PAGE ? HUGE_PAGE : ALIGNMENT, bytes) != 0)
        return NULL;
    if (bytes >= HUGE_PAGE)
        madvise(memory, bytes - bytes % HUGE_PAGE, MADV_HUGEPAGE);
    return memory;
}

nnc_status nnc_allocate(nnc_instance *instance, size_t bytes, char **memory)
{
    size_t rounded = bytes ? bytes + (-bytes % ALIGNMENT) : ALIGNMENT;
    *memory = NULL;
    if (rounded >= bytes && instance->gpu)
        return nnc_gpu_allocate(instance->gpu, rounded, memory);
    if (rounded < bytes || !(*memory = allocate_on_host(rounded)))
        return NNC_FAIL(NNC_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
    return NNC_OK;
}

void nnc_release(nnc_instance *instance, char *memory)
{
    if (!instance->gpu)
        free(memory);
    else if (memory)
        nnc_gpu_release(instance->gpu, memory);
}

nnc_status nnc_reserve(nnc_instance *instance, nnc_buffer *buffer, size_t bytes)
{
    if (buffer->data && bytes <= buffer->bytes)
        return NNC_OK;
    if (nnc_is_capturing(instance))
        return NNC_FAIL(
            NNC_ERROR_STATE,
            "the model needs more memory, which it cannot take while the stream is being captured: "
            "make the same call once before the capture");
    if (buffer->born == instance->captures.count)
        nnc_release(instance, buffer->data);
    else
        NNC_TRY(nnc_keep_for_captures(instance, buffer->data));
    *buffer = (nnc_buffer){.bytes = bytes, .born = instance->captures.count};
    return nnc_allocate(instance, bytes, &buffer->data);
}

nnc_status nnc_fill(nnc_instance *instance, char *memory, unsigned char byte, size_t bytes)
{
    if (bytes == 0)
        return NNC_OK;
    if (instance->gpu)
        return nnc_gpu_fill(instance->gpu, memory, byte, bytes);
    memset(memory, byte, bytes);
    return NNC_OK;
}

nnc_status nnc_transfer(nnc_instance *instance, nnc_direction direction, void *to, const void *from,
                        size_t bytes)
{
    if (bytes == 0)
        return NNC_OK;
    if (instance->gpu)
        return nnc_gpu_transfer(instance->gpu, direction, to, from, bytes);
    memmove(to, from, bytes);
    return NNC_OK;
}

nnc_status nnc_synchronize(nnc_instance *instance)
{
    return instance->gpu ? nnc_gpu_synchronize(instance->gpu) : NNC_OK;
}

nnc_status nnc_upload(nnc_instance *instance, void *to, const void *from, size_t bytes)
{
    NNC_TRY(nnc_transfer(instance, NNC_TO_DEVICE, to, from, bytes));
    return nnc_synchronize(instance);
}

nnc_status nnc_download(nnc_instance *instance, void *to, const void *from, size_t bytes)
{
    NNC_TRY(nnc_transfer(instance, NNC_TO_HOST, to, from, bytes));
    return nnc_synchronize(instance);
}

nnc_status nnc_copy_anywhere(nnc_instance *instance, void *to, const void *from, size_t bytes)
{
    if (bytes == 0)
        return NNC_OK;
    bool to_device, from_device;
    NNC_TRY(nnc_locate(instance, to, &to_device));
    NNC_TRY(nnc_locate(instance, from, &from_device));
    if (to_device && from_device)
        return nnc_transfer(instance, NNC_WITHIN_DEVICE, to, from, bytes);
    if (to_device)
        return nnc_upload(instance, to, from, bytes);
    if (from_device)
        return nnc_download(instance, to, from, bytes);
    memmove(to, from, bytes);
    return NNC_OK;
}

// The whole pages within.
static char *pages_of(char *memory, size_t bytes, size_t *page_bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE),
           before = nnc_minimum(-(uintptr_t)memory % page, bytes);
    *page_bytes = (bytes - before) / page * page;
    return memory + before;
}

bool nnc_advise(char *memory, size_t bytes, int advice)
{
    char *pages = pages_of(memory, bytes, &bytes);
    return bytes == 0 || madvise(pages, bytes, advice) == 0;
}

// A huge page that reached in from a neighbour would fill them again.
void nnc_vacate(char *memory, size_t bytes)
{
    nnc_advise(memory, bytes, MADV_NOHUGEPAGE);
    nnc_advise(memory, bytes, MADV_DONTNEED);
}

static nnc_status fill_with_zeros(nnc_instance *instance, char *memory, size_t bytes)
{
    if (instance->gpu || bytes < MANY_ZEROS || !nnc_advise(memory, bytes, MADV_DONTNEED))
        return nnc_fill(instance, memory, 0, bytes);
    size_t page_bytes;
    char *pages = pages_of(memory, bytes, &page_bytes);
    memset(memory, 0, pages - memory);
    memset(pages + page_bytes, 0, memory + bytes - (pages + page_bytes));
    return NNC_OK;
}

nnc_status nnc_clear(nnc_instance *instance, char *memory, size_t bytes)
{
    if (!instance->gpu && bytes >= MANY_ZEROS)
        nnc_advise(memory, bytes, MADV_NOHUGEPAGE); // or one step would touch it all
    return fill_with_zeros(instance, memory, bytes);
}

nnc_status nnc_allocate_zeros(nnc_instance *instance, size_t bytes, char **memory)
{
    NNC_TRY(nnc_allocate(instance, bytes, memory));
    nnc_status status = fill_with_zeros(instance, *memory, bytes);
    if (status != NNC_OK) {
        nnc_release(instance, *memory);
        *memory = NULL;
    }
    return status;
}

nnc_status nnc_allocate_for_caller(nnc_instance *instance, size_t bytes, void **memory)
{
    NNC_REQUIRE(instance, "the model");
    NNC_REQUIRE(memory, "the place for the pointer");
    *memory = NULL;
    NNC_TRY(nnc_enter(instance));
    char *allocated;
    nnc_status status = nnc_leave(instance, nnc_allocate(instance, bytes, &allocated));
    if (status == NNC_OK)
        *memory = allocated;
    else
        nnc_release_for_caller(instance, allocated);
    return status;
}

void nnc_release_for_caller(nnc_instance *instance, void *memory)
{
    if (!instance || !memory || nnc_enter(instance) != NNC_OK)
        return;
    if (nnc_is_capturing(instance))
        nnc_keep_for_captures(instance, memory);
    else
        nnc_release(instance, memory);
    nnc_leave(instance, NNC_OK);
}

nnc_status nnc_copy_for_caller(nnc_instance *instance, void *to, const void *from, size_t bytes)
{
    NNC_REQUIRE(instance, "the model");
    NNC_REQUIRE((to && from) || bytes == 0, "a pointer to copy from or to");
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance, nnc_copy_anywhere(instance, to, from, bytes));
}
