// Loads a library and creates its instance.
#include "driver/model.h"

#include "driver/driver.h"
#include "support/file.h"
#include "support/scratch.h"

#include <ctype.h>
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool parse_device(Context *context, nnc_options *options)
{
    const char *text = context->options.device;
    char *end = NULL;
    if (strcmp(text, "cuda") == 0 || strcmp(text, "auto") == 0)
        options->gpu = ranks_gpu(&context->ranks);
    if (strncmp(text, "cuda:", 5) == 0 && isdigit((unsigned char)text[5]) && strlen(text) < 10)
        options->gpu = (int)strtol(text + 5, &end, 10);
    if (strcmp(text, "cuda") == 0 || (end && !*end))
        options->device = NNC_DEVICE_CUDA;
    else if (strcmp(text, "cpu") == 0)
        options->device = NNC_DEVICE_CPU;
    else if (strcmp(text, "auto") != 0)
        return misuse(context, "--device takes auto, cpu, cuda or cuda:N, not '%s'", text);
    return true;
}

// The loader trusts a file's headers, and dies on one that was copied only in part.
static bool is_whole_library(Bytes file)
{
    ElfW(Ehdr) header;
    if (file.size < sizeof header || memcmp(file.data, ELFMAG, SELFMAG) != 0)
        return false;
    memcpy(&header, file.data, sizeof header);
    return header.e_shoff <= file.size &&
           (size_t)header.e_shnum * header.e_shentsize <= file.size - header.e_shoff;
}

static bool open_by_name(Model *model, const char *name)
{
    model->handle = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    return model->handle || fail(model->context, "cannot load %s", dlerror());
}

// Given a name that it has seen, the loader would hand back the library from before the file was
// written again. Given a new name, it goes by the file itself.
static bool open_by_new_name(Model *model, const char *path)
{
    Context *context = model->context;
    Scratch scratch;
    if (!succeeded(context, scratch_open(context->arena, &scratch)))
        return false;
    const char *name = arena_format(context->arena, "%s/%s", scratch.path, path_name(path));
    char target[PATH_MAX];
    bool opened = realpath(path, target) && symlink(target, name) == 0
                      ? open_by_name(model, name)
                      : fail(context, "cannot load '%s': %s", path, strerror(errno));
    scratch_close(&scratch);
    return opened;
}

static bool open_library(Model *model, const char *path)
{
    // A name without a slash would be looked for among the system's libraries.
    const char *name = strchr(path, '/') ? path : arena_format(model->context->arena, "./%s", path);
    void *earlier = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (earlier)
        dlclose(earlier);
    return (earlier ? open_by_new_name : open_by_name)(model, name);
}

static bool load_library(Model *model, const char *path)
{
    Context *context = model->context;
    Bytes file;
    if (!succeeded(context, file_map(context->arena, path, &file)))
        return false;
    bool whole = is_whole_library(file);
    file_unmap(file);
    if (!whole && path_has_extension(path, ".a"))
        return fail(context, "'%s' is a static library; give a .so or the .nn file", path);
    if (!whole)
        return fail(context, "'%s' is not a shared library, or it is cut short", path);

    if (!open_library(model, path))
        return false;
    nnc_describe_function *describe = dlsym(model->handle, NNC_DESCRIBE_SYMBOL);
    if (!describe)
        return fail(context, "'%s' is a library that nnc did not make", path);
    const nnc_descriptor *library = describe();
    if (library->abi_version != NNC_ABI_VERSION || library->size < sizeof *library)
        return fail(context, "'%s' was made by another version of nnc; compile it again", path);
    model->library = library;
    return true;
}

bool has_cuda_driver(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    if (driver)
        dlclose(driver);
    return driver != NULL;
}

bool model_load(Model *model, const Library *library)
{
    Context *context = model->context;
    Scratch scratch;
    if (!succeeded(context, scratch_open(context->arena, &scratch)))
        return false;
    const char *path = arena_format(context->arena, "%s/model.so", scratch.path);
    bool loaded = driver_write_library(context, library, path) && load_library(model, path);
    scratch_close(&scratch);
    return loaded;
}

static bool compile_and_load(Model *model, nnc_device device, bool training)
{
    Context *context = model->context;
    if (device == NNC_DEVICE_CUDA && cuda_unavailable())
        return fail(context, "cannot compile for CUDA: %s", cuda_unavailable());
    // Without a driver, compiling for CUDA would only cost time.
    if (device == NNC_DEVICE_AUTO)
        model->why_no_cuda = has_cuda_driver() ? cuda_unavailable() : "no CUDA driver";
    bool cuda = device != NNC_DEVICE_CPU && !model->why_no_cuda;
    Driver driver;
    if (!driver_start_share(&driver, context, training, model->members) ||
        (device != NNC_DEVICE_CUDA && !driver_add_target(&driver, DEVICE_CPU)) ||
        (cuda && !driver_add_target(&driver, DEVICE_CUDA)))
        return false;
    model->cpu_program = driver.library.cpu.program;
    model->reference = driver.reference;
    return model_load(model, &driver.library);
}

static bool refuse_compiler_options(Context *context)
{
    for (const Option *option = option_table; option->name; option++)
        if (option->compiles && options_given(&context->options, option->name))
            return misuse(context, "%s applies when compiling, but '%s' is already compiled",
                          option->name, context->options.path);
    return true;
}

bool model_obtain(Model *model, nnc_device device, bool training)
{
    const Options *given = &model->context->options;
    if (given->source_text || is_model_source(given->path))
        compile_and_load(model, device, training);
    else if (refuse_compiler_options(model->context))
        load_library(model, given->path);
    return model->library;
}

