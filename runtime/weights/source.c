// Moves a variable's elements in pieces.
#include "runtime/weights/source.h"

#include "runtime/core/element.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

nnc_status nnc_pour(const nnc_model *model, int variable, nnc_source source, nnc_sink sink)
{
    size_t bytes = model->descriptor->variables[variable].bytes;
    nnc_piece piece = {variable, .data = malloc(nnc_minimum(bytes + 1, NNC_PIECE_BYTES))};
    if (!piece.data)
        return NNC_OUT_OF_MEMORY();
    nnc_status status = NNC_OK;
    do { // even without elements, so that a source can refuse the variable
        piece.bytes = nnc_minimum(bytes - piece.offset, NNC_PIECE_BYTES);
        status = source.handle(source.context, piece);
        if (status == NNC_OK)
            status = sink.handle(sink.context, piece);
        piece.offset += piece.bytes;
    } while (status == NNC_OK && piece.offset < bytes);
    free(piece.data);
    return status;
}

// Each step can be undone, so a change to any one word changes the result.
static uint64_t absorb(uint64_t state, uint64_t word)
{
    state = (state ^ word) * 0x9e3779b97f4a7c15U;
    state = (state ^ (state >> 32)) * 0xbf58476d1ce4e5b9U;
    return state ^ (state >> 29);
}

uint64_t nnc_digest(uint64_t digest, const void *data, size_t bytes)
{
    enum { LANES = 8 }; // independent chains of products keep up with memory
    uint64_t lanes[LANES] = {0};
    size_t rounds = bytes / sizeof lanes;
    for (size_t round = 0; round < rounds; round++)
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] = absorb(lanes[lane], NNC_READ_AS(uint64_t, data, round * LANES + lane));
    for (size_t lane = 0; lane < LANES; lane++)
        digest = absorb(digest, lanes[lane]);
    for (size_t i = rounds * sizeof lanes; i < bytes; i++)
        digest = absorb(digest, NNC_READ_AS(uint8_t, data, i));
    return absorb(digest, bytes);
}

int nnc_read_at(int descriptor, size_t offset, void *to, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t count = pread(descriptor, (char *)to + done, bytes - done, (off_t)(offset + done));
        if (count > 0)
            done += count;
        else if (count == 0 || errno != EINTR)
            return count == 0 ? ENODATA : errno;
    }
    return 0;
}
