// Settles how a collection becomes its tensor. The model's type decides first, then the options,
// then what the weights remember, and last the files themselves.
#include "train/data/batches.h"
#include "train/media/collection.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// A picture with nothing brighter would look black, so its values must be labels.
enum { HIGHEST_DARK_LEVEL = 31 };

typedef struct {
    Context *context;
    Collection *collection;
    const Model *model;
    const nnc_tensor *tensor;
    Preparation *preparation;
    Preparation earlier; // what the weights remember
    int64_t *sizes;
    bool teaches;
} Fitting;

static int64_t extent_at(const nnc_tensor *tensor, int axis)
{
    return axis < 0 ? 1 : tensor->axes[axis].extent;
}

// ---- Sounds ----

// The commonest, if any has a majority, so that the odd files are the ones named.
static int usual_rate(const Collection *collection)
{
    int rate = 0, lead = 0;
    FOR_EACH (file, collection->files) {
        rate = lead == 0 ? file.rate : rate;
        lead += file.rate == rate ? 1 : -1;
    }
    return rate;
}

static bool check_sound(const Fitting *fitting, const MediaFile *file, int64_t most_steps)
{
    Context *context = fitting->context;
    long long rate = fitting->preparation->rate, channels = fitting->preparation->channels;
    if (file->rate != rate) {
        fail(context, "%s is at %d Hz, but %s %lld Hz", file->path, file->rate,
             fitting->earlier.rate ? "the weights were trained at" : "the other sounds are at",
             rate);
        report_help(&context->diagnostics, "resample it, as with: sox OLD.wav -r %lld NEW.wav",
                    rate);
        return false;
    }
    if (file->channels != channels && channels != 1 && !(file->channels == 1 && channels == 2)) {
        fail(context, "%s has %d channel%s, but '%s' takes %lld", file->path, file->channels,
             file->channels > 1 ? "s" : "", fitting->tensor->name, channels);
        report_help(&context->diagnostics, "declare it as rnn(1); stft and mel make features");
        return false;
    }
    return most_steps < 0 || file->length <= most_steps ||
           fail(context, "%s has %lld steps, but '%s' takes at most %lld", file->path,
                (long long)file->length, fitting->tensor->name, (long long)most_steps);
}

static bool fit_sounds(Fitting *fitting)
{
    Collection *collection = fitting->collection;
    if (tensor_is_whole(fitting->tensor) && fitting->tensor->element != NNC_I16)
        return fail(fitting->context, "'%s' takes whole numbers, but sounds run from -1 to 1",
                    fitting->tensor->name);
    if (!collection_survey(collection, 0))
        return false;
    fitting->preparation->medium = MEDIUM_SOUNDS;
    fitting->preparation->rate =
        fitting->earlier.rate ? fitting->earlier.rate : usual_rate(collection);
    int64_t fixed = extent_at(fitting->tensor, collection->axes.time);
    int faults = 0;
    collection->length = fixed;
    FOR_EACH (file, collection->files) {
        if (faults < MAX_SHOWN_MESSAGES / 2)
            faults += !check_sound(fitting, &file, fixed);
        collection->length = file.length > collection->length ? file.length : collection->length;
    }
    return faults == 0;
}

// ---- The size of pictures ----

// NULL if they all have the first one's size.
static const MediaFile *find_other_size(const Collection *collection, PictureSize size)
{
    FOR_EACH (file, collection->files)
        if (file.size.height != size.height || file.size.width != size.width)
            return &collection->files.items[file_index];
    return NULL;
}

static bool check_one_size(const Fitting *fitting)
{
    Context *context = fitting->context;
    const MediaFile *first = fitting->collection->files.items;
    const MediaFile *other = find_other_size(fitting->collection, first->size);
    if (!other)
        return true;
    fail(context, "%s is %s and %s is %s, but '%s' has no size to resize them to", first->path,
         size_text_of(context->arena, first->size), other->path,
         size_text_of(context->arena, other->size), fitting->tensor->name);
    report_help(&context->diagnostics, "declare one, as in cnn(3, 128, 128)%s",
                fitting->tensor->rank > 2 ? ", or give --size height=128,width=128" : "");
    return false;
}

// A row of features says only how many numbers there are.
static bool choose_flat_size(const Fitting *fitting)
{
    Preparation *preparation = fitting->preparation;
    int64_t features = fitting->tensor->axes[1].extent;
    preparation->size = fitting->earlier.size;
    if (!fitting->earlier.medium && !check_one_size(fitting))
        return false;
    if (!fitting->earlier.medium)
        preparation->size = fitting->collection->files.items->size;
    int64_t pixels = preparation->size.height * preparation->size.width;
    preparation->channels = features == 3 * pixels ? 3 : 1;
    if (features == preparation->channels * pixels)
        return true;
    fail(fitting->context, "'%s' has %lld features, which is no grey or RGB picture of %s",
         fitting->tensor->name, (long long)features,
         size_text_of(fitting->context->arena, preparation->size));
    report_help(&fitting->context->diagnostics,
                "to have the pictures resized, declare it as in cnn(3, 128, 128)");
    return false;
}

