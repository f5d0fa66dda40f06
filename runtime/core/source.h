// Moves a variable's elements from one place to another in pieces, so that no way from a file to
// the kernels, or back, needs room for a second copy.
#pragma once

#include "runtime/descriptor.h"

// A variable is cut at multiples of this, which the second-level cache can hold.
enum { NNC_PIECE_BYTES = 1 << 18 };

typedef struct {
    int variable;
    size_t offset, bytes; // within its row-major elements
    char *data;           // on the host
} nnc_piece;

// A source fills in the piece's data, and a sink takes it.
typedef struct {
    nnc_status (*handle)(void *context, nnc_piece piece);
    void *context;
} nnc_source, nnc_sink;

nnc_status nnc_pour(const nnc_instance *instance, int variable, nnc_source source, nnc_sink sink);
// The same with the caller's room for a piece, so that it cannot run out of memory.
nnc_status nnc_pour_through(const nnc_instance *instance, int variable, nnc_source source,
                            nnc_sink sink, char *room);

// Continues a digest, which tells data apart but would not withstand an adversary.
uint64_t nnc_digest(uint64_t digest, const void *data, size_t bytes);

// Returns 0, an errno, or ENODATA if the file ends first. Files are read, and not mapped, since a
// mapping would crash the process once somebody cut the file short.
int nnc_read_at(int descriptor, size_t offset, void *to, size_t bytes);
