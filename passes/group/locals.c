// Shrinks each buffer that lives within one tiled part to the size of a tile, and makes it local.
#include "passes/planner.h"

typedef struct {
    const Stage *stage;
    const Access *access;
} Reference;

typedef struct {
    Buffer *buffer;
    const Part *part; // NULL if several use it
    LIST(Reference) references;
} Usage;

typedef LIST(Usage *) UsageList;

static void note_use(Table *usages, UsageList *order, const Part *part, Reference reference)
{
    Buffer *buffer = reference.access->buffer;
    Usage *usage = table_get_pointer(usages, buffer);
    if (!usage) {
        usage = NEW(usages->arena, Usage);
        *usage = (Usage){.buffer = buffer, .part = part};
        table_put_pointer(usages, buffer, usage);
        LIST_PUSH(usages->arena, *order, usage);
    }
    if (usage->part != part || reference.access->displacement)
        usage->part = NULL;
    LIST_PUSH(usages->arena, usage->references, reference);
}

// The index where all the stage's own axes are 0.
static const Size *index_at_start(const Reference *reference, int d)
{
    const Size *index = reference->access->index[d], *zero = size_constant(index->pool, 0);
    FOR_EACH (axis, reference->stage->axes)
        index = size_substitute(index, axis, zero);
    FOR_EACH (axis, reference->stage->reduced)
        index = size_substitute(index, axis, zero);
    return index;
}

// If every access along the axis starts at the same place, which moves with the tile or the step,
// the local buffer starts there too. Returns the extent that it needs, or 0 if it cannot.
static int64_t window_along(const Usage *usage, int d, const Size **origin)
{
    *origin = index_at_start(usage->references.items, d);
    int64_t extent = 0;
    FOR_EACH (reference, usage->references) {
        const Size *within = size_subtract(reference.access->index[d], *origin);
        if (size_is_constant(*origin) || index_at_start(&reference, d) != *origin ||
            !size_is_nonnegative(within) || size_upper_bound(within) == INT64_MAX)
            return 0;
        if (size_upper_bound(within) >= extent)
            extent = size_upper_bound(within) + 1;
    }
    return extent;
}

bool place_local(Planner *planner, Part *part, Buffer *buffer)
{
    SizePool *sizes = planner->module->sizes;
    const Size *bytes = size_times(layout_span(sizes, &buffer->layout, &buffer->shape),
                                   element_bytes(buffer->element));
    if (!size_is_constant(bytes) || buffer->layout.panel ||
        bytes->constant > planner->target->local_bytes - part->local_bytes)
        return false;
    buffer->kind = BUFFER_LOCAL;
    if (buffer_is_narrow(buffer)) // on chip, rounding would only cost instructions
        buffer->layout.stored = STORED_FULL;
    buffer->offset = size_constant(sizes, part->local_bytes);
    part->local_bytes +=
        aligned_bytes(sizes, buffer->element, &buffer->shape, &buffer->layout)->constant;
    LIST_PUSH(planner->arena, part->locals, buffer);
    return true;
}

static void try_local(Planner *planner, Part *part, const Usage *usage)
{
    Buffer *buffer = usage->buffer, whole = *buffer;
    for (int d = 0; d < buffer->shape.rank; d++) {
        int64_t extent = window_along(usage, d, &buffer->origin[d]);
        if (extent)
            buffer->shape.extents[d] = size_constant(planner->module->sizes, extent);
        else
            buffer->origin[d] = NULL;
    }
    if (!place_local(planner, part, buffer))
        *buffer = whole;
}

void choose_locals(Planner *planner)
{
    Table usages = {.arena = planner->scratch};
    PartList parts = plan_parts(planner->scratch, planner->plan);
    UsageList order = {0};
    FOR_EACH (part, parts)
        FOR_EACH (stage, part->stages) {
            for (size_t i = 0; i < stage->stores.count; i++)
                note_use(&usages, &order, part, (Reference){stage, &stage->stores.items[i].access});
            ScalarList loads = stage_loads(usages.arena, stage);
            FOR_EACH (load, loads)
                note_use(&usages, &order, part, (Reference){stage, &load->access});
        }
    FOR_EACH (usage, order)
        if (usage->part && usage->part->tiles.count && usage->buffer->kind == BUFFER_WORKSPACE)
            try_local(planner, (Part *)usage->part, usage);
}
