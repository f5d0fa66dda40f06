// The forms of a variable's embedded data.
//
// Most begin with one byte, an NNC_STORED_ constant, so that floats which 16 bits hold exactly, as
// those of a float16 file, take only those. A variable with a grouping (core/steps.h) has first its
// steps, low bits first, and then the bounds of its groups as floats in that form.
#pragma once

#include "runtime/core/source.h"
#include "runtime/core/steps.h"

// Copies bytes from an offset within one variable's data.
typedef struct {
    nnc_status (*fetch)(void *context, size_t offset, void *to, size_t bytes);
    void *context;
} nnc_fetcher;

// Fills in a piece of a variable that has `bytes` bytes in memory. `grouping` may be NULL.
nnc_status nnc_read_stored(nnc_fetcher from, const nnc_grouping *grouping, size_t bytes,
                           nnc_piece piece);
