// Data files, bound to a model's tensors and checked against them.
#pragma once

#include "driver/model.h"
#include "support/data/data.h"

typedef struct {
    int index; // among the library's tensors
    const nnc_tensor *tensor;
    const char *argument; // "x.npy" or "cars.csv:mpg"; NULL if none was given
    Array file;           // as it was read
    Array array;          // the same elements, with the tensor's axes
} DataBinding;

typedef LIST(DataBinding *) DataBindingList;

typedef struct {
    Model *model;
    nnc_entry_kind entry;
    DataReader reader;
    DataBindingList bindings;
    int64_t *sizes;
    int64_t samples; // 1 if the model has no batch axis
    int64_t *counts; // from --samples: how many of them each member has; or NULL
} Dataset;

// ---- dataset.c ----

// The entry's outputs, or else its inputs and targets, with the arguments of the option `flag`
// shared out among them. Returns false after an error.
bool bind_arguments(Model *model, nnc_entry_kind entry, bool outputs, const char *flag,
                    StringList arguments, DataBindingList *bindings);
// Reads and checks the files for the entry. Close the dataset whatever the result.
bool dataset_open(Dataset *dataset, Model *model, nnc_entry_kind entry, const char *flag);
void dataset_close(Dataset *dataset);
// A copy of the sizes, for a call on that many samples.
int64_t *dataset_sizes(const Dataset *dataset, int64_t samples);
// Of the numbers, whatever the files' format.
uint32_t dataset_checksum(const Dataset *dataset);

// Whether it is the target that marks a full-batch optimizer's samples, which no file gives.
bool tensor_is_split(const nnc_tensor *tensor);
bool tensor_is_label(const nnc_tensor *tensor);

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

// Replaces class names by their numbers. In training, a model that has no names yet takes these.
bool number_classes(const Dataset *dataset, DataBinding *binding, bool training);
// Refuses a table whose columns are in another order than in training, which records the order.
bool check_column_order(const Dataset *dataset, const DataBinding *binding, bool training);
// The class names that go with an output's features; none if that is not certain.
StringList output_classes(const Model *model, const nnc_tensor *output);
