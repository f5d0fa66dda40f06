// Creates and destroys instances, and chooses their device.
#include "runtime/core/instance.h"

#include "runtime/cpu/pool.h"

#include <stdlib.h>
#include <unistd.h>

static nnc_status open_device(nnc_instance *instance, const nnc_device_calls *device,
                              const char *name, const nnc_options *options)
{
    if (!device)
        return NNC_FAIL(NNC_ERROR_DEVICE, "this library was compiled without %s code", name);
    NNC_TRY(device->open(instance, options));
    instance->device = device;
    return NNC_OK;
}

static nnc_status choose_device(nnc_instance *instance, const nnc_options *options)
{
    const nnc_extras *extras = &instance->extras;
    if ((unsigned)options->device > NNC_DEVICE_CUDA)
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "options.device is %d, which names no device",
                        (int)options->device);
    if (options->device != NNC_DEVICE_CPU) {
        nnc_status status = open_device(instance, extras->cuda, "CUDA", options);
        // A caller with a stream has device pointers too, which the CPU could not use.
        if (status == NNC_OK || options->device == NNC_DEVICE_CUDA || !extras->cpu ||
            options->stream)
            return status;
    }
    return open_device(instance, extras->cpu, "CPU", options);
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
    for (int kind = 0; kind < descriptor->entry_count; kind++) {
        nnc_sizing *sizing = &instance->sizings[kind];
        sizing->sizes = allocate_table(descriptor->size_count, sizeof(int64_t), &complete);
        const nnc_streaming *streaming = kind == NNC_ENTRY_STREAM ? model->streaming : NULL;
        int formula_count = streaming ? streaming->formula_count : model->formula_count;
        sizing->values = allocate_table(formula_count, sizeof(int64_t), &complete);
        sizing->tensors = streaming ? streaming->tensors : model->tensors;
    }
    instance->bindings = allocate_table(model->binding_count, sizeof(nnc_binding), &complete);
    instance->tensors = allocate_table(model->binding_count, sizeof(void *), &complete);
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
    nnc_instance *instance =
        calloc(1, sizeof *instance + model->descriptor->entry_count * sizeof(nnc_sizing));
    if (!instance)
        return NNC_OUT_OF_MEMORY();
    instance->model = model;
    instance->extras = model->extras;
    instance->gpu_number = instance->data_file = -1;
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
        if (!nnc_is_in_store(instance, arena))
            nnc_release(instance, instance->call.arenas[arena]);
    if (instance->extras.store)
        instance->extras.store->close(instance);
    nnc_release(instance, instance->workspace.data);
    nnc_release(instance, instance->stream.state.data);
    for (int i = 0; instance->bindings && i < instance->model->binding_count; i++)
        nnc_release(instance, instance->bindings[i].staging.data);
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
    if (instance->device)
        instance->device->close(instance);
    if (instance->fitting)
        instance->extras.fitting->close(instance);
    nnc_metadata_clear(&instance->metadata);
    free(instance->stream.lags);
    for (int kind = 0; kind < instance->descriptor->entry_count; kind++) {
        free(instance->sizings[kind].sizes);
        free(instance->sizings[kind].values);
    }
    free(instance->bindings);
    free(instance->tensors);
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
    return instance ? instance->device_text : "none";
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
