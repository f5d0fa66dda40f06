// Creates and destroys instances, and chooses their device.
#include "runtime/core/instance.h"

#include "runtime/weights/store.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void run_in_parallel(nnc_call *call, nnc_task *task, const void *arguments, int64_t count,
                            int64_t work)
{
    nnc_pool_run(((nnc_instance *)call)->pool, task, arguments, count, work);
}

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

static nnc_status choose_cuda(nnc_instance *instance, const nnc_options *options)
{
    const nnc_cuda_code *code = instance->model->cuda;
    if (!code)
        return NNC_FAIL(NNC_ERROR_DEVICE, "this library was compiled without CUDA code");
    NNC_TRY(nnc_gpu_open(code, options->gpu, options->stream, &instance->gpu));
    instance->program = &code->program;
    instance->call.architecture = nnc_gpu_code_architecture(instance->gpu);
    instance->call.launch = queue_launch;
    instance->call.has_blas = has_blas;
    instance->call.multiply = multiply;
    return NNC_OK;
}

// `reason` says why CUDA was passed over, or is NULL.
static nnc_status choose_cpu(nnc_instance *instance, int threads, const char *reason)
{
    const nnc_cpu_code *code = instance->model->cpu;
    if (!code)
        return NNC_FAIL(NNC_ERROR_DEVICE, "this library was compiled without CPU code");
    threads = threads ? threads : nnc_available_cores();
    snprintf(instance->device_text, sizeof instance->device_text,
             reason ? "cpu, %d thread%s (%.400s)" : "cpu, %d thread%s", threads,
             threads == 1 ? "" : "s", reason);
    const char *missing = code->missing_feature();
    if (missing)
        return NNC_FAIL(NNC_ERROR_DEVICE,
                        "this processor lacks %s, which the library needs; compile the model again "
                        "on this machine, or with an older --cpu",
                        missing);
    instance->pool = nnc_pool_create(threads, code->scratch_bytes);
    if (!instance->pool)
        return NNC_OUT_OF_MEMORY();
    instance->program = &code->program;
    instance->call.threads = threads;
    instance->call.parallel = run_in_parallel;
    instance->call.scratch = nnc_pool_scratch(instance->pool);
    return NNC_OK;
}

static nnc_status choose_device(nnc_instance *instance, const nnc_options *options)
{
    switch (options->device) {
    case NNC_DEVICE_CPU:
        return choose_cpu(instance, options->threads, NULL);
    case NNC_DEVICE_CUDA:
        return choose_cuda(instance, options);
    case NNC_DEVICE_AUTO: {
        nnc_status status = choose_cuda(instance, options);
        // A caller with a stream has device pointers too, which the CPU could not use.
        if (status == NNC_OK || !instance->model->cpu || options->stream)
            return status;
        return choose_cpu(instance, options->threads, nnc_message());
    }
    }
    return NNC_FAIL(NNC_ERROR_ARGUMENT, "options.device is %d, which names no device",
                    (int)options->device);
}

static nnc_status read_options(const nnc_options *given, nnc_options *options)
{
    *options = (nnc_options)NNC_DEFAULT_OPTIONS;
    if (!given)
        return NNC_OK;
    if (given->size != sizeof *options)
        return NNC_FAIL(NNC_ERROR_ARGUMENT,
                        "options.size is %zu, not %zu: start from NNC_DEFAULT_OPTIONS in this "
                        "library's header",
                        given->size, sizeof *options);
    *options = *given;
    if (options->threads < 0 || options->threads > NNC_MAX_THREADS)
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "cannot use %d threads: the limit is %d",
                        options->threads, NNC_MAX_THREADS);
    return NNC_OK;
}

// Zeroed, and not NULL merely because there is nothing to hold.
static void *allocate_table(size_t count, size_t size, bool *complete)
{
    void *table = calloc(count + 1, size);
    *complete = *complete && table;
    return table;
}

static nnc_status allocate_tables(nnc_instance *instance)
{
    const nnc_model *model = instance->model;
    const nnc_descriptor *descriptor = instance->descriptor;
    bool complete = true;
    for (int kind = 0; kind < NNC_ENTRY_COUNT; kind++) {
        nnc_sizing *sizing = &instance->sizings[kind];
        sizing->sizes = allocate_table(descriptor->size_count, sizeof(int64_t), &complete);
        const nnc_streaming *streaming = kind == NNC_ENTRY_STREAM ? model->streaming : NULL;
        int formula_count = streaming ? streaming->formula_count : model->formula_count;
        sizing->values = allocate_table(formula_count, sizeof(int64_t), &complete);
        sizing->tensors = streaming ? streaming->tensors : model->tensors;
    }
    instance->bindings = allocate_table(descriptor->tensor_count, sizeof(nnc_binding), &complete);
    instance->tensors = allocate_table(descriptor->tensor_count, sizeof(void *), &complete);
    instance->fits = allocate_table(model->variable_count, sizeof(nnc_fit), &complete);
    instance->results =
        allocate_table(instance->program->arena_bytes[NNC_ARENA_RESULT], 1, &complete);
    instance->diverged = allocate_table(model->diverged ? model->diverged->bytes : 0, 1, &complete);
    instance->call.tensors = instance->tensors;
    return complete ? NNC_OK : NNC_OUT_OF_MEMORY();
}

