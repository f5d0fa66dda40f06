// Reads the weights and constants that are in the library itself.
#include "runtime/core/instance.h"
#include "runtime/weights/stored.h"

#include <sys/mman.h>

// The system can read the library's pages again, so the process need not hold them. A fault maps
// the pages around it too, up to a huge page.
static void release_pages(const nnc_data *data, size_t offset, size_t bytes)
{
    enum { REACH = 2 << 20 };
    const char *first = data->bytes + (offset > REACH ? offset - REACH : 0);
    const char *end = data->bytes + nnc_minimum(offset + bytes + REACH, data->size);
    nnc_advise((char *)first, end - first, MADV_DONTNEED);
}

typedef struct {
    const char *start;
    size_t reached; // the end of what has been read
} Reading;

static nnc_status fetch(void *context, size_t offset, void *to, size_t bytes)
{
    Reading *reading = context;
    memcpy(to, reading->start + offset, bytes);
    if (offset + bytes > reading->reached)
        reading->reached = offset + bytes;
    return NNC_OK;
}

static nnc_status read_from_library(const nnc_instance *instance, nnc_piece piece)
{
    const nnc_data *data = &instance->model->data;
    size_t offset = instance->model->initials[piece.variable].offset;
    Reading reading = {data->bytes + offset, 0};
    NNC_TRY(nnc_read_stored((nnc_fetcher){fetch, &reading}, nnc_grouping_of(data, piece.variable),
                            instance->descriptor->variables[piece.variable].bytes, piece));
    if (data->size >= NNC_LARGE_WEIGHTS)
        release_pages(data, offset, reading.reached);
    return NNC_OK;
}

const nnc_data_calls nnc_embedded_code = {.read = read_from_library};
