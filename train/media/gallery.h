// Writes an output as pictures or sounds, with a file for each sample.
#pragma once

#include "train/data/dataset.h"

typedef struct Gallery Gallery;

// Whether the path that --output gives asks for that: one such file, or a folder.
bool is_gallery_path(Context *context, const char *path);
// Checks all that it can before the work. Returns NULL after an error.
Gallery *gallery_create(const Dataset *dataset, const DataBinding *output);
// `part` is contiguous, and holds the samples from `first` on.
bool gallery_write(Gallery *gallery, const Array *part, int64_t first);
