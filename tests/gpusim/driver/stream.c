// Streams. Work is done as late as possible, when something waits for it, so that a caller who
// forgets to wait sees stale data every time.
#include "tests/gpusim/driver/driver.h"

#include <stdlib.h>
#include <time.h>

// A full queue makes the real driver wait too.
enum { MAX_QUEUE = 1024 };

CUstream stream_create(CUcontext context, bool blocking)
{
    size_t kept = 0;
    FOR_EACH (old, context->streams)
        if (old == context->default_stream || handle_is(old, HANDLE_STREAM) || old->queue.count)
            context->streams.items[kept++] = old;
    context->streams.count = kept;

    CUstream stream = handle_create(HANDLE_STREAM, sizeof *stream);
    stream->context = context;
    stream->blocking = blocking;
    LIST_PUSH(driver.arena, context->streams, stream);
    return stream;
}

CUresult stream_resolve(CUstream *stream)
{
    if (!*stream || *stream == CU_STREAM_LEGACY) { // NOLINT(performance-no-int-to-ptr)
        *stream = context_current()->default_stream;
        return capture_check_default_stream(*stream);
    }
    if (!handle_is(*stream, HANDLE_STREAM) || (*stream)->context != context_current())
        return REFUSE(CUDA_ERROR_INVALID_HANDLE, "the stream is not one of the current context");
    return CUDA_SUCCESS;
}

// A kernel can start early only after another kernel, which a product of cuBLAS is too.
static void perform(CUstream stream, const Work *work)
{
    CUcontext context = stream->context;
    struct timespec now;
    switch (work->kind) {
    case WORK_LAUNCH:
        stream->overlap_time = launch_perform(context, work, stream->overlap_time);
        break;
    case WORK_COPY:
    case WORK_FILL:
        copy_perform(context, work);
        stream->overlap_time = 0;
        break;
    case WORK_PRODUCT:
        stream->overlap_time = heap_start_work(&driver.heap);
        product_perform(context, work);
        break;
    case WORK_CHILD: // only its nodes are queued
        break;
    case WORK_WAIT:
        stream_wait(work->stream, work->position);
        stream->overlap_time = 0;
        break;
    case WORK_TIMESTAMP:
        clock_gettime(CLOCK_MONOTONIC, &now);
        work->event->milliseconds = (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
        break;
    }
}

// The queue ends with the newest item, and is emptied once all of it is done.
CUresult stream_wait(CUstream stream, uint64_t position)
{
    while (stream->completed < position) {
        Work work =
            stream->queue.items[stream->queue.count - (stream->submitted - stream->completed)];
        stream->completed++;
        if (!stream->context->failure)
            perform(stream, &work);
        free(work.payload);
    }
    if (stream->completed == stream->submitted)
        stream->queue.count = 0;
    return stream->context->failure;
}

static void append(CUstream stream, Work work)
{
    if (stream->queue.count >= MAX_QUEUE)
        stream_wait(stream, stream->submitted);
    work.submitted = driver.heap.clock;
    LIST_PUSH(driver.arena, stream->queue, work);
    stream->submitted++;
}

// The default stream and the blocking streams wait for each other's earlier work.
static void order_with_default_stream(CUstream stream)
{
    CUstream default_stream = stream->context->default_stream;
    FOR_EACH (other, stream->context->streams)
        if (stream->blocking && other->blocking && other->completed < other->submitted &&
            (stream == default_stream) != (other == default_stream))
            append(stream, (Work){WORK_WAIT, .stream = other, .position = other->submitted});
}

CUresult stream_submit(CUstream stream, Work work)
{
    if (stream->capture) {
        graph_append(stream->capture, stream, work);
        stream->captured++;
        return stream->capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
    }
    order_with_default_stream(stream);
    append(stream, work);
    return CUDA_SUCCESS;
}

CUresult stream_synchronise(CUstream stream)
{
    TRY(capture_forbid_on(stream, "waiting for a stream"));
    TRY(capture_forbid_unsafe(stream->context, "waiting for a stream"));
    if (stream == stream->context->default_stream)
        order_with_default_stream(stream);
    return stream_wait(stream, stream->submitted);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    ENTER(NEEDS_SOUND_CONTEXT);
    if (!stream || flags > CU_STREAM_NON_BLOCKING)
        return CUDA_ERROR_INVALID_VALUE;
    *stream = stream_create(context_current(), flags != CU_STREAM_NON_BLOCKING);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    ENTER(NEEDS_INIT);
    if (!handle_is(stream, HANDLE_STREAM))
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(capture_forbid_on(stream, "destroying a stream"));
    handle_destroy(stream, HANDLE_STREAM);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    ENTER(NEEDS_SOUND_CONTEXT);
    TRY(stream_resolve(&stream));
    return stream_synchronise(stream);
}

// Each query lets one more item finish, so that a loop of them ends.
CUresult cuStreamQuery(CUstream stream)
{
    ENTER(NEEDS_SOUND_CONTEXT);
    TRY(stream_resolve(&stream));
    TRY(capture_forbid_on(stream, "querying a stream"));
    if (stream->completed == stream->submitted)
        return CUDA_SUCCESS;
    TRY(stream_wait(stream, stream->completed + 1));
    return CUDA_ERROR_NOT_READY;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    ENTER(NEEDS_INIT);
    if (!context)
        return CUDA_ERROR_INVALID_VALUE;
    if (stream && !handle_is(stream, HANDLE_STREAM))
        return CUDA_ERROR_INVALID_HANDLE;
    *context = stream ? stream->context : context_current();
    return *context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}
