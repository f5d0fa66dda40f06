// Finds the accesses that are worth prefetching. Blocks touch a short run of each of several rows,
// which a processor does not foresee.
#include "codegen/cpu/schedule/schedule.h"

enum { NEAR_BYTES = 256 * 1024 };

bool access_is_far(const Nest *nest, const Access *access, const Symbol *column)
{
    const Buffer *buffer = access->buffer;
    const Size *step = nest_stride(nest, access->offset, column);
    return buffer->kind != BUFFER_LOCAL && !access->displacement && step && size_is(step, 1) &&
           size_typical(shape_count(nest->pool, &buffer->shape)) >
               NEAR_BYTES / buffer_element_bytes(buffer);
}

AccessList far_accesses(const Nest *nest, SymbolList rows, const Symbol *column)
{
    AccessList all = stage_accesses(nest->arena, &nest->stage), far = {0};
    FOR_EACH (access, all)
        if (access_is_far(nest, access, column) && size_depends_on_any(access->offset, rows) &&
            !size_depends_on_any(access->offset, nest->stage.reduced))
            LIST_PUSH(nest->arena, far, access);
    return far;
}
