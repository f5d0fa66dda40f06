#include "train/media/sources.h"

#include "train/data/batches.h"
#include "train/media/collection.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// ---- Which tensor takes what ----

static bool may_take_media(const DataBinding *binding, int least_rank)
{
    return binding->tensor->role == NNC_ROLE_INPUT && binding->tensor->rank >= least_rank &&
           !tensor_is_length(binding->tensor);
}

// NULL unless there is just one.
static DataBinding *only_free_input(DataBindingList bindings, int least_rank)
{
    DataBinding *found = NULL;
    int count = 0;
    FOR_EACH (binding, bindings)
        if (!binding->argument && may_take_media(binding, least_rank) && count++ == 0)
            found = binding;
    return count == 1 ? found : NULL;
}

// A shell's "*.png" gives several arguments.
static bool add_further_file(Arena *arena, const char *path, DataBindingList bindings)
{
    DataBinding *taker = NULL;
    FOR_EACH (binding, bindings) {
        if (!binding->argument || !is_media_path(binding->argument))
            continue;
        if (taker || file_is_folder(binding->argument))
            return false;
        taker = binding;
    }
    if (!taker || file_is_folder(path))
        return false;
    LIST_PUSH(arena, taker->further_files, path);
    return true;
}

bool bind_unnamed_media(Arena *arena, const char *argument, DataBindingList bindings)
{
    if (!is_media_path(argument))
        return false;
    DataBinding *input = only_free_input(bindings, 3);
    input = input ? input : only_free_input(bindings, 2);
    if (input)
        input->argument = argument;
    return input || add_further_file(arena, argument, bindings);
}

static int64_t row_width(const nnc_tensor *tensor)
{
    int axes = tensor->rank - tensor->sample_axis - 1;
    return tensor->sample_axis < 0 || axes > 1 ? -1
           : axes == 0                         ? 1
                                               : tensor->axes[tensor->rank - 1].extent;
}

// A label; or for a classifier, one number for two classes, or a distribution over several.
static bool takes_classes(const Model *model, const nnc_tensor *tensor)
{
    if (tensor->role != NNC_ROLE_TARGET || row_width(tensor) < 1)
        return false;
    return tensor_is_whole(tensor) || tensor_is_label(tensor) ? row_width(tensor) == 1
                                                              : model_classifies(model);
}

void find_origins(Dataset *dataset)
{
    const DataBinding *source = NULL;
    DataBinding *label = NULL;
    int labels = 0;
    FOR_EACH (binding, dataset->bindings) {
        bool is_label = takes_classes(dataset->model, binding->tensor);
        if (!binding->argument && is_label && labels++ == 0)
            label = binding;
        if (!binding->argument || !is_media_path(binding->argument))
            continue;
        is_label &= row_width(binding->tensor) == 1 && file_is_folder(binding->argument);
        binding->origin = is_label ? ORIGIN_SUBFOLDERS : ORIGIN_MEDIA;
        source = source || is_label ? source : binding;
    }
    if (!source)
        return;
    if (labels == 1 && file_is_folder(source->argument)) {
        label->argument = source->argument;
        label->origin = ORIGIN_SUBFOLDERS;
    }
    FOR_EACH (binding, dataset->bindings)
        if (!binding->argument && tensor_is_length(binding->tensor)) {
            binding->argument = source->argument;
            binding->origin = ORIGIN_SOUND_LENGTHS;
        }
}

// ---- Classes ----

static Array one_hot(Arena *arena, const Array *numbers, int64_t classes)
{
    int64_t count = numbers->shape[0];
    bool *marks = NEW_ARRAY(arena, bool, (size_t)(count * classes));
    for (int64_t row = 0; row < count; row++)
        marks[row * classes + (int64_t)array_element(numbers, row)] = true;
    Array array = array_over(marks, STORAGE_BOOL, 2, (int64_t[]){count, classes});
    array.name = numbers->name;
    return array;
}

static bool read_classes(const Dataset *dataset, DataBinding *label)
{
    Context *context = dataset->model->context;
    const Collection *source = NULL;
    FOR_EACH (binding, dataset->bindings)
        if (binding->collection && file_is_same(context->arena, binding->argument, label->argument))
            source = binding->collection;
    if (!source)
        return fail(context,
                    "'%s' takes the classes of the subfolders of %s, but no input reads it",
                    label->tensor->name, label->argument);
    if (!collection_classes(source, &label->file) || !number_classes(dataset, label))
        return false;
    if (row_width(label->tensor) > 1)
        label->file = one_hot(context->arena, &label->file, row_width(label->tensor));
    return true;
}

// ---- Lengths ----

