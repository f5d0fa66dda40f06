// The names and descriptions of the errors that this driver can return.
#include "tests/gpusim/driver/driver.h"

#define ERROR(code, description) \
    {                            \
        code, #code, description \
    }

typedef struct {
    CUresult code;
    const char *name, *description;
} Error;

static const Error errors[] = {
    ERROR(CUDA_SUCCESS, "no error"),
    ERROR(CUDA_ERROR_INVALID_VALUE, "an argument is not valid"),
    ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR(CUDA_ERROR_NOT_INITIALIZED, "the driver is not initialised"),
    ERROR(CUDA_ERROR_NO_DEVICE, "there is no device"),
    ERROR(CUDA_ERROR_INVALID_DEVICE, "there is no such device"),
    ERROR(CUDA_ERROR_INVALID_IMAGE, "the image is not valid"),
    ERROR(CUDA_ERROR_INVALID_CONTEXT, "there is no valid context"),
    ERROR(CUDA_ERROR_NO_BINARY_FOR_GPU, "the image is for another architecture"),
    ERROR(CUDA_ERROR_INVALID_PTX, "the PTX cannot be compiled"),
    ERROR(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is newer than the driver"),
    ERROR(CUDA_ERROR_INVALID_HANDLE, "a handle is not valid"),
    ERROR(CUDA_ERROR_ILLEGAL_STATE, "the object is not in a state for this"),
    ERROR(CUDA_ERROR_NOT_FOUND, "there is no such name"),
    ERROR(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, "the blocks cannot all run at once"),
    ERROR(CUDA_ERROR_NOT_READY, "the work is not finished"),
    ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel went out of bounds"),
    ERROR(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "the block needs too many registers"),
    ERROR(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context is destroyed"),
    ERROR(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a kernel misused an instruction"),
    ERROR(CUDA_ERROR_MISALIGNED_ADDRESS, "a kernel made a misaligned access"),
    ERROR(CUDA_ERROR_LAUNCH_FAILED, "a kernel failed"),
    ERROR(CUDA_ERROR_NOT_SUPPORTED, "the device cannot do this"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "this is not allowed during a capture"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error spoiled the capture"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_MERGE, "this would merge two captures"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began in another stream"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a stream was not joined to the capture"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "a capture would depend on work outside it"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the default stream would depend on a capture"),
    ERROR(CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began in another thread"),
    ERROR(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, "the graphs differ too much for an update"),
    ERROR(CUDA_ERROR_UNKNOWN, "unknown error"),
};

static CUresult look_up(CUresult code, const char **text, bool describe)
{
    if (!text)
        return CUDA_ERROR_INVALID_VALUE;
    *text = NULL;
    for (const Error *error = errors; error < errors + COUNT_OF(errors); error++)
        if (error->code == code)
            *text = describe ? error->description : error->name;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult error, const char **text)
{
    return look_up(error, text, false);
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    return look_up(error, text, true);
}
