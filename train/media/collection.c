// Finds a tensor's files, and what their names and folders say.
#include "train/media/collection.h"

#include "support/data/encoding.h"
#include "support/text.h"

#include <string.h>
#include <strings.h>

// ---- Axes ----

static bool has_type(const nnc_tensor *tensor, const char *kind)
{
    return tensor->type_text && strncmp(tensor->type_text, kind, strlen(kind)) == 0;
}

static bool could_be_channels(const nnc_tensor *tensor, int axis)
{
    return tensor->axes[axis].extent >= 1 && tensor->axes[axis].extent <= 4;
}

// An imported model's tensors have no kinds, so their extents have to tell.
static bool has_channels_last(const nnc_tensor *tensor)
{
    int last = tensor->rank - 1;
    if (has_type(tensor, "cnn(") || has_type(tensor, "rnn(") ||
        could_be_channels(tensor, 1) == could_be_channels(tensor, last))
        return tensor->feature_axis == last;
    return could_be_channels(tensor, last);
}

bool find_media_axes(const nnc_tensor *tensor, bool sounds, MediaAxes *axes)
{
    int rank = tensor->rank;
    if (rank < 2 || rank > 4 || tensor->sample_axis > 0 || (sounds && rank == 4))
        return false;
    bool last = has_channels_last(tensor);
    if (rank == 2)
        *axes = (MediaAxes){-1, -1, -1, sounds ? 1 : -1};
    else if (sounds)
        *axes = (MediaAxes){last ? 2 : 1, -1, -1, last ? 1 : 2};
    else if (rank == 4)
        *axes = last ? (MediaAxes){3, 1, 2, -1} : (MediaAxes){1, 2, 3, -1};
    else
        *axes = (MediaAxes){-1, 1, 2, -1};
    if (!sounds && (has_type(tensor, "rnn(") || (rank == 2 && tensor->axes[1].extent < 0)))
        return false;
    return axes->channels < 0 || tensor->axes[axes->channels].extent > 0;
}

static bool refuse_tensor(const Collection *collection)
{
    Context *context = collection->context;
    const nnc_tensor *tensor = collection->tensor;
    fail(context, "'%s'%s%s cannot take the %s of %s", tensor->name, tensor->type_text ? ", " : "",
         tensor->type_text ? arena_format(context->arena, "which is %s,", tensor->type_text) : "",
         collection->has_sounds ? "sounds" : "pictures", collection->argument);
    report_help(&context->diagnostics, "%s",
                tensor->sample_axis > 0  ? "an ensemble takes them with 'shared = true' in the type"
                : collection->has_sounds ? "declare it as rnn(1), with a step for each sample"
                                         : "declare it as cnn(3, height, width), or cnn(1, …)");
    return false;
}

// ---- Listing ----

static size_t count_kind(StringList paths, FileKind kind)
{
    size_t count = 0;
    FOR_EACH (path, paths)
        count += file_kind(path) == kind;
    return count;
}

// A folder of sounds may hold a cover, and one of pictures a recording.
static bool takes_sounds(const nnc_tensor *tensor, StringList paths)
{
    size_t pictures = count_kind(paths, FILE_PICTURE) + count_kind(paths, FILE_FOREIGN_PICTURE);
    size_t sounds = count_kind(paths, FILE_SOUND) + count_kind(paths, FILE_FOREIGN_SOUND);
    if (tensor->rank == 2 || !pictures != !sounds)
        return sounds > pictures;
    return tensor->rank == 3;
}

static const char *formats_of(const Collection *collection)
{
    return collection->has_sounds ? "WAV sounds" : "PNG or JPEG pictures";
}

