// Reads the weights and constants that are in the library itself.
#include "runtime/core/instance.h"
#include "runtime/weights/halves.h"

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

static nnc_status read_from_library(const nnc_instance *instance, nnc_piece piece)
{
    const nnc_data *data = &instance->model->data;
    size_t offset = instance->model->initials[piece.variable].offset;
    int stored = (unsigned char)data->bytes[offset];
    size_t skipped = 1 + nnc_stored_bytes(stored, piece.offset);
    size_t bytes = nnc_stored_bytes(stored, piece.bytes);
    memcpy(piece.data, data->bytes + offset + skipped, bytes);
    nnc_widen_piece(stored, piece);
    if (data->size >= NNC_LARGE_WEIGHTS)
        release_pages(data, offset, skipped + bytes);
    return NNC_OK;
}

const nnc_data_calls nnc_embedded_code = {.read = read_from_library};
