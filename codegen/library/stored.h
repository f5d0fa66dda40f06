// Writes a variable's embedded data in one of the forms of runtime/weights/stored.h.
#pragma once

#include "ir/tensor/module.h"
#include "runtime/core/steps.h"
#include "support/file.h"

typedef LIST(Bytes) BytesList;

typedef struct {
    BytesList parts;
    size_t size;
    nnc_grouping grouping; // zeroed if the data is exact
} StoredData;

StoredData store_data(Arena *arena, const Variable *variable);
// Of the piece that starts at this byte, as the runtime will read it.
uint64_t stored_digest(const StoredData *stored, size_t variable_bytes, size_t offset, char *room);