static void warn_of_other_formats(const Collection *collection, StringList paths)
{
    FileKind foreign = collection->has_sounds ? FILE_FOREIGN_SOUND : FILE_FOREIGN_PICTURE;
    size_t count = count_kind(paths, foreign), first = 0;
    if (count == 0)
        return;
    while (file_kind(paths.items[first]) != foreign)
        first++;
    report_warning(&collection->context->diagnostics, (Span){0},
                   "%s: only %s are read, so %zu file%s left out, such as %s", collection->argument,
                   formats_of(collection), count, count > 1 ? "s are" : " is", paths.items[first]);
}

static const char *separator_after(const char *folder)
{
    return folder[strlen(folder) - 1] == '/' ? "" : "/";
}

static bool list_files(Collection *collection)
{
    Context *context = collection->context;
    const char *folder = collection->argument;
    FolderListing listing;
    if (!succeeded(context, list_folder(context->arena, folder, &listing)))
        return false;
    collection->has_sounds = takes_sounds(collection->tensor, listing.files);
    collection->subfolders = listing.subfolders;
    FOR_EACH (name, listing.files)
        if (file_kind(name) == (collection->has_sounds ? FILE_SOUND : FILE_PICTURE))
            LIST_PUSH(context->arena, collection->files,
                      (MediaFile){.path = arena_format(context->arena, "%s%s%s", folder,
                                                       separator_after(folder), name)});
    warn_of_other_formats(collection, listing.files);
    return collection->files.count > 0 ||
           fail(context, "the folder %s holds no %s", folder, formats_of(collection));
}

Collection *collection_list(Context *context, const nnc_tensor *tensor, StringList paths)
{
    Collection *collection = NEW(context->arena, Collection);
    *collection = (Collection){.context = context,
                               .tensor = tensor,
                               .argument = paths.items[0],
                               .is_folder = file_is_folder(paths.items[0]),
                               .has_sounds = takes_sounds(tensor, paths)};
    if (!collection->is_folder)
        FOR_EACH (path, paths)
            LIST_PUSH(context->arena, collection->files, (MediaFile){.path = path});
    bool listed = (!collection->is_folder || list_files(collection)) &&
                  (find_media_axes(tensor, collection->has_sounds, &collection->axes) ||
                   refuse_tensor(collection)) &&
                  succeeded(context, load_codecs(context->arena, &collection->codecs));
    return listed ? collection : NULL;
}

const char *collection_name(const Collection *collection, int64_t row)
{
    const char *path = collection->files.items[row].path, *folder = collection->argument;
    return collection->is_folder ? path + strlen(folder) + strlen(separator_after(folder)) : path;
}

// ---- Pairs ----

static const char *pairing_name(Arena *arena, const Collection *collection, size_t row)
{
    const char *name = collection_name(collection, (int64_t)row);
    name = collection->is_folder ? name : path_name(name);
    return name_composed(arena, path_with_extension(arena, name, ""));
}

static bool index_files(Table *index, const Collection *collection)
{
    bool distinct = true;
    FOR_EACH (file, collection->files) {
        const char *name = pairing_name(index->arena, collection, file_index);
        const MediaFile *twin = table_get_string(index, name);
        if (twin)
            distinct =
                fail(collection->context, "%s and %s have one name, so neither can be paired",
                     twin->path, file.path);
        table_put_string(index, name, &collection->files.items[file_index]);
    }
    return distinct;
}

static bool check_partners(const Collection *collection, const Collection *other,
                           const Table *index)
{
    size_t alone = 0;
    FOR_EACH (file, collection->files)
        if (!table_get_string(index, pairing_name(index->arena, collection, file_index)) &&
            alone++ < MAX_SHOWN_MESSAGES / 4)
            fail(collection->context, "%s has no file of the same name in %s", file.path,
                 other->argument);
    if (alone > MAX_SHOWN_MESSAGES / 4)
        report_note(&collection->context->diagnostics, (Span){0}, "nor have %zu more files of %s",
                    alone - MAX_SHOWN_MESSAGES / 4, collection->argument);
    return alone == 0;
}

