#include "train/media/gallery.h"

#include "driver/outputs.h"
#include "train/data/classes.h"
#include "train/media/collection.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Outputs overshoot a little. Much more means that the scale is wrong.
static const double tolerated_overshoot = 0.25;

struct Gallery {
    const Dataset *dataset;
    const DataBinding *output;
    Context *context;
    const Codecs *codecs;
    const Collection *source; // whose files give the names; or NULL
    bool is_folder, has_warned;
    int64_t samples;
    MediaAxes axes;
    Preparation preparation; // to be undone
};

static bool is_folder_path(const char *path)
{
    return file_is_folder(path) || (*path && path[strlen(path) - 1] == '/');
}

bool is_gallery_path(Context *context, const char *path)
{
    bool reads_media = false;
    FOR_EACH (argument, context->options.data) {
        const char *equals = strchr(argument, '=');
        reads_media |= is_media_path(argument) || (equals && is_media_path(equals + 1));
    }
    return is_folder_path(path) || is_media_path(path) ||
           (reads_media && *path && !*path_extension(path) && !file_exists(path));
}

// ---- What the files are to hold ----

// The output is likeliest to be like a target, and otherwise like an input.
static Preparation find_likeness(const Gallery *gallery, Medium medium, bool of_target)
{
    PreparationList known = {0};
    FOR_EACH (input, gallery->dataset->bindings)
        if (input->collection)
            LIST_PUSH(gallery->context->arena, known, input->collection->preparation);
    PreparationList recalled = recall_preparations(gallery->dataset->model);
    FOR_EACH (preparation, recalled)
        LIST_PUSH(gallery->context->arena, known, preparation);
    FOR_EACH (preparation, known)
        if (preparation.medium == medium && preparation.is_target == of_target)
            return preparation;
    return (Preparation){.medium = MEDIUM_NONE};
}

static bool prepare_sounds(Gallery *gallery)
{
    int64_t rates[] = {gallery->context->options.rate,
                       find_likeness(gallery, MEDIUM_SOUNDS, true).rate,
                       find_likeness(gallery, MEDIUM_SOUNDS, false).rate};
    gallery->preparation.medium = MEDIUM_SOUNDS;
    for (size_t i = 0; i < COUNT_OF(rates); i++)
        if ((gallery->preparation.rate = rates[i]))
            return true;
    return misuse(gallery->context, "the rate of the sounds in '%s' is not known: give --rate N",
                  gallery->output->tensor->name);
}

static bool prepare_pictures(Gallery *gallery)
{
    Context *context = gallery->context;
    const nnc_tensor *tensor = gallery->output->tensor;
    Preparation *preparation = &gallery->preparation;
    Preparation masks = find_likeness(gallery, MEDIUM_MASKS, true),
                pictures = find_likeness(gallery, MEDIUM_PICTURES, true);
    int64_t channels = preparation->channels;
    bool like_masks = masks.medium && pictures.channels != channels;
    bool has_levels = tensor_is_small_whole(tensor);
    if (context->options.classes || channels == 2 || channels > 4 ||
        (channels == 1 && !has_levels ? tensor_is_whole(tensor) : like_masks)) {
        preparation->medium = MEDIUM_MASKS;
        preparation->levels = masks.levels;
        if (!masks.medium && channels <= 2 &&
            (channels == 2 || tensor->element == NNC_BOOL || !tensor_is_whole(tensor))) {
            LIST_PUSH(context->arena, preparation->levels, 0);
            LIST_PUSH(context->arena, preparation->levels, 255);
        }
    } else {
        double whites[] = {like_masks, context->options.white, pictures.white,
                           has_levels ? 0 : find_likeness(gallery, MEDIUM_PICTURES, false).white,
                           usual_white(tensor)};
        preparation->medium = MEDIUM_PICTURES;
        for (size_t i = 0; preparation->white == 0; i++)
            preparation->white = whites[i];
    }
    return !is_jpeg_path(gallery->output->argument) ||
           (preparation->medium == MEDIUM_PICTURES && channels != 4) ||
           misuse(context, "JPEG cannot hold the %s of '%s': write a .png",
                  channels == 4 ? "alpha channel" : "exact classes", tensor->name);
}

