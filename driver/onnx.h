// ONNX models on the command line.
#pragma once

#include "driver/context.h"
#include "ir/tensor/module.h"

bool is_onnx_model(const char *path);
// Imports the model with its -D and --bind. Returns NULL after an error.
Module *read_onnx(Context *context);
// What `nnc check` shows of it.
void describe_onnx(Writer *writer, const Module *module);
