// Turns each access's indices into one offset, by its buffer's layout. A local's are first taken
// from the start of its tile.
#include "passes/planner.h"

static Scalar flatten_access(Scalar scalar, void *sizes)
{
    const Buffer *buffer = scalar.access.buffer;
    if (!buffer)
        return scalar;
    const Size **index = scalar.access.index;
    for (int d = 0; d < buffer->shape.rank; d++)
        if (buffer->origin[d])
            index[d] = size_subtract(index[d], buffer->origin[d]);
    scalar.access = (Access){.buffer = scalar.access.buffer,
                             .offset = layout_offset(sizes, &buffer->layout, &buffer->shape, index),
                             .displacement = scalar.access.displacement};
    return scalar;
}

void flatten_indices(Planner *planner)
{
    StageList stages = plan_stages(planner->scratch, planner->plan);
    FOR_EACH (stage, stages)
        stage_edit(&planner->scalars, stage, flatten_access, planner->module->sizes);
}
