// What a model's source says, before any code is made: its layers, or an ONNX model's tensors.
#pragma once

#include "driver/context.h"

// Also draws the picture that --graph names. Returns NULL after an error.
const char *describe_source(Context *context);
