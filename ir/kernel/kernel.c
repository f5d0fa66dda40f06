#include "ir/kernel/kernel.h"

#include "ir/kernel/attention.h"

#include <string.h>

// Most stages have few scalars, and searching those is quicker than making a table.
enum { MOST_SEARCHED = 48 };

typedef struct {
    Arena *arena;
    ScalarList scalars;
    Table later; // those after the first MOST_SEARCHED, in an arena of its own
} Collection;

static bool is_collected(Collection *collection, const Scalar *scalar)
{
    ScalarList known = collection->scalars;
    for (size_t i = 0; i < known.count && i < MOST_SEARCHED; i++)
        if (known.items[i] == scalar)
            return true;
    if (known.count > MOST_SEARCHED && !collection->later.arena)
        collection->later.arena = arena_create();
    for (size_t i = MOST_SEARCHED + collection->later.count; i < known.count; i++)
        table_put_pointer(&collection->later, known.items[i], known.items[i]);
    return table_get_pointer(&collection->later, scalar);
}

static void collect(Collection *collection, const Scalar *root)
{
    if (!root || is_collected(collection, root))
        return;
    collect(collection, root->access.displacement);
    for (size_t i = 0; i < COUNT_OF(root->operands); i++)
        collect(collection, root->operands[i]);
    LIST_PUSH(collection->arena, collection->scalars, root);
}

void scalar_collect(Arena *arena, const Scalar *root, ScalarList *scalars)
{
    Collection collection = {arena, .scalars = *scalars};
    collect(&collection, root);
    arena_destroy(collection.later.arena);
    *scalars = collection.scalars;
}

ScalarList stage_scalars(Arena *arena, const Stage *stage)
{
    Collection collection = {.arena = arena};
    FOR_EACH (accumulator, stage->accumulators)
        collect(&collection, accumulator.term);
    FOR_EACH (operand, stage->operands)
        collect(&collection, operand);
    FOR_EACH (store, stage->stores) {
        collect(&collection, store.access.displacement);
        collect(&collection, store.value);
    }
    arena_destroy(collection.later.arena);
    return collection.scalars;
}

static bool access_depends_on(const Access *access, const Symbol *symbol)
{
    if (access->offset)
        return size_depends_on(access->offset, symbol);
    for (int d = 0; d < access->buffer->shape.rank; d++)
        if (size_depends_on(access->index[d], symbol))
            return true;
    return false;
}

bool scalar_depends_on(Arena *arena, const Scalar *scalar, const Symbol *symbol)
{
    ScalarList scalars = {0};
    scalar_collect(arena, scalar, &scalars);
    FOR_EACH (part, scalars) {
        if (part->index && size_depends_on(part->index, symbol))
            return true;
        if (part->kind == SCALAR_LOAD && access_depends_on(&part->access, symbol))
            return true;
        FOR_EACH (guard, part->guards)
            if (size_depends_on(guard, symbol))
                return true;
    }
    return false;
}

bool begins_repeat(const Part *part, size_t stage)
{
    Stage *const *stages = part->stages.items;
    return stages[stage]->repeated && (stage == 0 || !stages[stage - 1]->repeated);
}

bool ends_repeat(const Part *part, size_t stage)
{
    Stage *const *stages = part->stages.items;
    return stages[stage]->repeated &&
           (stage + 1 == part->stages.count || !stages[stage + 1]->repeated);
}

const Size *axes_count(SizePool *pool, SymbolList axes)
{
    const Size *count = size_constant(pool, 1);
    FOR_EACH (axis, axes)
        count = size_multiply(count, axis->extent);
    return count;
}

static int64_t count_operations(ScalarList scalars, size_t first)
{
    int64_t count = 0;
    for (size_t i = first; i < scalars.count; i++)
        count += scalars.items[i]->kind == SCALAR_POINTWISE;
    return count;
}

const Size *stage_flops(SizePool *pool, const Stage *stage)
{
    if (stage->anchor == ANCHOR_ATTEND)
        return attention_flops(pool, stage);
    Arena *arena = arena_create();
    ScalarList scalars = {0};
    FOR_EACH (accumulator, stage->accumulators)
        scalar_collect(arena, accumulator.term, &scalars);
    size_t prologue = scalars.count;
    int64_t per_term = count_operations(scalars, 0) + (int64_t)stage->accumulators.count;
    if (stage->anchor == ANCHOR_CONTRACT) // its prologues run once for a tile, not for each term
        per_term = 2;
    else if (stage->anchor == ANCHOR_SCATTER)
        per_term = 1;
    FOR_EACH (store, stage->stores)
        scalar_collect(arena, store.value, &scalars);
    const Size *per_point = size_plus(size_times(axes_count(pool, stage->reduced), per_term),
                                      count_operations(scalars, prologue));
    arena_destroy(arena);
    const Size *per_step = size_multiply(axes_count(pool, stage->axes), per_point);
    return stage->loop ? size_multiply(per_step, stage->loop->extent) : per_step;
}