// What --size gives the axis, by the name of its size or as `word`; or 0.
static int64_t extent_given(const Fitting *fitting, const nnc_axis *axis, const char *word)
{
    const char *names[] = {axis->text, word};
    FOR_EACH (setting, fitting->context->options.sizes)
        for (size_t i = 0; i < COUNT_OF(names); i++)
            if (strncmp(setting, names[i], strlen(names[i])) == 0 &&
                setting[strlen(names[i])] == '=')
                return strtoll(setting + strlen(names[i]) + 1, NULL, 10);
    return 0;
}

static bool choose_extent(const Fitting *fitting, bool is_height, int64_t *extent, bool *recalled)
{
    const MediaAxes *axes = &fitting->collection->axes;
    const nnc_axis *axis = &fitting->tensor->axes[is_height ? axes->height : axes->width];
    PictureSize own = fitting->collection->files.items->size, earlier = fitting->earlier.size;
    *extent = axis->extent > 0 ? axis->extent : axis->size >= 0 ? fitting->sizes[axis->size] : 0;
    if (!*extent && axis->size >= 0)
        *extent = extent_given(fitting, axis, is_height ? "height" : "width");
    if (!*extent && axis->size >= 0) {
        *extent = is_height ? earlier.height : earlier.width;
        *recalled |= *extent > 0;
    }
    if (!*extent && !check_one_size(fitting))
        return false;
    if (!*extent)
        *extent = is_height ? own.height : own.width;
    if (axis->size >= 0)
        fitting->sizes[axis->size] = *extent;
    return true;
}

static bool choose_size(const Fitting *fitting)
{
    Context *context = fitting->context;
    PictureSize *size = &fitting->preparation->size;
    bool recalled = false;
    if (!choose_extent(fitting, true, &size->height, &recalled) ||
        !choose_extent(fitting, false, &size->width, &recalled))
        return false;
    if (recalled && context->options.command != COMMAND_TRAIN &&
        find_other_size(fitting->collection, *size))
        notify(context,
               "the pictures of '%s' are resized to %s, as in training; --size changes that",
               fitting->tensor->name, size_text_of(context->arena, *size));
    return size->height * size->width <= MOST_PIXELS ||
           fail(context, "pictures of %s are too large", size_text_of(context->arena, *size));
}

// ---- Masks ----

static bool holds_labels(const nnc_tensor *tensor)
{
    return (tensor_is_whole(tensor) && !tensor_is_small_whole(tensor)) || tensor_is_label(tensor);
}

static int64_t count_mask_classes(const Fitting *fitting)
{
    if (fitting->preparation->channels > 1)
        return fitting->preparation->channels;
    int64_t classes = range_end(fitting->model, fitting->tensor);
    double most = storage_most(storage_of(fitting->tensor->element));
    return fitting->tensor->element == NNC_BOOL ? 2 : (int64_t)fmin((double)classes, most + 1);
}

// Whether the files' levels stand for the classes in their order, as black and white do for two.
static bool has_level_for_each_class(const Fitting *fitting)
{
    const LevelCensus *census = &fitting->collection->census;
    int64_t classes = fitting->collection->classes;
    if (classes)
        return census->highest.level >= classes && census->count == classes &&
               census->count < MOST_LEVELS;
    // Where the model takes any whole number, {0, 7} may be just those labels.
    return census->count == 2 && census->found[0].level == 0 &&
           (census->highest.level >= 255 || !holds_labels(fitting->tensor));
}

// With more, the files are pictures. 0 if they are that in any case.
static int most_mask_levels(const Fitting *fitting)
{
    int64_t channels = fitting->preparation->channels;
    if (fitting->earlier.medium)
        return fitting->earlier.medium == MEDIUM_MASKS ? MOST_LEVELS : 0;
    if (holds_labels(fitting->tensor))
        return channels == 1 ? MOST_LEVELS : 0;
    if (tensor_is_small_whole(fitting->tensor))
        return 0;
    if (fitting->tensor->role != NNC_ROLE_TARGET)
        return channels == 1 ? 2 : 0;
    return channels > 4 ? MOST_LEVELS : HIGHEST_DARK_LEVEL + 1;
}

static bool looks_like_masks(const Fitting *fitting)
{
    Level highest = fitting->collection->census.highest.level;
    int64_t channels = fitting->preparation->channels;
    if (fitting->tensor->role != NNC_ROLE_TARGET)
        return highest == 1;
    if (channels == 1)
        return highest <= HIGHEST_DARK_LEVEL || has_level_for_each_class(fitting);
    return highest < channels || (has_level_for_each_class(fitting) &&
                                  (channels == 2 || model_classifies(fitting->model)));
}

static bool check_level(const Collection *collection, Level level, size_t file)
{
    Context *context = collection->context;
    const char *path = collection->files.items[file].path;
    if (class_of_level(collection, level) >= 0)
        return true;
    fail(context, "%s", stray_level_text(context->arena, collection, path, level));
    if (is_jpeg_path(path))
        report_help(&context->diagnostics, "JPEG blurs a mask's values: make it anew as a PNG");
    return false;
}

