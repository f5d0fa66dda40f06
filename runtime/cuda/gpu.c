// One GPU with a model's kernels loaded.
#include "runtime/cuda/state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A kernel has to ask for more shared memory than this.
enum { DEFAULT_SHARED_BYTES = 48 * 1024 };

// ---- Opening ----

static nnc_status find_device(nnc_gpu *gpu)
{
    int count = 0, major = 0, minor = 0;
    NNC_TRY(CALL(gpu, cuDeviceGetCount, &count));
    if (gpu->ordinal < 0 || gpu->ordinal >= count)
        return NNC_FAIL(NNC_ERROR_DEVICE, "there is no GPU number %d: the CUDA driver finds %d",
                        gpu->ordinal, count);
    NNC_TRY(CALL(gpu, cuDeviceGet, &gpu->device, gpu->ordinal));
    NNC_TRY(CALL(gpu, cuDeviceGetName, gpu->name, sizeof gpu->name - 1, gpu->device));
    NNC_TRY(CALL(gpu, cuDeviceGetAttribute, &major, NNC_CU_COMPUTE_CAPABILITY_MAJOR, gpu->device));
    NNC_TRY(CALL(gpu, cuDeviceGetAttribute, &minor, NNC_CU_COMPUTE_CAPABILITY_MINOR, gpu->device));
    gpu->architecture = 10 * major + minor;
    return CALL(gpu, cuDeviceGetAttribute, &gpu->processors, NNC_CU_MULTIPROCESSOR_COUNT,
                gpu->device);
}

// The first image of the newest architecture that is not newer than the GPU.
static nnc_status choose_image(const nnc_gpu *gpu, const nnc_image **chosen)
{
    const nnc_image *images = gpu->code->images;
    *chosen = NULL;
    for (const nnc_image *image = images; image->architecture; image++)
        if (image->architecture <= gpu->architecture &&
            (!*chosen || image->architecture > (*chosen)->architecture))
            *chosen = image;
    if (*chosen)
        return NNC_OK;
    return NNC_FAIL(NNC_ERROR_DEVICE,
                    "no code for this GPU: %s is sm_%d, but the library needs sm_%d or later; "
                    "compile it with --arch sm_%d",
                    gpu->name, gpu->architecture, images->architecture, gpu->architecture);
}

// As the driver numbers them (12040 for 12.4), from the comment that opens the PTX; else 0.
static int toolkit_version(const char *ptx)
{
    static const char marker[] = "Cuda compilation tools, release ";
    const char *found = memmem(ptx, strnlen(ptx, 1024), marker, strlen(marker));
    if (!found)
        return 0;
    char *rest;
    long major = strtol(found + strlen(marker), &rest, 10);
    return (int)(1000 * major + (*rest == '.' ? 10 * strtol(rest + 1, NULL, 10) : 0));
}

static nnc_status refuse_driver(int driver, int toolkit)
{
    return NNC_FAIL(NNC_ERROR_DEVICE,
                    "the CUDA driver is too old: it supports CUDA %d.%d, but the library was "
                    "compiled with CUDA %d.%d",
                    driver / 1000, driver % 1000 / 10, toolkit / 1000, toolkit % 1000 / 10);
}

// Clears `native` if the driver has to compile the PTX.
static nnc_status load_image(nnc_gpu *gpu, const nnc_image *image, int first_kernel, bool *native)
{
    void *module = NULL;
    int result = NNC_CU_NO_BINARY_FOR_GPU;
    if (*native)
        result = gpu->driver.cuModuleLoadData(&module, image->cubin);
    if (result == NNC_CU_NO_BINARY_FOR_GPU) { // embedded GPUs may want a cubin of their own
        *native = false;
        result = gpu->driver.cuModuleLoadData(&module, image->ptx);
    }
    if (result == NNC_CU_UNSUPPORTED_PTX_VERSION)
        return refuse_driver(gpu->driver_version, toolkit_version(image->ptx));
    NNC_TRY(nnc_driver_check(&gpu->driver, "cuModuleLoadData", result));
    gpu->kernels[first_kernel].module = module;
    bool waits = strncmp(image->ptx, NNC_PTX_THAT_WAITS, strlen(NNC_PTX_THAT_WAITS)) == 0;
    for (int i = first_kernel; i < first_kernel + image->kernel_count; i++) {
        gpu->kernels[i].shared_bytes = DEFAULT_SHARED_BYTES;
        gpu->kernels[i].may_start_early = waits;
        NNC_TRY(CALL(gpu, cuModuleGetFunction, &gpu->kernels[i].function, module,
                     gpu->code->kernel_names[i]));
    }
    return NNC_OK;
}

