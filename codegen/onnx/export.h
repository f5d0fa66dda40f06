// Writes a model's inference as an ONNX file.
#pragma once

#include "ir/tensor/module.h"
#include "support/diagnostics.h"
#include "support/file.h"

// The module has been through the graph passes and holds its weights. It is used up.
// Returns false after reporting whatever ONNX cannot express.
bool onnx_export(Module *module, Diagnostics *diagnostics, Bytes *file);