// Whether it counts the steps of those sounds, and not those of a layer after a stride.
static bool counts_steps_of(const Model *model, const nnc_tensor *lengths, const Collection *sounds)
{
    if (!tensor_is_length(lengths) || !sounds || !sounds->has_sounds)
        return false;
    const nnc_descriptor *library = model->library;
    const nnc_axis *time = &sounds->tensor->axes[sounds->axes.time];
    int64_t *sizes = NEW_ARRAY(model->context->arena, int64_t, (size_t)library->size_count), low,
            end;
    enum { ANY_LENGTH = 1000003 };
    if (time->size >= 0)
        sizes[time->size] = ANY_LENGTH;
    return library->range((int)(lengths - library->tensors), sizes, &low, &end) &&
           end - 1 == (time->size >= 0 ? ANY_LENGTH : time->extent);
}

static bool have_equal_lengths(const Collection *first, const Collection *second)
{
    FOR_EACH (file, first->files)
        if (file.length != second->files.items[file_index].length)
            return false;
    return true;
}

static bool read_lengths(const Dataset *dataset, DataBinding *lengths)
{
    Context *context = dataset->model->context;
    const Collection *sounds = NULL;
    FOR_EACH (binding, dataset->bindings) {
        if (!counts_steps_of(dataset->model, lengths->tensor, binding->collection))
            continue;
        if (sounds && !have_equal_lengths(sounds, binding->collection))
            return misuse(context,
                          "'%s' could be the lengths of '%s' or of '%s', so give it a file",
                          lengths->tensor->name, sounds->tensor->name, binding->tensor->name);
        sounds = binding->collection;
    }
    if (!sounds) {
        misuse(context, "no data is given for %s", lengths->tensor->name);
        report_help(
            &context->diagnostics,
            "it is filled in only where the model masks sounds themselves, before any layer");
        return false;
    }
    int64_t count = (int64_t)sounds->files.count;
    lengths->file = array_over(&sounds->files.items->length, STORAGE_I64, 1, &count);
    lengths->file.strides[0] = sizeof(MediaFile);
    lengths->file.name = sounds->argument;
    return true;
}

// Unmasked, a sound's result would depend on the longest in its folder.
static bool check_masked(const Dataset *dataset, const Collection *sounds)
{
    if (sounds->tensor->axes[sounds->axes.time].extent >= 0)
        return true;
    FOR_EACH (binding, dataset->bindings)
        if (counts_steps_of(dataset->model, binding->tensor, sounds))
            return true;
    Context *context = sounds->context;
    const MediaFile *first = sounds->files.items;
    FOR_EACH (file, sounds->files) {
        if (file.length == first->length)
            continue;
        fail(context, "%s has %lld steps and %s has %lld, but the model does not mask '%s'",
             first->path, (long long)first->length, file.path, (long long)file.length,
             sounds->tensor->name);
        report_help(&context->diagnostics,
                    "add 'input lengths: ff(1, dtype = i32)' and start with mask(%s, lengths); or "
                    "to pad them with silence, declare rnn(1, time = %lld)",
                    sounds->tensor->name, (long long)sounds->length);
        return false;
    }
    return true;
}

// ---- Pairs ----

static bool have_one_shape(PictureSize first, PictureSize second)
{
    double across = (double)first.width / (double)second.width;
    double down = (double)first.height / (double)second.height;
    return fabs(log(across / down)) < 0.1; // for rounding, where one was scaled
}

// Resizing and padding would hide that two files do not belong together.
static bool check_pairs_match(const Collection *first, const Collection *second)
{
    Context *context = first->context;
    bool timed = first->has_sounds && second->has_sounds &&
                 strcmp(first->tensor->axes[first->axes.time].text,
                        second->tensor->axes[second->axes.time].text) == 0;
    bool overlaid = first->preparation.medium == MEDIUM_PICTURES &&
                    second->preparation.medium == MEDIUM_MASKS &&
                    have_one_shape(first->preparation.size, second->preparation.size);
    FOR_EACH (one, first->files) {
        const MediaFile *other = &second->files.items[one_index];
        if (timed && second->preparation.is_target &&
            (one.length != other->length || one.rate != other->rate))
            return fail(context, "%s has %lld steps at %d Hz, but its pair %s has %lld at %d Hz",
                        one.path, (long long)one.length, one.rate, other->path,
                        (long long)other->length, other->rate);
        if (overlaid && !have_one_shape(one.size, other->size))
            return fail(context, "%s is %s when upright, but its mask %s is %s", one.path,
                        size_text_of(context->arena, one.size), other->path,
                        size_text_of(context->arena, other->size));
    }
    return true;
}

// ---- Opening ----

static bool is_free_picture_size(const Dataset *dataset, const char *name)
{
    FOR_EACH (binding, dataset->bindings) {
        const Collection *pictures = binding->collection;
        if (!pictures || pictures->axes.height < 0)
            continue;
        const nnc_axis *height = &binding->tensor->axes[pictures->axes.height], *width = height + 1;
        if ((height->size >= 0 &&
             (strcmp(name, "height") == 0 || strcmp(name, height->text) == 0)) ||
            (width->size >= 0 && (strcmp(name, "width") == 0 || strcmp(name, width->text) == 0)))
            return true;
    }
    return false;
}