// A cubin runs within its major architecture, on any driver of its toolkit's major version.
static nnc_status load_kernels(nnc_gpu *gpu, const nnc_image *image)
{
    NNC_TRY(CALL(gpu, cuDriverGetVersion, &gpu->driver_version));
    int driver = gpu->driver_version, toolkit = toolkit_version(image->ptx);
    if (driver / 1000 < toolkit / 1000)
        return refuse_driver(driver, toolkit);
    bool native = image->architecture / 10 == gpu->architecture / 10;
    gpu->code_architecture = image->architecture;
    int first = 0;
    for (const nnc_image *own = image; own->architecture; own++) {
        if (own->architecture != NNC_SM_90A)
            continue;
        if (gpu->architecture == 90) {
            gpu->code_architecture = NNC_SM_90A;
            NNC_TRY(load_image(gpu, own, first, &native));
        }
        first += own->kernel_count;
    }
    for (const nnc_image *next = image; first < gpu->code->kernel_count;
         first += next++->kernel_count)
        if (next->cubin != next->ptx || gpu->code_architecture != NNC_SM_90A)
            NNC_TRY(load_image(gpu, next, first, &native));
    snprintf(gpu->text, sizeof gpu->text, "cuda:%d, %s (sm_%d, running %s for sm_%d%s)",
             gpu->ordinal, gpu->name, gpu->architecture, native ? "code" : "PTX",
             image->architecture, gpu->code_architecture == NNC_SM_90A ? "a" : "");
    return NNC_OK;
}

static nnc_status equip(nnc_gpu *gpu, const nnc_image *image)
{
    NNC_TRY(nnc_gpu_forbid_capture(gpu, "create a model"));
    NNC_TRY(load_kernels(gpu, image));
    NNC_TRY(nnc_transfers_open(gpu));
    return nnc_graphs_open(gpu);
}

static nnc_status set_up(nnc_gpu *gpu)
{
    const nnc_image *image;
    void *context = NULL;
    NNC_TRY(nnc_driver_open(&gpu->driver));
    NNC_TRY(find_device(gpu));
    NNC_TRY(choose_image(gpu, &image));
    NNC_TRY(CALL(gpu, cuDevicePrimaryCtxRetain, &context, gpu->device));
    gpu->context = context;
    NNC_TRY(nnc_gpu_enter(gpu));
    return nnc_gpu_leave(gpu, equip(gpu, image));
}

nnc_status nnc_gpu_open(const nnc_cuda_code *code, int ordinal, void *stream, nnc_gpu **opened)
{
    nnc_gpu *gpu = calloc(1, sizeof *gpu + code->kernel_count * sizeof(nnc_loaded_kernel));
    if (!gpu)
        return NNC_OUT_OF_MEMORY();
    gpu->code = code;
    gpu->ordinal = ordinal;
    gpu->stream = stream;
    nnc_status status = set_up(gpu);
    if (status == NNC_OK)
        *opened = gpu;
    else
        nnc_gpu_close(gpu);
    return status;
}

// Nothing can be done about a failure here, and its message would hide an earlier one.
void nnc_gpu_close(nnc_gpu *gpu)
{
    if (!gpu)
        return;
    const nnc_driver *driver = &gpu->driver;
    if (gpu->code_architecture && driver->cuCtxPushCurrent(gpu->context) == 0) {
        void *popped;
        nnc_graphs_close(gpu);
        nnc_blas_close(gpu);
        nnc_transfers_close(gpu);
        for (int i = 0; i < gpu->code->kernel_count; i++)
            if (gpu->kernels[i].module)
                driver->cuModuleUnload(gpu->kernels[i].module);
        driver->cuCtxPopCurrent(&popped);
    }
    if (gpu->context)
        driver->cuDevicePrimaryCtxRelease(gpu->device);
    nnc_driver_close(&gpu->driver);
    free(gpu);
}

const char *nnc_gpu_text(const nnc_gpu *gpu)
{
    return gpu->text;
}

