// The pictures or sounds of one tensor. They stay in their files, and are decoded a batch at a
// time.
#pragma once

#include "support/data/media.h"
#include "support/threads.h"
#include "train/media/preparation.h"

typedef struct {
    const char *path;
    // The survey finds the rest.
    PictureSize size;
    int64_t length;
    int channels, rate;
    bool damaged;
} MediaFile;

// Where a tensor has the axes of a picture or a sound; -1 for those that it lacks.
typedef struct {
    int channels, height, width, time;
} MediaAxes;

// The lowest levels in some pictures, in order, each with the first file that has it.
enum { MOST_LEVELS = 257 };
typedef struct {
    int count;
    struct {
        Level level;
        size_t file;
    } found[MOST_LEVELS], highest;
} LevelCensus;

typedef struct Collection {
    Context *context;
    const Codecs *codecs;
    const nnc_tensor *tensor;
    const char *argument;
    bool is_folder, has_sounds;
    LIST(MediaFile) files;
    StringList subfolders;
    MediaAxes axes;
    LevelCensus census;

    Preparation preparation;
    int64_t classes; // that a mask may hold; 0 if the model does not say
    int64_t length;  // to which sounds are padded
} Collection;

// ---- collection.c ----

// Lists a folder, or takes the files that are named. Returns NULL after an error.
Collection *collection_list(Context *context, const nnc_tensor *tensor, StringList paths);
// The file's path within the folder, or else as it was given.
const char *collection_name(const Collection *collection, int64_t row);
// Puts the second's files in the order of the first's, by their names without the extensions.
bool collections_pair(const Collection *first, Collection *second);
// An array of words: the subfolder that each file is in.
bool collection_classes(const Collection *collection, Array *classes);

// Whether the tensor has the axes for that. A row of features can hold a picture too.
bool find_media_axes(const nnc_tensor *tensor, bool sounds, MediaAxes *axes);

// ---- survey.c ----

// Decodes every file once, names those that are damaged, and notes the sizes of the others. The
// census of pictures ends once it has more than `most_levels`, which may be 0.
bool collection_survey(Collection *collection, int most_levels);

// ---- fitting.c ----

// Surveys the files, and settles how they become the tensor. `sizes` holds the library's sizes
// that other collections have settled, or 0. If the data `teaches`, the weights remember it.
bool collection_fit(Collection *collection, const Model *model, int64_t *sizes, bool teaches);
// The tensor's type and shape with all the files, without data.
Array collection_layout(const Collection *collection);

// ---- decoding.c ----

// The class that a mask means by that level, or -1.
int64_t class_of_level(const Collection *collection, Level level);
const char *stray_level_text(Arena *arena, const Collection *collection, const char *path,
                             Level level);

// Some files on their way into a batch, on other threads.
typedef struct {
    const Collection *collection;
    int64_t *rows; // for the caller to fill in
    int64_t count; // of those being decoded, or 0
    bool *failed;
    char *batch;
    TaskQueue queue;
} Decoding;

size_t decoding_threads(const Context *context);
Decoding *decoding_create(Arena *arena, const Collection *collection, int64_t capacity);
void decoding_start(Decoding *decoding, int64_t count, void *batch);
bool decoding_finish(Decoding *decoding);
void decoding_cancel(Decoding *decoding);
// All in one call: `count` of the `rows` from `first` on, or of all the rows if that is NULL.
bool collection_decode(const Collection *collection, const int64_t *rows, int64_t first,
                       int64_t count, void *batch);
