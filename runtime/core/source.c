// Moves a variable's elements in pieces.
#include "runtime/core/instance.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

nnc_status nnc_pour_through(const nnc_instance *instance, int variable, nnc_source source,
                            nnc_sink sink, char *room)
{
    size_t bytes = instance->descriptor->variables[variable].bytes;
    nnc_piece piece = {variable, .data = room};
    do { // even without elements, so that a source can refuse the variable
        piece.bytes = nnc_minimum(bytes - piece.offset, NNC_PIECE_BYTES);
        NNC_TRY(source.handle(source.context, piece));
        NNC_TRY(sink.handle(sink.context, piece));
        piece.offset += piece.bytes;
    } while (piece.offset < bytes);
    return NNC_OK;
}

nnc_status nnc_pour(const nnc_instance *instance, int variable, nnc_source source, nnc_sink sink)
{
    char *room =
        malloc(nnc_minimum(instance->descriptor->variables[variable].bytes + 1, NNC_PIECE_BYTES));
    if (!room)
        return NNC_OUT_OF_MEMORY();
    nnc_status status = nnc_pour_through(instance, variable, source, sink, room);
    free(room);
    return status;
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