static bool prepare(Gallery *gallery)
{
    const nnc_tensor *tensor = gallery->output->tensor;
    FileKind kind = file_kind(gallery->output->argument);
    if (!gallery->is_folder && kind != FILE_PICTURE && kind != FILE_SOUND)
        return misuse(gallery->context, "'%s' cannot be written: nnc writes PNG, JPEG and WAV",
                      gallery->output->argument);
    bool reads_pictures = gallery->source && !gallery->source->has_sounds;
    bool sounds = gallery->is_folder ? tensor->rank < 4 && !reads_pictures : kind == FILE_SOUND;
    bool fits = find_media_axes(tensor, sounds, &gallery->axes);
    int64_t channels =
        !fits || gallery->axes.channels < 0 ? 1 : tensor->axes[gallery->axes.channels].extent;
    Preparation flat = find_likeness(gallery, MEDIUM_PICTURES, false);
    gallery->preparation.channels = channels;
    if (fits && !sounds && tensor->rank == 2) { // as a row of features held the input
        fits = tensor->axes[1].extent == flat.channels * flat.size.height * flat.size.width;
        gallery->preparation = (Preparation){.channels = flat.channels, .size = flat.size};
    }
    // In a folder, a row of scores is no sound, nor are a sequence's features.
    if (sounds && gallery->is_folder)
        fits = fits && channels <= 2 && (tensor->rank == 3 || tensor->axes[1].extent < 0);
    bool holds_no_sound = tensor_is_whole(tensor) && tensor->element != NNC_I16;
    if (!fits || (sounds && (holds_no_sound || gallery->context->options.classes))) {
        misuse(gallery->context, "'%s' cannot be written as %s to %s", tensor->name,
               sounds ? "sounds" : "pictures", gallery->output->argument);
        report_help(&gallery->context->diagnostics, "write it to an .npy or .csv file");
        return false;
    }
    return sounds ? prepare_sounds(gallery) : prepare_pictures(gallery);
}

// ---- Paths ----

static const char *path_of(Arena *arena, const Gallery *gallery, int64_t row)
{
    const char *path = gallery->output->argument;
    if (!gallery->is_folder)
        return path;
    const Collection *source = gallery->source;
    int digits = snprintf(NULL, 0, "%lld", (long long)gallery->samples - 1);
    const char *name = !source             ? arena_format(arena, "%0*lld", digits, (long long)row)
                       : source->is_folder ? collection_name(source, row)
                                           : path_name(collection_name(source, row));
    const char *extension = gallery->preparation.medium == MEDIUM_SOUNDS ? ".wav" : ".png";
    return arena_format(arena, "%s%s%s", path, path[strlen(path) - 1] == '/' ? "" : "/",
                        path_with_extension(arena, name, extension));
}

static bool is_within(Arena *arena, const char *path, const char *folder)
{
    char resolved[PATH_MAX];
    while (!realpath(path, resolved) && strcmp(path, path_folder(arena, path)) != 0)
        path = path_folder(arena, path);
    for (path = file_exists(path) ? resolved : "/"; strcmp(path, "/") != 0;
         path = path_folder(arena, path))
        if (file_is_same(arena, path, folder))
            return true;
    return false;
}

static bool check_paths(const Gallery *gallery)
{
    Context *context = gallery->context;
    Arena *arena = context->arena;
    const char *argument = gallery->output->argument;
    FOR_EACH (input, gallery->dataset->bindings)
        if (input->collection && input->collection->is_folder &&
            is_within(arena, argument, input->argument))
            return misuse(context, "writing to '%s' would change the folder %s, which is the input",
                          argument, input->argument);
    if (!gallery->is_folder && gallery->samples != 1) {
        misuse(context, "'%s' can hold one sample, but there are %lld", argument,
               (long long)gallery->samples);
        report_help(&context->diagnostics, "name a folder, as in %s=results/",
                    gallery->output->tensor->name);
        return false;
    }
    Table taken = {.arena = arena};
    bool named = gallery->source && !gallery->source->is_folder;
    for (int64_t row = 0; row < gallery->samples; row++) {
        const char *path = path_of(arena, gallery, row);
        if (table_get_string(&taken, path))
            return misuse(context, "two inputs have one name, so both would be written to '%s'",
                          path);
        table_put_string(&taken, path, path);
        if ((row == 0 || (named && file_exists(path))) && !check_output(context, path))
            return false;
    }
    return true;
}

