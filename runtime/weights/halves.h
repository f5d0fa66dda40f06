// Embedded floats that 16 bits hold exactly, as those of a float16 file, take only those.
//
// A variable's embedded data begins with one byte, an NNC_STORED_ constant.
#pragma once

#include "runtime/core/call.h"
#include "runtime/core/source.h"

// What that many bytes of a variable take after it.
static inline size_t nnc_stored_bytes(int stored, size_t bytes)
{
    return stored == NNC_STORED_FULL ? bytes : bytes / 2;
}

// The piece's data begins with its elements as they are stored.
void nnc_widen_piece(int stored, nnc_piece piece);
