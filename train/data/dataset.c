// Decides which file goes with which tensor, and reads them.
#include "train/data/dataset.h"

#include "ir/tensor/watch.h"
#include "train/media/sources.h"

#include <string.h>
#include <zlib.h>

bool tensor_is_split(const nnc_tensor *tensor)
{
    return strcmp(tensor->name, "training.split") == 0;
}

bool tensor_is_label(const nnc_tensor *tensor)
{
    return tensor->meaning && strcmp(tensor->meaning, "label") == 0;
}

bool tensor_is_logit(const nnc_tensor *tensor)
{
    return tensor->type_text && strcmp(tensor->type_text, "logit") == 0;
}

bool tensor_is_length(const nnc_tensor *tensor)
{
    return tensor->meaning && strcmp(tensor->meaning, "length") == 0;
}

bool tensor_is_whole(const nnc_tensor *tensor)
{
    return storage_kind(storage_of(tensor->element)) != 'f';
}

bool tensor_is_small_whole(const nnc_tensor *tensor)
{
    return tensor_is_whole(tensor) && tensor->element != NNC_BOOL &&
           nnc_element_bytes(tensor->element) <= sizeof(int16_t);
}

double usual_white(const nnc_tensor *tensor)
{
    if (tensor_is_small_whole(tensor))
        return storage_most(storage_of(tensor->element));
    return tensor_is_whole(tensor) ? 255 : 1;
}

int64_t range_end(const Model *model, const nnc_tensor *tensor)
{
    const nnc_descriptor *library = model->library;
    int64_t *sizes = NEW_ARRAY(model->context->arena, int64_t, (size_t)library->size_count);
    int64_t low, end;
    return library->range((int)(tensor - library->tensors), sizes, &low, &end) && end > 0 ? end : 0;
}

static bool has_parameters(const Model *model)
{
    for (int i = 0; i < model->library->variable_count; i++)
        if (model->library->variables[i].role == NNC_ROLE_PARAMETER)
            return true;
    return false;
}

bool has_trained_parameters(const Model *model)
{
    return has_parameters(model) && model->library->is_trained(model->instance);
}

void warn_if_untrained(const Model *model)
{
    Diagnostics *diagnostics = &model->context->diagnostics;
    if (!has_parameters(model) || has_trained_parameters(model))
        return;
    report_warning(diagnostics, (Span){0}, "the weights are untrained initial values");
    report_help(diagnostics, "give trained ones with --weights FILE");
}

static DataBindingList entry_tensors(const Model *model, nnc_entry_kind kind, bool outputs)
{
    const nnc_entry *entry = &model->library->entries[kind];
    DataBindingList bindings = {0};
    for (int i = 0; i < entry->tensor_count; i++) {
        const nnc_tensor *tensor = &model->library->tensors[entry->tensors[i]];
        bool given = tensor->role == NNC_ROLE_INPUT || tensor->role == NNC_ROLE_TARGET;
        bool made = tensor->role == NNC_ROLE_OUTPUT && !watched_value_name(tensor->name);
        if (outputs ? !made : !given || tensor_is_split(tensor))
            continue;
        DataBinding *binding = NEW(model->context->arena, DataBinding);
        *binding = (DataBinding){.index = entry->tensors[i], .tensor = tensor};
        LIST_PUSH(model->context->arena, bindings, binding);
    }
    return bindings;
}

static StringList tensor_names(Arena *arena, DataBindingList bindings, bool only_unbound)
{
    StringList names = {0};
    FOR_EACH (binding, bindings)
        if (!only_unbound || !binding->argument)
            LIST_PUSH(arena, names, binding->tensor->name);
    return names;
}

static DataBinding *named_binding(DataBindingList bindings, const char *argument)
{
    FOR_EACH (binding, bindings) {
        size_t length = strlen(binding->tensor->name);
        if (strncmp(argument, binding->tensor->name, length) == 0 && argument[length] == '=')
            return binding;
    }
    return NULL;
}

// An '=' may also be part of a path, as in "runs/lr=3/x.npy".
static bool starts_with_name(Arena *arena, const char *argument)
{
    return argument[strcspn(argument, "=/")] == '=' && !file_exists(data_path(arena, argument));
}

// A misspelt folder would otherwise be reported as the tensors that it was to fill.
static bool check_folder_exists(Context *context, const char *argument)
{
    const char *path = data_path(context->arena, argument);
    FOR_EACH (array, context->arrays)
        if (strcmp(array.name, argument) == 0)
            return true;
    return !*path || *path_extension(path) || file_exists(path) ||
           fail(context, "there is no file or folder '%s'", path);
}