Gallery *gallery_create(const Dataset *dataset, const DataBinding *output)
{
    Context *context = dataset->model->context;
    Array layout = model_tensor_layout(dataset->model, output->index, dataset->sizes);
    const Collection *source = dataset_collection(dataset);
    Gallery *gallery = NEW(context->arena, Gallery);
    *gallery = (Gallery){dataset, output, context,
                         .is_folder = is_folder_path(output->argument) ||
                                      file_kind(output->argument) == FILE_OTHER,
                         .samples = layout.shape[0]};
    gallery->source = source && (int64_t)source->files.count == gallery->samples ? source : NULL;
    bool created = prepare(gallery) && check_paths(gallery) &&
                   succeeded(context, load_codecs(context->arena, &gallery->codecs));
    return created ? gallery : NULL;
}

// ---- Writing ----

// [places][channels], or NULL after an error.
static double *interleave(Arena *arena, Gallery *gallery, const Array *sample, const char *path)
{
    int64_t channels = gallery->preparation.channels, count = array_count(sample);
    Array array =
        array_over(sample->data, sample->storage, 2, (int64_t[]){count / channels, channels});
    if (gallery->axes.channels <= 1) {
        array.strides[0] = storage_bytes(array.storage);
        array.strides[1] = array.shape[0] * array.strides[0];
    }
    double *values = NEW_ARRAY(arena, double, (size_t)count);
    array_copy(&array, STORAGE_F64, values);
    for (int64_t i = 0; i < count; i++)
        if (isnan(values[i])) {
            fail(gallery->context, "'%s' holds NaN, so %s cannot be written",
                 gallery->output->tensor->name, path);
            return NULL;
        }
    return values;
}

static double clip(Gallery *gallery, double value, double least, double most, const char *path)
{
    double margin = tolerated_overshoot * most;
    if (!gallery->has_warned && (value < least - margin || value > most + margin)) {
        gallery->has_warned = true;
        report_warning(&gallery->context->diagnostics, (Span){0},
                       "'%s' is clipped to the range %g to %g, but reaches %g in %s",
                       gallery->output->tensor->name, least, most, value, path);
    }
    return fmin(fmax(value, least), most);
}

// Without its padding: the length that the model would give for that sound alone.
static int64_t own_length(Arena *arena, const Gallery *gallery, int64_t row, int64_t padded)
{
    const Collection *source = gallery->source;
    if (!source || !source->has_sounds)
        return padded;
    const Model *model = gallery->dataset->model;
    const nnc_axis *time = &source->tensor->axes[source->axes.time];
    int64_t length = source->files.items[row].length;
    if (time->size < 0)
        return padded == time->extent ? length : padded;
    int64_t *sizes = arena_copy(arena, gallery->dataset->sizes,
                                (size_t)model->library->size_count * sizeof *sizes);
    sizes[time->size] = length;
    length = model_tensor_layout(model, gallery->output->index, sizes).shape[gallery->axes.time];
    return length > 0 && length < padded ? length : padded;
}

static bool write_as_sound(Arena *arena, Gallery *gallery, const Array *sample, int64_t row,
                           const double *values, const char *path)
{
    Sound sound = {own_length(arena, gallery, row, sample->shape[gallery->axes.time]),
                   (int)gallery->preparation.channels, (int)gallery->preparation.rate, NULL};
    sound.values = NEW_ARRAY(arena, float, (size_t)(sound.length * sound.channels));
    double loudest = sample->storage == STORAGE_I16 ? -(double)INT16_MIN : 1;
    for (int64_t i = 0; i < sound.length * sound.channels; i++)
        sound.values[i] = (float)clip(gallery, values[i] / loudest, -1, 1, path);
    return succeeded(gallery->context, write_sound(arena, gallery->codecs, path, &sound));
}

