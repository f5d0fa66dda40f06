// Copies between the host and the GPU. Ordinary host memory goes through a ring of pinned pages, so
// that the host fills or empties one page while the GPU copies another.
#include "runtime/cuda/state.h"

#include <stdlib.h>
#include <string.h>

// A page takes some 40 µs to cross the bus, which dwarfs the calls that turn it.
enum { PAGE_COUNT = 4, PAGE_BYTES = 1 << 20, PIECE_ALIGNMENT = 256, MOST_DELIVERIES = 16 };

// The second half of a download, for when its piece of a page has arrived.
typedef struct {
    char *to;
    const char *piece;
    size_t bytes;
} Delivery;

typedef struct {
    size_t used;
    void *stream; // of all its copies
    void *copied; // an event, recorded when the ring turns past it
    int delivery_count;
    Delivery deliveries[MOST_DELIVERIES];
} Page;

typedef struct nnc_transfers {
    char *pinned;
    Page pages[PAGE_COUNT];
    int current;
    bool borrows;

    // For sending ahead.
    void *side_stream;
    void *began[2], *arrived; // events; the first two take turns
    int turn;
} Transfers;

static nnc_status create_event(nnc_gpu *gpu, void **event)
{
    return CALL(gpu, cuEventCreate, event, NNC_CU_EVENT_DISABLE_TIMING);
}

nnc_status nnc_transfers_open(nnc_gpu *gpu)
{
    Transfers *transfers = gpu->transfers = calloc(1, sizeof *transfers);
    if (!transfers)
        return NNC_OUT_OF_MEMORY();
    void *pinned = NULL;
    NNC_TRY(CALL(gpu, cuMemHostAlloc, &pinned, (size_t)PAGE_COUNT * PAGE_BYTES, 0));
    transfers->pinned = pinned;
    for (int i = 0; i < PAGE_COUNT; i++)
        NNC_TRY(create_event(gpu, &transfers->pages[i].copied));
    if (!gpu->code->program.plans[NNC_FUNCTION_GRADIENT].run &&
        !gpu->code->program.plans[NNC_FUNCTION_STEP].run)
        return NNC_OK;
    NNC_TRY(create_event(gpu, &transfers->began[0]));
    NNC_TRY(create_event(gpu, &transfers->began[1]));
    NNC_TRY(create_event(gpu, &transfers->arrived));
    return CALL(gpu, cuStreamCreate, &transfers->side_stream, NNC_CU_STREAM_NON_BLOCKING);
}

static void destroy_event(const nnc_gpu *gpu, void *event)
{
    if (event)
        gpu->driver.cuEventDestroy(event);
}

void nnc_transfers_close(nnc_gpu *gpu)
{
    Transfers *transfers = gpu->transfers;
    if (!transfers)
        return;
    for (int i = 0; i < PAGE_COUNT; i++)
        destroy_event(gpu, transfers->pages[i].copied);
    destroy_event(gpu, transfers->began[0]);
    destroy_event(gpu, transfers->began[1]);
    destroy_event(gpu, transfers->arrived);
    if (transfers->side_stream)
        gpu->driver.cuStreamDestroy(transfers->side_stream);
    if (transfers->pinned)
        gpu->driver.cuMemFreeHost(transfers->pinned);
    free(transfers);
}

// ---- The ring ----

// Once its copies are done.
static void empty_page(Page *page)
{
    for (const Delivery *delivery = page->deliveries;
         delivery < page->deliveries + page->delivery_count; delivery++)
        memcpy(delivery->to, delivery->piece, delivery->bytes);
    page->used = 0;
    page->delivery_count = 0;
}

static nnc_status turn_page(nnc_gpu *gpu)
{
    Transfers *transfers = gpu->transfers;
    Page *full = &transfers->pages[transfers->current];
    int number = (transfers->current + 1) % PAGE_COUNT;
    Page *next = &transfers->pages[number];
    NNC_TRY(CALL(gpu, cuEventRecord, full->copied, full->stream));
    if (next->used)
        NNC_TRY(CALL(gpu, cuEventSynchronize, next->copied));
    empty_page(next);
    transfers->current = number;
    return NNC_OK;
}

static nnc_status take_piece(nnc_gpu *gpu, void *stream, size_t bytes, char **piece)
{
    Transfers *transfers = gpu->transfers;
    Page *page = &transfers->pages[transfers->current];
    if (page->used && (page->used + bytes > PAGE_BYTES || page->stream != stream ||
                       page->delivery_count == MOST_DELIVERIES)) {
        NNC_TRY(turn_page(gpu));
        page = &transfers->pages[transfers->current];
    }
    *piece = transfers->pinned + (size_t)transfers->current * PAGE_BYTES + page->used;
    page->stream = stream;
    page->used += bytes + -bytes % PIECE_ALIGNMENT;
    return NNC_OK;
}

static nnc_status upload_piece(nnc_gpu *gpu, void *stream, char *to, const char *from, size_t bytes)
{
    char *piece;
    NNC_TRY(take_piece(gpu, stream, bytes, &piece));
    memcpy(piece, from, bytes);
    return CALL(gpu, cuMemcpyHtoDAsync, nnc_gpu_address(to), piece, bytes, stream);
}

