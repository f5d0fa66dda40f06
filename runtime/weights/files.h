// Loading and saving an instance's weights, with or without the state of its training.
#pragma once

#include "runtime/core/instance.h"
#include "runtime/weights/weights.h"

typedef nnc_status nnc_file_check(const nnc_descriptor *descriptor, const nnc_safetensors *file);

// With a check, the file is a checkpoint that must pass it.
nnc_status nnc_load_file(nnc_instance *instance, const char *path, nnc_file_check *check);
nnc_status nnc_save_file(nnc_instance *instance, const char *path, bool checkpoint);
// From the file, or else the value that the variable has.
nnc_status nnc_read_wanted(nnc_instance *instance, const nnc_wanted *wanted, nnc_piece piece);
