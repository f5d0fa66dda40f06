// From files to the samples of a batch. Each sample depends on its file alone, so the number of
// threads changes nothing.
#include "train/media/collection.h"

#include "train/data/dataset.h"

#include <math.h>
#include <string.h>

// ---- One sample ----

int64_t class_of_level(const Collection *collection, Level level)
{
    LevelList levels = collection->preparation.levels;
    FOR_EACH (known, levels)
        if (known == level)
            return (int64_t)known_index;
    bool is_class = level < (collection->classes ? collection->classes : LEVEL_COLOUR);
    return levels.count == 0 && is_class ? level : -1;
}

const char *stray_level_text(Arena *arena, const Collection *collection, const char *path,
                             Level level)
{
    StringList known = {0};
    FOR_EACH (each, collection->preparation.levels)
        LIST_PUSH(arena, known, level_text(arena, each));
    const char *taken =
        known.count
            ? arena_format(arena, "was trained on masks of %s", join_words(arena, known, ", "))
        : collection->classes
            ? arena_format(arena, "takes classes 0 to %lld", (long long)collection->classes - 1)
            : "takes grey values, or places in a palette";
    return arena_format(arena, "%s: the mask holds %s, but '%s' %s", path, level_text(arena, level),
                        collection->tensor->name, taken);
}

// `values` is [places][channels].
static void store_sample(const Collection *collection, const double *values, int64_t places,
                         void *sample)
{
    int64_t channels = collection->preparation.channels;
    Array array = array_over(values, STORAGE_F64, 2, (int64_t[]){places, channels});
    if (collection->axes.channels <= 1) {
        array = array_over(values, STORAGE_F64, 2, (int64_t[]){channels, places});
        array.strides[0] = sizeof *values;
        array.strides[1] = channels * (int64_t)sizeof *values;
    }
    array_copy(&array, storage_of(collection->tensor->element), sample);
}

static const char *convert_mask(Arena *arena, const Collection *collection, const char *path,
                                const Picture *picture, void *sample)
{
    PictureSize size = collection->preparation.size;
    int64_t pixels = size.height * size.width, channels = collection->preparation.channels;
    const Level *levels = picture_levels(arena, picture, size);
    double *values = NEW_ARRAY(arena, double, (size_t)(pixels * channels));
    for (int64_t i = 0; i < pixels; i++) {
        int64_t class = class_of_level(collection, levels[i]);
        if (class < 0)
            return stray_level_text(arena, collection, path, levels[i]);
        if (channels == 1)
            values[i] = (double)class;
        else
            values[i * channels + class] = 1;
    }
    store_sample(collection, values, pixels, sample);
    return NULL;
}

static void convert_picture(Arena *arena, const Collection *collection, const Picture *picture,
                            void *sample)
{
    const Preparation *preparation = &collection->preparation;
    int64_t pixels = preparation->size.height * preparation->size.width;
    double *values = picture_values(arena, picture, preparation->size, (int)preparation->channels,
                                    preparation->white);
    if (tensor_is_whole(collection->tensor))
        for (int64_t i = 0; i < pixels * preparation->channels; i++)
            values[i] = round(values[i]);
    store_sample(collection, values, pixels, sample);
}

// Several channels are mixed down to one, and one is repeated for several. Silence fills the rest.
static void convert_sound(Arena *arena, const Collection *collection, const Sound *sound,
                          void *sample)
{
    int64_t channels = collection->preparation.channels;
    int64_t most = channels > sound->channels ? channels : sound->channels;
    double *values = NEW_ARRAY(arena, double, (size_t)(collection->length * channels));
    double share = (double)channels / (double)most;
    for (int64_t c = 0; c < most; c++) {
        const float *from = sound->values + c % sound->channels;
        double *to = values + c % channels;
        for (int64_t step = 0; step < sound->length; step++)
            to[step * channels] += share * from[step * sound->channels];
    }
    if (collection->tensor->element == NNC_I16)
        for (int64_t i = 0; i < collection->length * channels; i++)
            values[i] = fmin(fmax(rint(values[i] * -INT16_MIN), INT16_MIN), INT16_MAX);
    store_sample(collection, values, collection->length, sample);
}

static const char *decode_file(Arena *arena, const Collection *collection, const MediaFile *file,
                               void *sample)
{
    const char *error;
    if (collection->has_sounds) {
        Sound sound;
        error = read_sound(arena, collection->codecs, file->path, &sound);
        if (!error && (sound.length != file->length || sound.channels != file->channels ||
                       sound.rate != file->rate))
            error = arena_format(arena, "%s has changed since it was checked", file->path);
        if (!error)
            convert_sound(arena, collection, &sound, sample);
        rescue_free(sound.values);
        return error;
    }
    Picture picture;
    error = read_picture(arena, collection->codecs, file->path, &picture);
    bool is_mask = collection->preparation.medium == MEDIUM_MASKS;
    if (!error && (is_mask || collection->preparation.channels % 2))
        reveal_drawing(&picture);
    if (!error && is_mask)
        error = convert_mask(arena, collection, file->path, &picture, sample);
    else if (!error)
        convert_picture(arena, collection, &picture, sample);
    rescue_free(picture.values);
    return error;
}

// ---- Batches ----

static const char *decode_place(Arena *arena, const Decoding *decoding, size_t place)
{
    const Collection *collection = decoding->collection;
    return decode_file(arena, collection, &collection->files.items[decoding->rows[place]],
                       decoding->batch + (int64_t)place * collection_layout(collection).strides[0]);
}

static void decode_task(size_t place, void *data)
{
    Decoding *decoding = data;
    Arena *scratch = arena_create();
    decoding->failed[place] = decode_place(scratch, decoding, place) != NULL;
    arena_destroy(scratch);
}

size_t decoding_threads(const Context *context)
{
    return context->options.threads ? (size_t)context->options.threads : usable_cores();
}

Decoding *decoding_create(Arena *arena, const Collection *collection, int64_t capacity)
{
    Decoding *decoding = NEW(arena, Decoding);
    decoding->collection = collection;
    decoding->rows = NEW_ARRAY(arena, int64_t, (size_t)capacity);
    decoding->failed = NEW_ARRAY(arena, bool, (size_t)capacity);
    return decoding;
}

void decoding_start(Decoding *decoding, int64_t count, void *batch)
{
    decoding->count = count;
    decoding->batch = batch;
    start_tasks(&decoding->queue, (size_t)count, decode_task, decoding,
                decoding_threads(decoding->collection->context));
}

// Only this thread may report, so it tries what failed again.
bool decoding_finish(Decoding *decoding)
{
    finish_tasks(&decoding->queue, (Watcher){0}, NULL);
    Context *context = decoding->collection->context;
    size_t count = (size_t)decoding->count;
    decoding->count = 0;
    for (size_t place = 0; place < count; place++)
        if (decoding->failed[place] &&
            !succeeded(context, decode_place(context->arena, decoding, place))) {
            context->library_status = NNC_ERROR_DATA;
            return false;
        }
    return true;
}

void decoding_cancel(Decoding *decoding)
{
    cancel_tasks(&decoding->queue);
    decoding->count = 0;
}

bool collection_decode(const Collection *collection, const int64_t *rows, int64_t first,
                       int64_t count, void *batch)
{
    Arena *scratch = arena_create();
    Decoding *decoding = decoding_create(scratch, collection, count);
    for (int64_t i = 0; i < count; i++)
        decoding->rows[i] = rows ? rows[first + i] : first + i;
    decoding_start(decoding, count, batch);
    bool decoded = decoding_finish(decoding);
    arena_destroy(scratch);
    return decoded;
}
