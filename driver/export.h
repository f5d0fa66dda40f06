// `nnc MODEL -o NAME.onnx`.
#pragma once

#include "driver/context.h"

// Whether -o asks for ONNX in place of a library.
bool exports_onnx(const Context *context);
// Writes the file, whose path has been checked.
bool export_onnx(Context *context);