static bool bind_unnamed(Context *context, const char *flag, const char *argument,
                         DataBindingList bindings, bool reads)
{
    Arena *arena = context->arena;
    if (starts_with_name(arena, argument)) {
        const char *name = arena_substring(arena, argument, strcspn(argument, "="));
        misuse(context, "the model has nothing called '%s' for %s", name, flag);
        return suggest(context, name, tensor_names(arena, bindings, false));
    }
    if (reads && !check_folder_exists(context, argument))
        return false;
    if (reads && bind_unnamed_media(arena, argument, bindings))
        return true;
    StringList unbound = tensor_names(arena, bindings, true);
    if (unbound.count == 0)
        return misuse(context, "%s %s is one file too many", flag, argument);
    // An archive names its own arrays.
    if (unbound.count > 1 && !(reads && path_has_extension(argument, ".npz"))) {
        misuse(context, "%s %s could be any of %s", flag, argument,
               join_words(arena, unbound, ", "));
        report_help(&context->diagnostics, "name it, as in %s %s=%s", flag, unbound.items[0],
                    argument);
        return false;
    }
    FOR_EACH (binding, bindings)
        if (!binding->argument)
            binding->argument = unbound.count == 1
                                    ? argument
                                    : arena_format(arena, "%s:%s", argument, binding->tensor->name);
    return true;
}

bool bind_arguments(Model *model, nnc_entry_kind entry, bool outputs, const char *flag,
                    StringList arguments, DataBindingList *bindings)
{
    *bindings = entry_tensors(model, entry, outputs);
    FOR_EACH (argument, arguments) {
        DataBinding *binding = named_binding(*bindings, argument);
        if (binding && binding->argument)
            return misuse(model->context, "%s gives '%s' twice", flag, binding->tensor->name);
        if (binding)
            binding->argument = argument + strlen(binding->tensor->name) + 1;
    }
    FOR_EACH (argument, arguments)
        if (!named_binding(*bindings, argument) &&
            !bind_unnamed(model->context, flag, argument, *bindings, !outputs))
            return false;
    return true;
}

static bool read_numbers(Dataset *dataset, DataBinding *binding)
{
    const nnc_tensor *tensor = binding->tensor;
    DataUse use = {.tensor = tensor->name,
                   .one_column = true,
                   .is_counted = tensor->role == NNC_ROLE_TARGET,
                   .takes_words = tensor_is_label(tensor)};
    for (int d = 0; d < tensor->rank; d++)
        use.one_column &= d == tensor->sample_axis || tensor->axes[d].extent == 1;
    return data_read(&dataset->reader, binding->argument, &use, &binding->file) &&
           check_column_order(dataset, binding) &&
           (binding->file.words.count == 0 || number_classes(dataset, binding));
}

static bool check_all_bound(const Dataset *dataset)
{
    Context *context = dataset->model->context;
    StringList missing = tensor_names(context->arena, dataset->bindings, true);
    if (missing.count == 0)
        return true;
    FOR_EACH (binding, dataset->bindings)
        if (binding->argument && !check_folder_exists(context, binding->argument))
            return false;
    misuse(context, "no data is given for %s", join_words(context->arena, missing, ", "));
    report_help(&context->diagnostics, "add %s %s=FILE", dataset->flag, missing.items[0]);
    return false;
}

bool dataset_open(Dataset *dataset, Model *model, DataRequest request)
{
    *dataset = (Dataset){model, request.entry, request.flag, request.teaches,
                         .reader = data_reader(model->context)};
    if (!bind_arguments(model, request.entry, false, request.flag, request.arguments,
                        &dataset->bindings))
        return false;
    find_origins(dataset);
    if (!check_all_bound(dataset))
        return false;

    bool training = request.entry != NNC_ENTRY_RUN && request.entry < NNC_ENTRY_COUNT, valid = true;
    FOR_EACH (binding, dataset->bindings)
        if (binding->origin == ORIGIN_NUMBERS)
            valid &= read_numbers(dataset, binding);
    if (!valid || !open_media(dataset) || !match_shapes(dataset) ||
        !check_order_of_files(dataset) || !read_sample_counts(dataset))
        return false;
    FOR_EACH (binding, dataset->bindings)
        if (!binding->collection)
            valid &= check_values(dataset, binding, training);
        else if (binding->tensor->sample_axis < 0) // every call takes all of it
            valid &= binding_load(binding);
    return valid;
}

const struct Collection *dataset_collection(const Dataset *dataset)
{
    FOR_EACH (binding, dataset->bindings)
        if (binding->collection)
            return binding->collection;
    return NULL;
}

void dataset_close(Dataset *dataset)
{
    data_release(&dataset->reader);
}

int64_t *dataset_sizes(const Dataset *dataset, int64_t samples)
{
    const nnc_descriptor *library = dataset->model->library;
    int64_t *sizes = arena_copy(dataset->model->context->arena, dataset->sizes,
                                (size_t)library->size_count * sizeof *sizes);
    if (library->sample_size >= 0)
        sizes[library->sample_size] = samples;
    return sizes;
}

static bool add_to_checksum(const double *values, int64_t count, void *context)
{
    uLong *checksum = context;
    *checksum = crc32_z(*checksum, (const Bytef *)values, (size_t)count * sizeof *values);
    return true;
}

uint32_t dataset_checksum(const Dataset *dataset)
{
    uLong checksum = 0;
    FOR_EACH (binding, dataset->bindings)
        array_visit(&binding->array, add_to_checksum, &checksum);
    return (uint32_t)checksum;
}
