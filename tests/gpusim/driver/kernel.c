// Checks a launch when it is asked for, and runs it when its turn comes.
#include "tests/gpusim/driver/driver.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_BLOCK_DEPTH = 64, MAX_PARAMETER_BYTES = 32764 };

// Returns what is wrong, or NULL.
static const char *check_limits(CUfunction function, const Launch *launch)
{
    const Kernel *kernel = function->kernel;
    const uint32_t *grid = launch->grid, *block = launch->block;
    if (!grid[0] || !grid[1] || !grid[2] || !block[0] || !block[1] || !block[2])
        return "a size is zero";
    if (grid[0] > INT32_MAX || grid[1] > UINT16_MAX || grid[2] > UINT16_MAX)
        return "the grid is too large";
    if (block[2] > MAX_BLOCK_DEPTH || (uint64_t)block[0] * block[1] > MAX_THREADS / block[2])
        return "the block is too large";
    if (kernel->max_threads && block[0] * block[1] * block[2] > kernel->max_threads)
        return "the block is larger than the kernel's launch bounds";
    if (kernel->required_block[0] &&
        memcmp(kernel->required_block, block, sizeof launch->block) != 0)
        return "the kernel requires another block";
    if (launch->dynamic_shared_bytes > (uint32_t)function_dynamic_shared_limit(function))
        return "that is more shared memory than the function has opted in to";
    if (kernel->parameter_bytes > MAX_PARAMETER_BYTES)
        return "the parameters are too large";
    return NULL;
}

static CUresult copy_parameter_buffer(Work *work, void **extra)
{
    const void *buffer = NULL;
    const size_t *size = NULL;
    // NOLINTBEGIN(performance-no-int-to-ptr): so cuda.h defines the keys
    for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
        else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = extra[1];
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    // NOLINTEND(performance-no-int-to-ptr)
    if (!buffer || !size || *size != work->payload_size)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "kernel %s takes %zu bytes of parameters",
                      work->launch.kernel->name, work->payload_size);
    memcpy(work->payload, buffer, *size);
    return CUDA_SUCCESS;
}

static CUresult copy_parameters(Work *work, void **arguments, void **extra)
{
    if (extra)
        return arguments ? CUDA_ERROR_INVALID_VALUE : copy_parameter_buffer(work, extra);
    FOR_EACH (parameter, work->launch.kernel->parameters) {
        if (!arguments || !arguments[parameter_index])
            return REFUSE(CUDA_ERROR_INVALID_VALUE, "parameter %zu of kernel %s is missing",
                          parameter_index, work->launch.kernel->name);
        memcpy(work->payload + parameter.offset, arguments[parameter_index], parameter.size);
    }
    return CUDA_SUCCESS;
}

CUresult launch_prepare(Work *work, const CUDA_KERNEL_NODE_PARAMS *parameters)
{
    if (!parameters)
        return CUDA_ERROR_INVALID_VALUE;
    CUfunction function = parameters->func;
    TRY(function_decode(function));
    if (function->module->context != context_current())
        return REFUSE(CUDA_ERROR_INVALID_HANDLE, "the function belongs to another context");
    Launch launch = {function->kernel,
                     {parameters->gridDimX, parameters->gridDimY, parameters->gridDimZ},
                     {parameters->blockDimX, parameters->blockDimY, parameters->blockDimZ},
                     .dynamic_shared_bytes = parameters->sharedMemBytes};
    const char *problem = check_limits(function, &launch);
    if (problem)
        return REFUSE(CUDA_ERROR_INVALID_VALUE,
                      "cannot launch %s with grid (%u, %u, %u), block (%u, %u, %u) and %u bytes of "
                      "dynamic shared memory: %s",
                      launch.kernel->name, launch.grid[0], launch.grid[1], launch.grid[2],
                      launch.block[0], launch.block[1], launch.block[2],
                      launch.dynamic_shared_bytes, problem);
    if (launch.block[0] * launch.block[1] * launch.block[2] > function_thread_limit(function))
        return REFUSE(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
                      "cannot launch %s: at %u registers each, only %u threads fit in a block",
                      launch.kernel->name, function->registers, function_thread_limit(function));

    *work = (Work){WORK_LAUNCH, .payload = must_allocate(launch.kernel->parameter_bytes),
                   .payload_size = launch.kernel->parameter_bytes, .function = function,
                   .launch = launch};
    CUresult result = copy_parameters(work, parameters->kernelParams, parameters->extra);
    if (result)
        free(work->payload);
    return result;
}

