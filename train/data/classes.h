// From an output's scores to the class of each sample, for --classes.
#pragma once

#include "train/data/dataset.h"

// The first of the highest.
int64_t highest_place(const double *scores, int64_t count);
// Several features are the classes' scores. A single one is a class if it is a whole number, and
// otherwise the logit or the probability of the second of two.
bool choose_class(Context *context, const nnc_tensor *output, const double *features, int64_t count,
                  int64_t *class);

// The one output that classifies each sample, or NULL after an error.
DataBinding *find_class_output(const Model *model, DataBindingList outputs);
// Whether the output's classes can be written as its path asks.
bool check_class_output(const Model *model, const DataBinding *output);
// To a table, or without a path to the listener: each sample's file or number, class and score. To
// an .npy file: the classes' numbers, in place of the features.
bool write_classes(const Dataset *dataset, const DataBinding *output);
