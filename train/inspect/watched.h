// What `nnc run` does for --watch and --find-nan.
#pragma once

#include "train/data/dataset.h"

// Appends the watched values to the outputs, each with its file if it has one.
bool start_inspecting(Model *model, DataBindingList *outputs);
// A table of the watched values among the outputs: their shapes, ranges and means.
const char *summarize_watched(Arena *arena, DataBindingList outputs);