// From sm_80 on, the driver keeps a kilobyte of a processor's shared memory for each block.
static size_t blocks_on_a_processor(const Work *work)
{
    enum { MOST_BLOCKS = 16, REGISTERS = 65536 }; // some cards take up to twice the blocks
    Card card = driver.settings.card;
    const Launch *launch = &work->launch;
    size_t threads = align_up(launch->block[0] * launch->block[1] * launch->block[2], LANES);
    size_t kept = card.architecture >= 80 ? 1024 : 0;
    size_t needs[][2] = {{threads, card.threads_per_processor},
                         {threads * align_up(work->function->registers, 8), REGISTERS},
                         {launch->kernel->static_shared_bytes + launch->dynamic_shared_bytes + kept,
                          1024 * card.shared_kilobytes + kept}};
    size_t blocks = MOST_BLOCKS;
    for (size_t i = 0; i < COUNT_OF(needs); i++)
        if (blocks * needs[i][0] > needs[i][1])
            blocks = needs[i][1] / needs[i][0];
    return blocks;
}

CUresult launch_set_cooperative(Work *work, bool cooperative)
{
    size_t fitting = driver.settings.card.processors * blocks_on_a_processor(work);
    if (cooperative && driver.settings.card.architecture < 60)
        return REFUSE(CUDA_ERROR_NOT_SUPPORTED, "a cooperative launch needs sm_60 or later");
    if (cooperative && launch_blocks(&work->launch) > fitting)
        return REFUSE(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
                      "cannot launch %s cooperatively: only %zu of its %zu blocks fit at once",
                      work->launch.kernel->name, fitting, launch_blocks(&work->launch));
    work->launch.cooperative = cooperative;
    return CUDA_SUCCESS;
}

CUresult launch_check_overlap(void)
{
    if (driver.settings.card.architecture >= 90)
        return CUDA_SUCCESS;
    return REFUSE(CUDA_ERROR_NOT_SUPPORTED, "programmatic dependent launch needs sm_90 or later");
}

static CUresult error_for(Fault fault)
{
    switch (fault) {
    case FAULT_NONE:
        return CUDA_SUCCESS;
    case FAULT_BOUNDS:
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    case FAULT_ALIGNMENT:
        return CUDA_ERROR_MISALIGNED_ADDRESS;
    case FAULT_ILLEGAL:
        return CUDA_ERROR_ILLEGAL_INSTRUCTION;
    case FAULT_UNINITIALISED:
    case FAULT_RACE:
    case FAULT_DIVERGENCE:
    case FAULT_TRAP:
        break;
    }
    return CUDA_ERROR_LAUNCH_FAILED;
}

Time launch_perform(CUcontext context, const Work *work, Time overlap_time)
{
    if (!handle_is(work->function, HANDLE_FUNCTION)) {
        fail_context(context, CUDA_ERROR_LAUNCH_FAILED, "a graph outlived its kernel's module");
        return 0;
    }
    Launch launch = work->launch;
    launch.parameters = work->payload;
    launch.registers =
        work->function->registers ? work->function->registers : launch.kernel->register_limit;
    if (work->overlaps && overlap_time)
        launch.overlap_time = later(overlap_time, work->submitted + 1);
    Outcome outcome;
    launch_run(&launch, &driver.heap, context->device, driver.settings.checks, &outcome);
    report_launch(work, &outcome.counters);
    if (outcome.fault)
        fail_context(context, error_for(outcome.fault), outcome.message);
    return outcome.overlap_time;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra)
{
    ENTER(NEEDS_SOUND_CONTEXT);
    TRY(stream_resolve(&stream));
    CUDA_KERNEL_NODE_PARAMS parameters = {function,  grid_x,        grid_y,  grid_z,
                                          block_x,   block_y,       block_z, shared_bytes,
                                          arguments, .extra = extra};
    Work work;
    TRY(launch_prepare(&work, &parameters));
    return stream_submit(stream, work);
}

static CUresult apply_attribute(Work *work, const CUlaunchAttribute *attribute)
{
    const CUlaunchAttributeValue *value = &attribute->value;
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_IGNORE)
        return CUDA_SUCCESS;
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
        return launch_set_cooperative(work, value->cooperative);
    if (attribute->id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "launch attribute %d is not simulated",
                      attribute->id);
    work->overlaps = value->programmaticStreamSerializationAllowed;
    return work->overlaps ? launch_check_overlap() : CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra)
{
    ENTER(NEEDS_SOUND_CONTEXT);
    if (!config || (config->numAttrs && !config->attrs))
        return CUDA_ERROR_INVALID_VALUE;
    CUstream stream = config->hStream;
    TRY(stream_resolve(&stream));
    CUDA_KERNEL_NODE_PARAMS parameters = {
        function,          config->gridDimX,  config->gridDimY,  config->gridDimZ,
        config->blockDimX, config->blockDimY, config->blockDimZ, config->sharedMemBytes,
        arguments,         .extra = extra};
    Work work;
    TRY(launch_prepare(&work, &parameters));
    CUresult result = CUDA_SUCCESS;
    for (unsigned i = 0; i < config->numAttrs && !result; i++)
        result = apply_attribute(&work, &config->attrs[i]);
    if (result)
        free(work.payload);
    return result ? result : stream_submit(stream, work);
}