static bool fit_masks(const Fitting *fitting)
{
    const Collection *collection = fitting->collection;
    const LevelCensus *census = &collection->census;
    Preparation *preparation = fitting->preparation;
    preparation->medium = MEDIUM_MASKS;
    preparation->levels = fitting->earlier.levels;
    if (!fitting->earlier.medium && has_level_for_each_class(fitting))
        for (int i = 0; i < census->count; i++)
            LIST_PUSH(fitting->context->arena, preparation->levels, census->found[i].level);
    if (collection->classes && (int64_t)preparation->levels.count > collection->classes)
        return fail(fitting->context, "the weights know masks of %zu classes, but '%s' has %lld",
                    preparation->levels.count, fitting->tensor->name,
                    (long long)collection->classes);
    for (int i = 0; i < census->count; i++)
        if (!check_level(collection, census->found[i].level, census->found[i].file))
            return false;
    return check_level(collection, census->highest.level, census->highest.file);
}

// ---- Pictures ----

static bool choose_white(const Fitting *fitting)
{
    Context *context = fitting->context;
    const nnc_tensor *tensor = fitting->tensor;
    double given = context->options.white, usual = usual_white(tensor);
    fitting->preparation->white = given                    ? given
                                  : fitting->earlier.white ? fitting->earlier.white
                                                           : usual;
    bool is_held_out = !fitting->teaches && context->options.command == COMMAND_TRAIN;
    if (!given && !fitting->earlier.medium && tensor->role == NNC_ROLE_INPUT &&
        tensor->element != NNC_U8 && (is_held_out || has_trained_parameters(fitting->model))) {
        report_warning(&context->diagnostics, (Span){0},
                       "the weights were not trained on picture files, so '%s' is taken to run "
                       "from 0 to %g",
                       tensor->name, usual);
        report_help(&context->diagnostics, "say so with --white %g, or give --white %d", usual,
                    usual == 1 ? 255 : 1);
    }
    double most = fmin(storage_most(storage_of(tensor->element)), INT32_MAX);
    return fitting->preparation->white <= most || fail(context, "'%s' cannot hold a white of %g",
                                                       tensor->name, fitting->preparation->white);
}

static bool fit_pictures(Fitting *fitting)
{
    Collection *collection = fitting->collection;
    Preparation *preparation = fitting->preparation;
    int most_levels = most_mask_levels(fitting);
    if (!collection_survey(collection, most_levels) ||
        !(fitting->tensor->rank == 2 ? choose_flat_size(fitting) : choose_size(fitting)))
        return false;
    collection->classes = count_mask_classes(fitting);
    if (most_levels == MOST_LEVELS || (most_levels > 0 && looks_like_masks(fitting)))
        return fit_masks(fitting);
    preparation->medium = MEDIUM_PICTURES;
    if (preparation->channels > 4)
        return fail(fitting->context, "'%s' has %lld channels, but a picture gives at most 4",
                    fitting->tensor->name, (long long)preparation->channels);
    return choose_white(fitting);
}

bool collection_fit(Collection *collection, const Model *model, int64_t *sizes, bool teaches)
{
    const nnc_tensor *tensor = collection->tensor;
    Fitting fitting = {collection->context,
                       collection,
                       model,
                       tensor,
                       &collection->preparation,
                       recall_preparation(model, tensor->name),
                       sizes,
                       teaches};
    if (teaches && tensor->role == NNC_ROLE_TARGET && fitting.context->options.partial)
        fitting.earlier = (Preparation){0}; // it may have been another task's
    collection->preparation =
        (Preparation){.tensor = tensor->name,
                      .is_target = tensor->role == NNC_ROLE_TARGET,
                      .channels = extent_at(tensor, collection->axes.channels)};
    if (fitting.earlier.medium &&
        (fitting.earlier.medium == MEDIUM_SOUNDS) != collection->has_sounds)
        return fail(fitting.context, "the weights were trained with %s as '%s', but %s has none",
                    collection->has_sounds ? "pictures" : "sounds", tensor->name,
                    collection->argument);
    return (collection->has_sounds ? fit_sounds(&fitting) : fit_pictures(&fitting)) &&
           (!teaches || remember_preparation(model, &collection->preparation));
}

Array collection_layout(const Collection *collection)
{
    const nnc_tensor *tensor = collection->tensor;
    const Preparation *preparation = &collection->preparation;
    const MediaAxes *axes = &collection->axes;
    int64_t shape[ARRAY_MAX_RANK] = {(int64_t)collection->files.count};
    for (int d = 1; d < tensor->rank; d++)
        shape[d] = d == axes->height  ? preparation->size.height
                   : d == axes->width ? preparation->size.width
                   : d == axes->time  ? collection->length
                                      : tensor->axes[d].extent;
    Array layout = array_over(NULL, storage_of(tensor->element), tensor->rank, shape);
    layout.name = collection->argument;
    return layout;
}
