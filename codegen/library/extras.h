// Which of the runtime's code a model needs, so that its library links no other.
#pragma once

#include "codegen/library/data.h"

// Initialisers of a descriptor's calls, and of nnc_model.extras.
void write_listed_calls(Writer *writer, const Interface *interface);
void write_extras(Writer *writer, const Interface *interface, const LibraryData *data);
// Whether those can lead into this folder of the runtime: "cuda".
bool needs_runtime_folder(const Interface *interface, const char *folder);
// Whether they look at nnc_program.usages.
bool needs_usages(const Interface *interface);