static nnc_status set_up(nnc_instance *instance, const nnc_options *options)
{
    const nnc_model *model = instance->model;
    const char *poison = getenv("NNC_POISON");
    instance->poisons = poison && *poison && strcmp(poison, "0") != 0;
    NNC_TRY(choose_device(instance, options));
    NNC_TRY(allocate_tables(instance));
    for (const char *const *pair = model->metadata; *pair; pair += 2)
        NNC_TRY(nnc_metadata_put(&instance->metadata, pair[0], pair[1]));
    NNC_TRY(nnc_enter(instance));
    instance->seed = options->seed ? options->seed : model->seed;
    instance->gpu_number = instance->gpu ? options->gpu : -1;
    return nnc_leave(instance,
                     nnc_initialize_variables(instance, instance->gpu && options->stream));
}

nnc_status nnc_create_instance(const nnc_model *model, nnc_instance **created,
                               const nnc_options *options)
{
    NNC_REQUIRE(created, "the place for the model");
    *created = NULL;
    nnc_options settings;
    NNC_TRY(read_options(options, &settings));
    nnc_instance *instance = calloc(1, sizeof *instance);
    if (!instance)
        return NNC_OUT_OF_MEMORY();
    instance->model = model;
    instance->data_file = -1;
    instance->descriptor = model->descriptor;
    nnc_status status = set_up(instance, &settings);
    if (status == NNC_OK)
        *created = instance;
    else
        nnc_destroy_instance(instance);
    return status;
}

static void release_device_memory(nnc_instance *instance)
{
    for (int arena = 0; arena < NNC_ARENA_COUNT; arena++)
        if (!nnc_holds_weights(arena))
            nnc_release(instance, instance->call.arenas[arena]);
    nnc_release_store(instance, instance->store);
    nnc_release(instance, instance->workspace.data);
    nnc_release(instance, instance->stream.state.data);
    for (int i = 0; instance->bindings && i < instance->descriptor->tensor_count; i++) {
        nnc_release(instance, instance->bindings[i].staging.data);
        nnc_release(instance, instance->bindings[i].ahead.data);
    }
    nnc_release(instance, instance->picked_rows.data);
    nnc_forget_captures(instance);
}

void nnc_destroy_instance(nnc_instance *instance)
{
    if (!instance)
        return;
    if (nnc_enter(instance) == NNC_OK) {
        release_device_memory(instance);
        nnc_leave(instance, NNC_OK);
    }
    if (instance->data_file >= 0)
        close(instance->data_file);
    nnc_gpu_close(instance->gpu);
    nnc_pool_destroy(instance->pool);
    nnc_end_fitting(instance);
    nnc_metadata_clear(&instance->metadata);
    free(instance->stream.lags);
    for (int i = 0; instance->bindings && i < instance->descriptor->tensor_count; i++)
        free(instance->bindings[i].read_back);
    for (int kind = 0; kind < NNC_ENTRY_COUNT; kind++) {
        free(instance->sizings[kind].sizes);
        free(instance->sizings[kind].values);
    }
    free(instance->bindings);
    free(instance->tensors);
    free(instance->fits);
    free(instance->results);
    free(instance->diverged);
    free(instance);
}

nnc_device nnc_device_of(const nnc_instance *instance)
{
    if (!instance)
        return NNC_DEVICE_AUTO;
    return instance->gpu ? NNC_DEVICE_CUDA : NNC_DEVICE_CPU;
}

const char *nnc_device_text_of(const nnc_instance *instance)
{
    if (!instance)
        return "none";
    return instance->gpu ? nnc_gpu_text(instance->gpu) : instance->device_text;
}

const char *nnc_get_text(const nnc_instance *instance, const char *key)
{
    return instance && key ? nnc_metadata_get(&instance->metadata, key) : NULL;
}

nnc_status nnc_set_text(nnc_instance *instance, const char *key, const char *value)
{
    NNC_REQUIRE(instance, "the model");
    NNC_REQUIRE(key, "the key");
    NNC_TRY(nnc_metadata_check(key, value));
    return nnc_metadata_put(&instance->metadata, key, value);
}
