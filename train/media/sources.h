// Fills a dataset's tensors from pictures and sounds, and from what their folders imply.
#pragma once

#include "train/data/dataset.h"

// Gives an argument that names no tensor to the input that it must be for. Returns false if none
// is.
bool bind_unnamed_media(Arena *arena, const char *argument, DataBindingList bindings);
// Sets each binding's origin, and binds those that a folder implies: labels, and sounds' lengths.
void find_origins(Dataset *dataset);
// Sets the `file` of each binding that is not from a file of numbers.
bool open_media(Dataset *dataset);
// Once the shapes are matched: whether rows of numbers can be told which files they go with.
bool check_order_of_files(const Dataset *dataset);
// A line for each collection, such as "x: 4000 pictures, as 28 × 28 grey from 0 to 1".
const char *describe_media(const Dataset *dataset);