static nnc_status download_piece(nnc_gpu *gpu, char *to, const char *from, size_t bytes)
{
    char *piece;
    NNC_TRY(take_piece(gpu, gpu->stream, bytes, &piece));
    Page *page = &gpu->transfers->pages[gpu->transfers->current];
    page->deliveries[page->delivery_count++] = (Delivery){to, piece, bytes};
    return CALL(gpu, cuMemcpyDtoHAsync, piece, nnc_gpu_address(from), bytes, gpu->stream);
}

static nnc_status stage(nnc_gpu *gpu, nnc_direction direction, char *to, const char *from,
                        size_t bytes)
{
    void *stream = direction == NNC_AHEAD ? gpu->transfers->side_stream : gpu->stream;
    for (size_t done = 0; done < bytes; done += PAGE_BYTES) {
        size_t length = bytes - done < PAGE_BYTES ? bytes - done : PAGE_BYTES;
        NNC_TRY(direction == NNC_TO_HOST
                    ? download_piece(gpu, to + done, from + done, length)
                    : upload_piece(gpu, stream, to + done, from + done, length));
    }
    return NNC_OK;
}

// ---- Copying ----

static nnc_status is_pinned(nnc_gpu *gpu, const void *pointer, bool *pinned)
{
    int type = 0, attribute = NNC_CU_POINTER_MEMORY_TYPE;
    NNC_TRY(CALL(gpu, cuPointerGetAttributes, 1, &attribute, (void *[]){&type},
                 nnc_gpu_address(pointer)));
    *pinned = type == NNC_CU_MEMORY_TYPE_HOST;
    return NNC_OK;
}

nnc_status nnc_gpu_transfer(nnc_gpu *gpu, nnc_direction direction, void *to, const void *from,
                            size_t bytes)
{
    nnc_device_pointer target = nnc_gpu_address(to), source = nnc_gpu_address(from);
    if (direction == NNC_WITHIN_DEVICE)
        return CALL(gpu, cuMemcpyDtoDAsync, target, source, bytes, gpu->stream);
    NNC_TRY(nnc_gpu_forbid_capture(gpu, "copy to or from the host"));
    bool pinned;
    NNC_TRY(is_pinned(gpu, direction == NNC_TO_HOST ? to : from, &pinned));
    if (!pinned)
        return stage(gpu, direction, to, from, bytes);
    // Earlier work on the stream may still be using such memory, so the copy keeps its place.
    gpu->transfers->borrows = true;
    if (direction == NNC_TO_HOST)
        return CALL(gpu, cuMemcpyDtoHAsync, to, source, bytes, gpu->stream);
    return CALL(gpu, cuMemcpyHtoDAsync, target, from, bytes, gpu->stream);
}

// The place whose turn it is was last used by work that precedes the previous beginning.
nnc_status nnc_gpu_begin_ahead(nnc_gpu *gpu, int *turn)
{
    Transfers *transfers = gpu->transfers;
    void *previous = transfers->began[transfers->turn];
    *turn = transfers->turn ^= 1;
    NNC_TRY(CALL(gpu, cuEventRecord, transfers->began[*turn], gpu->stream));
    return CALL(gpu, cuStreamWaitEvent, transfers->side_stream, previous, 0);
}

nnc_status nnc_gpu_end_ahead(nnc_gpu *gpu)
{
    Transfers *transfers = gpu->transfers;
    NNC_TRY(CALL(gpu, cuEventRecord, transfers->arrived, transfers->side_stream));
    return CALL(gpu, cuStreamWaitEvent, gpu->stream, transfers->arrived, 0);
}

// ---- Waiting ----

bool nnc_transfers_borrow(const nnc_gpu *gpu)
{
    return gpu->transfers && gpu->transfers->borrows;
}

static void empty_ring(Transfers *transfers)
{
    for (int age = PAGE_COUNT - 1; age >= 0; age--)
        empty_page(&transfers->pages[(transfers->current + PAGE_COUNT - age) % PAGE_COUNT]);
    transfers->borrows = false;
}

// The stream has waited for whatever was sent ahead.
nnc_status nnc_gpu_synchronize(nnc_gpu *gpu)
{
    NNC_TRY(nnc_gpu_forbid_capture(gpu, "wait for the GPU"));
    NNC_TRY(CALL(gpu, cuStreamSynchronize, gpu->stream));
    empty_ring(gpu->transfers);
    return NNC_OK;
}

void nnc_transfers_abandon(nnc_gpu *gpu)
{
    Transfers *transfers = gpu->transfers;
    if (gpu->capturing || !transfers)
        return;
    if (transfers->side_stream)
        gpu->driver.cuStreamSynchronize(transfers->side_stream);
    gpu->driver.cuStreamSynchronize(gpu->stream);
    for (int i = 0; i < PAGE_COUNT; i++)
        transfers->pages[i].delivery_count = 0;
    empty_ring(transfers);
}