// The library knows only that it has no CUDA code, and not why it was left out.
static void announce_device(const Model *model)
{
    const char *text = model->library->device_text(model->instance);
    if (model->why_no_cuda)
        notify(model->context, "using %.*s(%s)", (int)strcspn(text, "("), text, model->why_no_cuda);
    else
        notify(model->context, "using %s", text);
}

bool model_create_instance(Model *model, const nnc_options *options)
{
    const nnc_descriptor *library = model->library;
    const Options *given = &model->context->options;
    const char *weights = given->partial ? NULL : given->weights; // the trainer takes a part
    if (!model_ok(model, library->create(&model->instance, options)))
        return false;
    if (model->members)
        return true;
    if (options->device == NNC_DEVICE_AUTO)
        announce_device(model);
    return !weights || model_ok(model, library->load(model->instance, weights));
}

bool refuse_without_loss(Context *context, const char *name)
{
    bool evaluates = context->options.command == COMMAND_EVALUATE;
    return fail(context, "'%s' %s: it needs a train statement, and no --no-train", name,
                evaluates ? "has no loss to evaluate" : "cannot train");
}

bool model_open(Model *model, bool training)
{
    Context *context = model->context;
    const Options *given = &context->options;
    nnc_options options = NNC_DEFAULT_OPTIONS;
    options.threads = (int)given->threads;
    options.seed = (uint64_t)given->seed;
    if (context->instance_options)
        options = *context->instance_options;
    else if (!parse_device(context, &options))
        return false;
    if (!model_obtain(model, options.device, training))
        return false;
    const nnc_descriptor *library = model->library;
    if (training && !library->entries[NNC_ENTRY_TRAIN_STEP].name)
        return refuse_without_loss(context, given->path);
    if (given->stream && !library->entries[NNC_ENTRY_STREAM].name)
        return refuse_stream(context, library->stream_refusal);
    return model_create_instance(model, &options);
}

void model_close(Model *model)
{
    if (model->instance)
        model->library->destroy(model->instance);
    if (model->handle)
        dlclose(model->handle);
    model->handle = NULL;
    model->library = NULL;
    model->instance = NULL;
}

bool with_model(Context *context, bool training, bool (*use)(Model *model))
{
    Model model = {.context = context};
    bool done = model_open(&model, training) && use(&model);
    model_close(&model);
    return done;
}

bool with_library(Context *context, bool (*use)(Model *model))
{
    Model model = {.context = context};
    bool done = load_library(&model, context->options.path) && use(&model);
    model_close(&model);
    return done;
}

bool model_ok(const Model *model, nnc_status status)
{
    if (status == NNC_OK)
        return true;
    model->context->library_status = status;
    return fail(model->context, "%s", model->library->error());
}

bool model_find_entry(const Model *model, const char *name, nnc_entry_kind *entry)
{
    Arena *arena = model->context->arena;
    const nnc_descriptor *library = model->library;
    StringList names = {0};
    for (*entry = NNC_ENTRY_COUNT; (int)*entry < library->entry_count; ++*entry) {
        const char *call = library->entries[*entry].name;
        LIST_PUSH(arena, names, arena_substring(arena, call, strlen(call) - strlen("_run")));
        if (strcmp(LIST_LAST(names), name) == 0)
            return true;
    }
    misuse(model->context, "%s has no entry '%s'", library->name, name);
    if (names.count > 0)
        report_help(&model->context->diagnostics, "it has %s", join_words(arena, names, ", "));
    else
        report_help(&model->context->diagnostics, "declare one with 'entry NAME = [outputs]'");
    return false;
}

const char *model_divergence_cause(const Model *model, const char *fallback)
{
    const char *message = model->library->error(), *end = strstr(message, " is not finite at step");
    return end ? arena_substring(model->context->arena, message, (size_t)(end - message))
               : fallback;
}

const nnc_variable *model_variable(const Model *model, const char *name)
{
    for (int i = 0; i < model->library->variable_count; i++)
        if (strcmp(model->library->variables[i].name, name) == 0)
            return &model->library->variables[i];
    return NULL;
}

Array model_variable_over(const nnc_variable *variable, const void *data)
{
    return array_over(data, storage_of(variable->element), variable->rank, variable->extents);
}

StringList model_size_names(const Model *model)
{
    StringList names = {0};
    for (int i = 0; i < model->library->size_count; i++)
        LIST_PUSH(model->context->arena, names, model->library->size_names[i]);
    return names;
}

Array model_tensor_layout(const Model *model, int tensor, const int64_t *sizes)
{
    const nnc_tensor *described = &model->library->tensors[tensor];
    int64_t extents[NNC_MAX_RANK];
    model->library->shape(tensor, sizes, extents);
    return array_over(NULL, storage_of(described->element), described->rank, extents);
}

Storage storage_of(nnc_element element)
{
    static const Storage storages[] = {
        [NNC_BOOL] = STORAGE_BOOL, [NNC_I32] = STORAGE_I32, [NNC_I64] = STORAGE_I64,
        [NNC_F32] = STORAGE_F32,   [NNC_F64] = STORAGE_F64, [NNC_BF16] = STORAGE_BF16,
        [NNC_F16] = STORAGE_F16,   [NNC_U8] = STORAGE_U8,   [NNC_I8] = STORAGE_I8,
        [NNC_U16] = STORAGE_U16,   [NNC_I16] = STORAGE_I16};
    return storages[element];
}

size_t array_bytes(const Array *array)
{
    return (size_t)(array_count(array) * storage_bytes(array->storage));
}

void *allocate_tensor(Arena *arena, size_t bytes)
{
    enum { ALIGNMENT = 64 };
    char *memory = arena_allocate(arena, bytes + ALIGNMENT, 1);
    return memory + -(uintptr_t)memory % ALIGNMENT;
}