static bool check_size_option(const Dataset *dataset)
{
    Context *context = dataset->model->context;
    FOR_EACH (setting, context->options.sizes) {
        const char *equals = strchr(setting, '=');
        char *end = NULL;
        long long extent =
            equals && isdigit((unsigned char)equals[1]) ? strtoll(equals + 1, &end, 10) : 0;
        if (extent < 1 || extent > MOST_PIXELS || *end)
            return misuse(context, "--size takes height=N or width=N, not '%s'", setting);
        const char *name = arena_substring(context->arena, setting, (size_t)(equals - setting));
        if (!is_free_picture_size(dataset, name))
            return misuse(context, "--size has no effect: no input of pictures leaves '%s' open",
                          name);
    }
    return true;
}

static bool list_collections(const Dataset *dataset)
{
    Context *context = dataset->model->context;
    const Collection *first = NULL;
    FOR_EACH (binding, dataset->bindings) {
        if (binding->origin != ORIGIN_MEDIA)
            continue;
        StringList paths = {0};
        LIST_PUSH(context->arena, paths, binding->argument);
        FOR_EACH (path, binding->further_files)
            LIST_PUSH(context->arena, paths, path);
        binding->collection = collection_list(context, binding->tensor, paths);
        if (!binding->collection || (first && !collections_pair(first, binding->collection)))
            return false;
        first = first ? first : binding->collection;
    }
    return !first || check_size_option(dataset);
}

// Inputs come first, since a target has to take their sizes.
static bool fit_collections(const Dataset *dataset)
{
    const Model *model = dataset->model;
    int64_t *sizes = NEW_ARRAY(model->context->arena, int64_t, (size_t)model->library->size_count);
    const Collection *first = NULL;
    for (nnc_role role = NNC_ROLE_INPUT; role <= NNC_ROLE_TARGET; role++)
        FOR_EACH (binding, dataset->bindings) {
            Collection *collection = binding->collection;
            if (!collection || binding->tensor->role != role)
                continue;
            if (!collection_fit(collection, model, sizes, dataset->teaches) ||
                (first && !check_pairs_match(first, collection)) ||
                (collection->has_sounds && !check_masked(dataset, collection)))
                return false;
            first = first ? first : collection;
            binding->file = collection_layout(collection);
        }
    return true;
}

// What the names alone can show comes before the long work of decoding.
bool open_media(Dataset *dataset)
{
    if (!list_collections(dataset))
        return false;
    FOR_EACH (binding, dataset->bindings)
        if (binding->origin == ORIGIN_SUBFOLDERS && !read_classes(dataset, binding))
            return false;
    if (!fit_collections(dataset))
        return false;
    FOR_EACH (binding, dataset->bindings)
        if (binding->origin == ORIGIN_SOUND_LENGTHS && !read_lengths(dataset, binding))
            return false;
    return true;
}

bool check_order_of_files(const Dataset *dataset)
{
    Context *context = dataset->model->context;
    const Collection *folder = dataset_collection(dataset);
    FOR_EACH (binding, dataset->bindings) {
        if (!folder || !folder->is_folder || folder->files.count < 2 ||
            binding->origin != ORIGIN_NUMBERS || binding->tensor->sample_axis < 0)
            continue;
        for (int64_t row = 1; row < dataset->samples; row++) {
            const char *before = collection_name(folder, row - 1),
                       *name = collection_name(folder, row);
            if (strverscmp(before, name) <= 0)
                continue;
            fail(context,
                 "the rows of %s cannot be matched with the files of %s: %s could come "
                 "before or after %s",
                 binding->argument, folder->argument, before, name);
            report_help(&context->diagnostics, "pad the numbers in the names with zeros");
            return false;
        }
        notify(context,
               "the rows of %s go with the files of %s in the order of their names: %s, %s, …",
               binding->argument, folder->argument, collection_name(folder, 0),
               collection_name(folder, 1));
    }
    return true;
}

const char *describe_media(const Dataset *dataset)
{
    Arena *arena = dataset->model->context->arena;
    Writer text = {.arena = arena};
    FOR_EACH (binding, dataset->bindings) {
        const Collection *collection = binding->collection;
        StringList classes = binding->classes;
        if (collection)
            writer_line(&text, "%s: %zu %s", binding->tensor->name, collection->files.count,
                        preparation_text(arena, &collection->preparation));
        else if (binding->origin == ORIGIN_SUBFOLDERS)
            writer_line(&text, "%s: %zu classes (%s)", binding->tensor->name, classes.count,
                        some_names_text(arena, classes));
    }
    return writer_text(&text);
}
