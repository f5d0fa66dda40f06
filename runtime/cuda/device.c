// A GPU as an instance's device.
#include "runtime/cuda/device.h"

#include <stdlib.h>

static void queue_launch(nnc_call *call, const nnc_launch *launch, const int64_t *arguments)
{
    nnc_instance *instance = (nnc_instance *)call;
    if (instance->launch_status == NNC_OK)
        instance->launch_status = nnc_gpu_add_launch(instance->gpu, launch, arguments);
}

static bool has_blas(nnc_call *call)
{
    nnc_instance *instance = (nnc_instance *)call;
    bool found = false;
    if (instance->launch_status == NNC_OK)
        instance->launch_status = nnc_gpu_find_blas(instance->gpu, &found);
    return found;
}

static void multiply(nnc_call *call, const nnc_gemm *gemm)
{
    nnc_instance *instance = (nnc_instance *)call;
    if (instance->launch_status == NNC_OK)
        instance->launch_status = nnc_gpu_add_product(instance->gpu, gemm);
}

static nnc_status open_gpu(nnc_instance *instance, const nnc_options *options)
{
    const nnc_model *model = instance->model;
    const nnc_program *program = &model->cuda->program;
    size_t result_bytes = program->arena_bytes[NNC_ARENA_RESULT];
    char *results = calloc(result_bytes + (model->diverged ? model->diverged->bytes : 0) + 1, 1);
    nnc_status status =
        results ? nnc_gpu_open(model->cuda, options->gpu, options->stream, &instance->gpu)
                : NNC_OUT_OF_MEMORY();
    if (status != NNC_OK) {
        free(results);
        return status;
    }
    instance->results = results;
    instance->diverged = results + result_bytes;
    instance->program = program;
    instance->extras.packing = NULL;
    instance->gpu_number = options->gpu;
    instance->device_text = nnc_gpu_text(instance->gpu);
    instance->call.architecture = nnc_gpu_code_architecture(instance->gpu);
    instance->call.processors = nnc_gpu_processors(instance->gpu);
    instance->call.launch = queue_launch;
    instance->call.has_blas = has_blas;
    instance->call.multiply = multiply;
    return NNC_OK;
}

static void close_gpu(nnc_instance *instance)
{
    bool entered = nnc_gpu_enter(instance->gpu) == NNC_OK;
    for (int i = 0; instance->bindings && i < instance->descriptor->tensor_count; i++) {
        free(instance->bindings[i].read_back);
        if (entered)
            nnc_release(instance, instance->bindings[i].ahead.data);
    }
    if (entered) {
        nnc_release(instance, instance->picked_rows.data);
        nnc_forget_captures(instance);
        nnc_gpu_leave(instance->gpu, NNC_OK);
    }
    nnc_gpu_close(instance->gpu);
    free(instance->results);
}

static nnc_status allocate(nnc_instance *instance, size_t bytes, char **memory)
{
    return nnc_gpu_allocate(instance->gpu, bytes, memory);
}

static nnc_status fill(nnc_instance *instance, char *memory, unsigned char byte, size_t bytes)
{
    return nnc_gpu_fill(instance->gpu, memory, byte, bytes);
}

static nnc_status fill_words(nnc_instance *instance, char *memory, uint32_t word, size_t count)
{
    return nnc_gpu_fill_words(instance->gpu, memory, word, count);
}

static nnc_status synchronize(nnc_instance *instance)
{
    return nnc_gpu_synchronize(instance->gpu);
}

static nnc_status transfer(nnc_instance *instance, nnc_direction direction, void *to,
                           const void *from, size_t bytes)
{
    nnc_gpu *gpu = instance->gpu;
    if (direction != NNC_ANYWHERE)
        return nnc_gpu_transfer(gpu, direction, to, from, bytes);
    bool to_device, from_device;
    NNC_TRY(nnc_gpu_locate(gpu, to, &to_device));
    NNC_TRY(nnc_gpu_locate(gpu, from, &from_device));
    if (to_device && from_device)
        return nnc_gpu_transfer(gpu, NNC_WITHIN_DEVICE, to, from, bytes);
    if (!to_device && !from_device) {
        memmove(to, from, bytes);
        return NNC_OK;
    }
    NNC_TRY(nnc_gpu_transfer(gpu, to_device ? NNC_TO_DEVICE : NNC_TO_HOST, to, from, bytes));
    return nnc_gpu_synchronize(gpu);
}

// A stream's position is left out, so that its chunks share graphs.
static uint64_t key_of(const nnc_instance *instance, const nnc_plan *plan, const int64_t *sizes)
{
    uint64_t key = (uintptr_t)plan;
    for (int i = 0; i < instance->descriptor->size_count; i++)
        key = key * NNC_HASH_PRIME ^ sizes[i];
    return key;
}

static nnc_status perform(nnc_instance *instance, const nnc_plan *first, const nnc_plan *last)
{
    instance->launch_status = NNC_OK;
    nnc_gpu_begin_plan(instance->gpu);
    for (const nnc_plan *plan = first; plan <= last; plan++)
        plan->run(&instance->call);
    NNC_TRY(instance->launch_status);
    return nnc_gpu_end_plan(instance->gpu, key_of(instance, first, instance->call.sizes));
}

const nnc_device_calls nnc_cuda_calls = {
    .open = open_gpu,
    .close = close_gpu,
    .allocate = allocate,
    .release = nnc_release_on_gpu,
    .fill = fill,
    .transfer = transfer,
    .serve = nnc_serve_on_gpu,
    .perform = perform,
    .enter = nnc_enter_gpu,
    .leave = nnc_leave_gpu,
    .synchronize = synchronize,
    .outgrow = nnc_outgrow_on_gpu,
    .locate = nnc_locate_tensors,
    .fill_words = fill_words,
};
