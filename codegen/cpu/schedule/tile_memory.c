#include "codegen/cpu/schedule/tile_memory.h"

#include "codegen/cpu/schedule/schedule.h"

typedef struct {
    const Buffer *buffer;
    size_t first, last; // stages
    SizeList offsets;
    int64_t begin, end; // of a local, in bytes
} Life;

typedef LIST(Life *) LifeList;

static bool run_together(const Stage *left, const Stage *right)
{
    return (left->loop && left->loop == right->loop) || (left->repeated && right->repeated);
}

// In order of birth. What a loop touches lives throughout it.
static LifeList find_lives(Arena *arena, const Part *part)
{
    LifeList lives = {0};
    Table by_buffer = {.arena = arena};
    Stage *const *stages = part->stages.items;
    for (size_t i = 0, first = 0, last = 0; i < part->stages.count; i++) {
        if (i > last)
            first = last = i;
        while (last + 1 < part->stages.count && run_together(stages[last], stages[last + 1]))
            last++;
        AccessList accesses = stage_accesses(arena, stages[i]);
        FOR_EACH (access, accesses) {
            Life *life = table_get_pointer(&by_buffer, access->buffer);
            if (!life) {
                life = NEW(arena, Life);
                *life = (Life){access->buffer, .first = first};
                table_put_pointer(&by_buffer, access->buffer, life);
                LIST_PUSH(arena, lives, life);
            }
            life->last = last;
            LIST_PUSH(arena, life->offsets, access->offset);
        }
    }
    return lives;
}

// ---- Locals ----

static void place_lowest(Life *life, LifeList placed)
{
    const Buffer *buffer = life->buffer;
    int64_t bytes = buffer_element_bytes(buffer);
    for (int d = 0; d < buffer->shape.rank; d++)
        bytes *= buffer->shape.extents[d]->constant;
    bytes += -bytes & (CACHE_LINE - 1);
    for (bool moved = true; moved;) {
        moved = false;
        FOR_EACH (other, placed)
            if (other->last >= life->first && other->begin < life->begin + bytes &&
                life->begin < other->end) {
                life->begin = other->end;
                moved = true;
            }
    }
    life->end = life->begin + bytes;
}

int64_t place_locals(const Part *part, int64_t *offsets)
{
    Arena *arena = arena_create();
    int64_t bytes = 0;
    LifeList lives = part->locals.count ? find_lives(arena, part) : (LifeList){0}, placed = {0};
    FOR_EACH (life, lives)
        FOR_EACH (local, part->locals) {
            if (local != life->buffer)
                continue;
            place_lowest(life, placed);
            LIST_PUSH(arena, placed, life);
            bytes = life->end > bytes ? life->end : bytes;
            if (offsets)
                offsets[local_index] = life->begin;
        }
    arena_destroy(arena);
    return bytes;
}

// ---- Slices ----

static bool takes(const Kernel *kernel, const Buffer *buffer)
{
    FOR_EACH (argument, kernel->arguments)
        if (argument.buffer == buffer)
            return true;
    return false;
}

static bool is_used_elsewhere(Arena *arena, const Plan *plan, const Kernel *own, const Part *part,
                              const Buffer *buffer)
{
    FOR_EACH (kernel, plan->kernels)
        if (kernel != own && takes(kernel, buffer))
            return true;
    FOR_EACH (other, own->parts) {
        LifeList lives = other != part ? find_lives(arena, other) : (LifeList){0};
        FOR_EACH (life, lives)
            if (life->buffer == buffer)
                return true;
    }
    return false;
}

static const Size *slice_step(const Life *life, const Symbol *tile)
{
    const Size *step = size_coefficient(life->offsets.items[0], tile);
    FOR_EACH (offset, life->offsets)
        if (size_coefficient(offset, tile) != step)
            return NULL;
    SymbolList symbols = {0};
    if (step)
        size_collect_symbols(step, &symbols);
    FOR_EACH (symbol, symbols)
        if (symbol->extent)
            return NULL;
    return step && !size_is(step, 0) ? step : NULL;
}

// Whether the slices follow one another and make up the buffer, and so could hold anything as
// large.
static bool fills_buffer(const Buffer *buffer, const Size *step, const Symbol *tile)
{
    if (size_multiply(step, tile->extent) != shape_count(step->pool, &buffer->shape))
        return false;
    for (int position = 0; position < buffer->shape.rank; position++) {
        const Size *extent = buffer->shape.extents[layout_axis(&buffer->layout, position)];
        if (!size_is(extent, 1))
            return extent == tile->extent && !buffer->layout.panel;
    }
    return false;
}

SlicesList find_slices(Arena *arena, const Plan *plan, const Kernel *kernel, const Part *part)
{
    SlicesList found = {0};
    if (part->tiles.count != 1 || kernel->loop)
        return found;
    const Symbol *tile = part->tiles.items[0];
    LifeList lives = find_lives(arena, part), hosts = {0};
    FOR_EACH (life, lives) {
        const Buffer *buffer = life->buffer;
        Slices slices = {buffer, buffer, slice_step(life, tile)};
        if (buffer->kind != BUFFER_WORKSPACE || !slices.step ||
            is_used_elsewhere(arena, plan, kernel, part, buffer))
            continue;
        if (fills_buffer(buffer, slices.step, tile)) {
            Life *host = NULL;
            FOR_EACH (other, hosts)
                if (other->last < life->first && other->buffer->element == buffer->element &&
                    slice_step(other, tile) == slices.step && (!host || other->last > host->last))
                    host = other;
            if (!host)
                LIST_PUSH(arena, hosts, host = life);
            host->last = life->last;
            slices.host = host->buffer;
        }
        LIST_PUSH(arena, found, slices);
    }
    return found;
}