int nnc_gpu_code_architecture(const nnc_gpu *gpu)
{
    return gpu->code_architecture;
}

int nnc_gpu_processors(const nnc_gpu *gpu)
{
    return gpu->processors;
}

void nnc_gpu_do_without(nnc_gpu *gpu, const char *what)
{
    size_t length = strlen(gpu->text);
    if (!strstr(gpu->text, what))
        snprintf(gpu->text + length, sizeof gpu->text - length, ", without %s (%.160s)", what,
                 nnc_message());
}

// ---- Working ----

nnc_status nnc_gpu_enter(nnc_gpu *gpu)
{
    NNC_TRY(CALL(gpu, cuCtxPushCurrent, gpu->context));
    int capture = NNC_CU_CAPTURE_STATUS_NONE;
    // The default stream cannot be captured.
    nnc_status status =
        gpu->stream ? CALL(gpu, cuStreamIsCapturing, gpu->stream, &capture) : NNC_OK;
    gpu->capturing = capture != NNC_CU_CAPTURE_STATUS_NONE;
    if (status != NNC_OK)
        gpu->driver.cuCtxPopCurrent(&(void *){NULL});
    return status;
}

nnc_status nnc_gpu_leave(nnc_gpu *gpu, nnc_status status)
{
    void *popped;
    if (status == NNC_OK && nnc_transfers_borrow(gpu))
        status = nnc_gpu_synchronize(gpu);
    if (status == NNC_OK)
        return CALL(gpu, cuCtxPopCurrent, &popped);
    nnc_transfers_abandon(gpu);
    gpu->driver.cuCtxPopCurrent(&popped);
    return status;
}

bool nnc_gpu_is_capturing(const nnc_gpu *gpu)
{
    return gpu->capturing;
}

nnc_status nnc_gpu_forbid_capture(const nnc_gpu *gpu, const char *action)
{
    if (!gpu->capturing)
        return NNC_OK;
    return NNC_FAIL(NNC_ERROR_STATE, "cannot %s while the stream is being captured", action);
}

nnc_status nnc_gpu_locate(nnc_gpu *gpu, const void *pointer, bool *on_device)
{
    int type = 0, managed = 0, ordinal = 0;
    int attributes[] = {NNC_CU_POINTER_MEMORY_TYPE, NNC_CU_POINTER_IS_MANAGED,
                        NNC_CU_POINTER_DEVICE_ORDINAL};
    void *values[] = {&type, &managed, &ordinal};
    NNC_TRY(CALL(gpu, cuPointerGetAttributes, 3, attributes, values, nnc_gpu_address(pointer)));
    *on_device = type == NNC_CU_MEMORY_TYPE_DEVICE || managed;
    if (*on_device && !managed && ordinal != gpu->ordinal)
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "a tensor is on GPU %d, but the model is on GPU %d",
                        ordinal, gpu->ordinal);
    return NNC_OK;
}

nnc_status nnc_gpu_allocate(nnc_gpu *gpu, size_t bytes, char **memory)
{
    NNC_TRY(nnc_gpu_forbid_capture(gpu, "allocate memory"));
    nnc_device_pointer allocated = 0;
    nnc_status status = CALL(gpu, cuMemAlloc, &allocated, bytes);
    if (status == NNC_OK)
        *memory = (char *)(uintptr_t)allocated; // NOLINT(performance-no-int-to-ptr)
    else
        nnc_add_to_message(" for %zu bytes", bytes);
    return status;
}

// A failure that outlasts these calls spoils the context, and the next checked call reports it.
void nnc_gpu_release(nnc_gpu *gpu, char *memory)
{
    gpu->driver.cuStreamSynchronize(gpu->stream);
    gpu->driver.cuMemFree(nnc_gpu_address(memory));
}

nnc_status nnc_gpu_fill(nnc_gpu *gpu, char *memory, unsigned char byte, size_t bytes)
{
    return CALL(gpu, cuMemsetD8Async, nnc_gpu_address(memory), byte, bytes, gpu->stream);
}

nnc_status nnc_gpu_fill_words(nnc_gpu *gpu, char *memory, uint32_t word, size_t count)
{
    return CALL(gpu, cuMemsetD32Async, nnc_gpu_address(memory), word, count, gpu->stream);
}
