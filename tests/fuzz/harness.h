// What the harnesses share. Any bytes must be read or refused with a message, and what is read
// must be fit for the steps that follow.
#pragma once

#include "ir/tensor/module.h"
#include "support/data/data.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// Aborts unless a message came with a refusal, and only with one.
static inline void check_outcome(const Diagnostics *diagnostics, bool accepted)
{
    assert(accepted == (diagnostics->error_count == 0));
    diagnostics_write(diagnostics, &(Writer){.arena = diagnostics->arena}, false);
}

// compile.c: through the IR's text and back, then on to C or CUDA source. `choice` picks the way.
void compile_module(Module *module, size_t choice);

// array.c: visits every element, and requires what is written from them to read back the same.
void use_array(Arena *arena, const Array *array);