// Each pixel gets the level that stands for its class in the masks of training.
static bool paint_classes(Arena *arena, const Gallery *gallery, const double *values,
                          Picture *picture)
{
    const nnc_tensor *tensor = gallery->output->tensor;
    LevelList levels = gallery->preparation.levels;
    int64_t pixels = (int64_t)picture->width * picture->height;
    int64_t channels = gallery->preparation.channels;
    Level *painted = NEW_ARRAY(arena, Level, (size_t)pixels), highest = 0;
    int64_t end = levels.count ? (int64_t)levels.count : UINT16_MAX + 1;
    for (int64_t i = 0; i < pixels; i++) {
        int64_t class;
        if (!choose_class(gallery->context, tensor, values + i * channels, channels, &class))
            return false;
        if (class < 0 || class >= end)
            return fail(gallery->context, "'%s' gives class %lld, but its masks hold 0 to %lld",
                        tensor->name, (long long)class, (long long)end - 1);
        painted[i] = levels.count ? levels.items[class] : (Level) class;
        highest = painted[i] > highest ? painted[i] : highest;
    }
    picture->channels = highest >= LEVEL_COLOUR ? 3 : 1;
    picture->white = highest > UINT8_MAX && picture->channels == 1 ? UINT16_MAX : UINT8_MAX;
    uint8_t *bytes = picture->values = arena_allocate(arena, (size_t)pixels, 3);
    for (int64_t i = 0; i < pixels; i++) {
        if (picture->white > UINT8_MAX)
            ((uint16_t *)picture->values)[i] = (uint16_t)painted[i];
        for (int c = 0; picture->white == UINT8_MAX && c < picture->channels; c++)
            *bytes++ =
                (uint8_t)(painted[i] < LEVEL_COLOUR ? painted[i] : painted[i] >> (16 - 8 * c));
    }
    return true;
}

static bool write_as_picture(Arena *arena, Gallery *gallery, const Array *sample,
                             const double *values, const char *path)
{
    const Preparation *preparation = &gallery->preparation;
    const MediaAxes *axes = &gallery->axes;
    PictureSize size = axes->height < 0
                           ? preparation->size
                           : (PictureSize){sample->shape[axes->height], sample->shape[axes->width]};
    Picture picture = {(int)size.width, (int)size.height, (int)preparation->channels,
                       .white = UINT8_MAX};
    if (preparation->medium == MEDIUM_PICTURES) {
        uint8_t *bytes = picture.values = NEW_ARRAY(arena, uint8_t, (size_t)array_count(sample));
        for (int64_t i = 0, count = array_count(sample); i < count; i++)
            bytes[i] = (uint8_t)lround(clip(gallery, values[i], 0, preparation->white, path) /
                                       preparation->white * UINT8_MAX);
    } else if (!paint_classes(arena, gallery, values, &picture)) {
        return false;
    }
    return succeeded(gallery->context, write_picture(arena, gallery->codecs, path, &picture));
}

bool gallery_write(Gallery *gallery, const Array *part, int64_t first)
{
    if (first + part->shape[0] > gallery->samples) // the call itself found their number
        return fail(gallery->context, "'%s' is not a list of samples",
                    gallery->output->tensor->name);
    bool written = true;
    for (int64_t i = 0; written && i < part->shape[0]; i++) {
        Arena *scratch = arena_create();
        Array sample = array_slice(part, 0, i, 1);
        const char *path = path_of(scratch, gallery, first + i);
        const double *values = interleave(scratch, gallery, &sample, path);
        written =
            values && (gallery->preparation.medium == MEDIUM_SOUNDS
                           ? write_as_sound(scratch, gallery, &sample, first + i, values, path)
                           : write_as_picture(scratch, gallery, &sample, values, path));
        arena_destroy(scratch);
    }
    return written;
}