bool collections_pair(const Collection *first, Collection *second)
{
    bool single = !first->is_folder && !second->is_folder && first->files.count == 1 &&
                  second->files.count == 1;
    if (single)
        return true;
    Arena *scratch = arena_create();
    Table firsts = {.arena = scratch}, seconds = {.arena = scratch};
    bool paired = index_files(&firsts, first) && index_files(&seconds, second);
    if (paired) {
        paired = check_partners(first, second, &seconds);
        paired &= check_partners(second, first, &firsts);
    }
    MediaFile *ordered = NEW_ARRAY(scratch, MediaFile, first->files.count);
    for (size_t row = 0; paired && row < first->files.count; row++)
        ordered[row] = *(MediaFile *)table_get_string(&seconds, pairing_name(scratch, first, row));
    if (paired)
        memcpy(second->files.items, ordered, first->files.count * sizeof *ordered);
    arena_destroy(scratch);
    return paired;
}

// ---- Classes ----

static bool check_class(const Collection *collection, const char *name, const Vocabulary *found)
{
    const char *folder = collection->argument, *separator = separator_after(folder);
    if (!table_get_string(&found->places, name))
        return fail(collection->context, "the class %s%s%s is empty: it holds no %s", folder,
                    separator, name, formats_of(collection));
    return is_utf8(name) || fail(collection->context, "the name of the class %s%s%s is not UTF-8",
                                 folder, separator, name);
}

static const char *subfolder_among(const Collection *collection, const char *const *names)
{
    for (; *names; names++)
        FOR_EACH (name, collection->subfolders)
            if (strcasecmp(name, *names) == 0)
                return name;
    return NULL;
}

static bool has_deeper_files(const Collection *collection, const char *subfolder)
{
    size_t length = strlen(subfolder);
    for (size_t row = 0; row < collection->files.count; row++) {
        const char *name = collection_name(collection, (int64_t)row);
        if (strncmp(name, subfolder, length) == 0 && name[length] == '/' &&
            strchr(name + length + 1, '/'))
            return true;
    }
    return false;
}

// Data sets often come as train/CLASS/… beside test/CLASS/…. Given the folder above those, a model
// would learn to tell the two parts apart. "train" alone may well be a class.
static bool check_not_split(const Collection *collection)
{
    static const char *const training[] = {"train", "training", NULL};
    static const char *const held_out[] = {"test", "testing", "val", "valid", "validation", NULL};
    const char *first = subfolder_among(collection, training);
    const char *second = subfolder_among(collection, held_out);
    if (!first || !second || !has_deeper_files(collection, first))
        return true;
    const char *folder = collection->argument, *separator = separator_after(folder);
    fail(collection->context, "%s holds the parts of a data set, %s and %s, and not its classes",
         folder, first, second);
    report_help(&collection->context->diagnostics, "give one part, such as %s%s%s", folder,
                separator, first);
    return false;
}

bool collection_classes(const Collection *collection, Array *classes)
{
    Context *context = collection->context;
    if (!check_not_split(collection))
        return false;
    int64_t count = (int64_t)collection->files.count;
    int32_t *places = NEW_ARRAY(context->arena, int32_t, (size_t)count);
    Vocabulary found = {.places.arena = context->arena};
    for (int64_t row = 0; row < count; row++) {
        const char *name = collection_name(collection, row), *slash = strchr(name, '/');
        if (!slash) {
            fail(context, "%s has no class: it is in no subfolder",
                 collection->files.items[row].path);
            report_help(&context->diagnostics, "give %s a subfolder for each class",
                        collection->argument);
            return false;
        }
        places[row] =
            vocabulary_place(&found, arena_substring(context->arena, name, (size_t)(slash - name)));
    }
    bool valid = true;
    FOR_EACH (name, collection->subfolders)
        valid &= check_class(collection, name, &found);
    *classes = array_over(places, STORAGE_I32, 1, &count);
    classes->name = collection->argument;
    classes->words = found.words;
    return valid;
}