const Size *kernel_flops(SizePool *pool, const Kernel *kernel)
{
    const Size *flops = size_constant(pool, 0);
    FOR_EACH (part, kernel->parts)
        flops = size_add(flops, part->flops);
    return flops;
}

// An axis's extent in the first tile, which is the largest.
static const Size *first_point(const Symbol *symbol, void *pool)
{
    return symbol->extent ? size_constant(pool, 0) : NULL;
}

// At most how many elements a load reads: one for each point of the loops that it moves with.
static const Size *load_reach(SizePool *pool, const Part *part, const Stage *stage,
                              const Scalar *load)
{
    const Symbol *loop = stage->loop;
    const SymbolList nests[] = {part->tiles, stage->axes, stage->reduced, {&loop, loop != NULL, 0}};
    const Size *count = size_constant(pool, 1);
    for (size_t i = 0; i < COUNT_OF(nests); i++)
        FOR_EACH (axis, nests[i])
            if (scalar_depends_on(size_pool_arena(pool), load, axis))
                count = size_multiply(count, size_map(axis->extent, first_point, pool));
    return count;
}

// By buffer.
static Table reach_of_loads(SizePool *pool, const Kernel *kernel)
{
    Table reaches = {.arena = size_pool_arena(pool)};
    FOR_EACH (part, kernel->parts) {
        FOR_EACH (stage, part->stages) {
            ScalarList scalars = stage_scalars(reaches.arena, stage);
            FOR_EACH (scalar, scalars) {
                if (scalar->kind != SCALAR_LOAD)
                    continue;
                const Size *reach = load_reach(pool, part, stage, scalar);
                const Size *earlier = table_get_pointer(&reaches, scalar->access.buffer);
                table_put_pointer(&reaches, scalar->access.buffer,
                                  (void *)(earlier ? size_add(earlier, reach) : reach));
            }
        }
    }
    return reaches;
}

// The elements that the kernel writes to a stream's variable, or NULL for any other buffer.
static const Size *ring_steps(SizePool *pool, const Kernel *kernel, const Buffer *buffer)
{
    if (!buffer->variable || buffer->variable->role != ROLE_STREAM)
        return NULL;
    FOR_EACH (part, kernel->parts)
        FOR_EACH (stage, part->stages)
            FOR_EACH (store, stage->stores)
                if (store.access.buffer == buffer && !part->tiles.count && !stage->loop)
                    return axes_count(pool, stage->axes);
    return NULL;
}

const Size *kernel_bytes(SizePool *pool, const Kernel *kernel)
{
    Table reaches = reach_of_loads(pool, kernel);
    const Size *bytes = size_constant(pool, 0);
    FOR_EACH (argument, kernel->arguments) {
        const Size *count = shape_count(pool, &argument.buffer->shape);
        const Size *reach = table_get_pointer(&reaches, argument.buffer);
        if (argument.written)
            reach = ring_steps(pool, kernel, argument.buffer);
        if (reach) // a lookup, a slice or a step of a ring touches only a part
            count = size_minimum(count, reach);
        bytes = size_add(bytes, size_times(count, buffer_element_bytes(argument.buffer)));
    }
    return bytes;
}

void add_layer(Arena *arena, StringList *layers, const char *layer)
{
    FOR_EACH_REVERSED (known, *layers)
        if (strcmp(known, layer) == 0)
            return;
    LIST_PUSH(arena, *layers, layer);
}

StringList kernel_layers(Arena *arena, const Kernel *kernel)
{
    StringList layers = {0};
    FOR_EACH (part, kernel->parts)
        FOR_EACH (stage, part->stages)
            FOR_EACH (layer, stage->layers)
                add_layer(arena, &layers, layer);
    return layers;
}

Plan *program_plan(const Program *program, FunctionKind kind)
{
    FOR_EACH (plan, program->plans)
        if (strcmp(plan->name, function_name(kind)) == 0)
            return plan;
    return NULL;
}
