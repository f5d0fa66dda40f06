// Data files, bound to a model's tensors and checked against them.
#pragma once

#include "driver/model.h"
#include "support/data/data.h"

typedef enum {
    ORIGIN_NUMBERS,       // an array or a table
    ORIGIN_MEDIA,         // pictures or sounds
    ORIGIN_SUBFOLDERS,    // the class of each of those
    ORIGIN_SOUND_LENGTHS, // before they were padded
} DataOrigin;

typedef struct {
    int index; // among the library's tensors
    const nnc_tensor *tensor;
    const char *argument;     // "x.npy" or "cars.csv:mpg"; NULL if none was given
    StringList further_files; // of pictures or sounds, after the first
    DataOrigin origin;
    Array file;         // as it was read
    Array array;        // the same elements, with the tensor's axes
    StringList classes; // if it named them

    // Of an input or target of pictures or sounds. Its arrays have no data until it is loaded.
    struct Collection *collection;
    // Of an output that is written as those.
    struct Gallery *gallery;
} DataBinding;

typedef LIST(DataBinding *) DataBindingList;

typedef struct {
    Model *model;
    nnc_entry_kind entry;
    const char *flag;
    bool teaches;
    DataReader reader;
    DataBindingList bindings;
    int64_t *sizes;
    int64_t samples; // 1 if the model has no batch axis
    int64_t *counts; // from --samples: how many of them each member has; or NULL
} Dataset;

typedef struct {
    nnc_entry_kind entry;
    const char *flag; // the option that gave the arguments
    StringList arguments;
    bool teaches; // the model trains on it, and so remembers its classes, columns and preparation
} DataRequest;

// ---- dataset.c ----

// The entry's outputs, or else its inputs and targets, with the arguments of the option `flag`
// shared out among them. Returns false after an error.
bool bind_arguments(Model *model, nnc_entry_kind entry, bool outputs, const char *flag,
                    StringList arguments, DataBindingList *bindings);
// Reads and checks the files for the entry. Close the dataset whatever the result.
bool dataset_open(Dataset *dataset, Model *model, DataRequest request);
void dataset_close(Dataset *dataset);
// A copy of the sizes, for a call on that many samples.
int64_t *dataset_sizes(const Dataset *dataset, int64_t samples);
// Of the numbers, whatever the files' format. It must be loaded.
uint32_t dataset_checksum(const Dataset *dataset);
// The first of pictures or sounds, whose files name the samples; or NULL.
const struct Collection *dataset_collection(const Dataset *dataset);

// Whether it is the target that marks a full-batch optimizer's samples, which no file gives.
bool tensor_is_split(const nnc_tensor *tensor);
bool tensor_is_label(const nnc_tensor *tensor);
bool tensor_is_logit(const nnc_tensor *tensor); // an output that the loss takes as one
bool tensor_is_length(const nnc_tensor *tensor);
bool tensor_is_whole(const nnc_tensor *tensor); // its elements are no floats
// Integers of 8 or 16 bits, which are levels of light or sound unless the model takes them as
// labels.
bool tensor_is_small_whole(const nnc_tensor *tensor);
// The value of white in a picture, unless the user or the weights give another.
double usual_white(const nnc_tensor *tensor);
// The fixed number that its elements stay under, such as the count of classes; or 0.
int64_t range_end(const Model *model, const nnc_tensor *tensor);

bool has_trained_parameters(const Model *model);
void warn_if_untrained(const Model *model);

// ---- loading.c ----

// Whether it is pictures or sounds that are not loaded.
bool binding_is_in_files(const DataBinding *binding);
// Writes those samples as its tensor takes them. They must be its first axis, if it has any.
bool binding_gather(const DataBinding *binding, const int64_t *rows, int64_t count, void *batch);
// These decode all the pictures and sounds into their arrays.
bool binding_load(DataBinding *binding);
bool dataset_load(const Dataset *dataset);
// Adds the samples of `more`, which was opened for the same entry, for a full-batch optimizer.
bool dataset_append(Dataset *dataset, const Dataset *more);

// ---- members.c ----

bool read_one_each(Context *context, const char *argument, int64_t members, double *numbers);
bool read_sample_counts(Dataset *dataset);
// Whether the element, by its place in row-major order, is in a sample that its member lacks.
bool is_past_samples(const Dataset *dataset, const DataBinding *binding, int64_t place);

// ---- shapes.c ----

// Gives each array its tensor's axes, and finds the sizes.
bool match_shapes(Dataset *dataset);

// ---- values.c ----

// Whether every element is one that its tensor can take; in training, also finite.
bool check_values(const Dataset *dataset, const DataBinding *binding, bool training);
// "y.npy, row 3" or "cars.csv:4, column 'mpg'", for a place in row-major order.
const char *place_text(Arena *arena, const Array *file, int64_t place);

// ---- names.c ----

// Replaces class names by their numbers. If the data teaches, a model without names takes these.
bool number_classes(const Dataset *dataset, DataBinding *binding);
// Refuses a table whose columns are in another order than in training, which records the order.
bool check_column_order(const Dataset *dataset, const DataBinding *binding);
// Those that the weights remember for a target.
StringList class_names(const Model *model, const nnc_tensor *target);
// The class names that go with an output's features; none if that is not certain.
StringList output_classes(const Model *model, const nnc_tensor *output);
// The same for an output that is known to classify. It may have more classes than names.
StringList names_for_scores(const Model *model, const nnc_tensor *output);
// "a, b, c", or the first twenty and an ellipsis.
const char *some_names_text(Arena *arena, StringList names);
