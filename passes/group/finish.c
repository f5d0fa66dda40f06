// Readies the kernels for the emitters: offsets in place of indices, as few axes as will do, and a
// C name for everything.
#include "passes/planner.h"

#include <ctype.h>
#include <string.h>

static Scalar resolve_access(Scalar scalar, void *sizes)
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

// Two axes are one if everywhere a step of the outer is a full sweep of the inner.
static bool are_contiguous(SizeList sizes, const Symbol *outer, const Symbol *inner)
{
    FOR_EACH (size, sizes) {
        const Size *large = size_coefficient(size, outer), *small = size_coefficient(size, inner);
        if (!large || !small || large != size_multiply(small, inner->extent))
            return false;
    }
    return true;
}

static void merge_axes(ScalarPool *pool, Stage *stage, SymbolList *axes)
{
    for (size_t i = axes->count; i > 1; i--) {
        const Symbol *outer = axes->items[i - 2], *inner = axes->items[i - 1];
        if (!are_contiguous(stage_sizes(pool->arena, stage), outer, inner))
            continue;
        const Symbol *merged =
            symbol_create(pool->sizes, "axis", size_multiply(outer->extent, inner->extent));
        stage_substitute(pool, stage, inner, merged->value);
        stage_substitute(pool, stage, outer, size_constant(pool->sizes, 0));
        *axes = axes_replace(pool->arena, axes_replace(pool->arena, *axes, outer, NULL, NULL),
                             inner, merged, NULL);
    }
}

// Fresh symbols, in order, since sizes print their terms by the age of their symbols.
static void name_axes(ScalarPool *pool, Stage *stage, SymbolList *axes, char letter)
{
    SymbolList named = {0};
    FOR_EACH (old, *axes) {
        const Symbol *axis = symbol_create(
            pool->sizes, arena_format(pool->arena, "%c%zu", letter, old_index), old->extent);
        stage_substitute(pool, stage, old, axis->value);
        LIST_PUSH(pool->arena, named, axis);
    }
    *axes = named;
}

static void finish_stage(ScalarPool *pool, Stage *stage)
{
    stage_edit(pool, stage, resolve_access, pool->sizes);
    merge_axes(pool, stage, &stage->axes);
    if (stage->anchor != ANCHOR_ATTEND)
        merge_axes(pool, stage, &stage->reduced);
    name_axes(pool, stage, &stage->axes, 'i');
    name_axes(pool, stage, &stage->reduced, 'k');
}

// The suffix keeps the model's names apart from C's and from the emitters' own.
static const char *make_identifier(Table *taken, const char *label, const char *suffix)
{
    enum { LONGEST = 48 };
    Arena *arena = taken->arena;
    label = label ? label : "value";
    char *stem =
        arena_format(arena, "%s%.*s", isalpha((unsigned char)*label) ? "" : "n", LONGEST, label);
    for (char *at = stem; *at; at++)
        if (!isalnum((unsigned char)*at))
            *at = '_';
    const char *ending = strrchr(stem, '_');
    const char *plain = ending && strcmp(ending + 1, suffix) == 0
                            ? stem
                            : arena_format(arena, "%s_%s", stem, suffix);
    int *count = table_get_string(taken, plain);
    if (!count)
        table_put_string(taken, plain, count = NEW(arena, int));
    return ++*count == 1 ? plain : arena_format(arena, "%s%d", plain, *count);
}

static void name_buffer(Planner *planner, Table *taken, Buffer *buffer)
{
    if (buffer->identifier)
        return;
    const char *suffix = buffer->variable               ? role_name(buffer->variable->role)
                         : buffer->kind == BUFFER_LOCAL ? "local"
                                                        : "buffer";
    buffer->identifier =
        make_identifier(taken, table_get_pointer(&planner->labels, buffer), suffix);
    if (buffer->kind != BUFFER_LOCAL)
        LIST_PUSH(planner->module->arena, planner->plan->buffers, buffer);
}

static void collect_extent_symbols(SymbolList axes, SymbolList *symbols)
{
    FOR_EACH (axis, axes)
        size_collect_symbols(axis->extent, symbols);
}

static void collect_sizes(const Module *module, Kernel *kernel)
{
    SymbolList used = {0};
    FOR_EACH (part, kernel->parts) {
        collect_extent_symbols(part->tiles, &used);
        FOR_EACH (stage, part->stages) {
            SizeList sizes = stage_sizes(module->arena, stage);
            FOR_EACH (size, sizes)
                size_collect_symbols(size, &used);
            collect_extent_symbols(stage->axes, &used);
            collect_extent_symbols(stage->reduced, &used);
            if (stage->loop)
                size_collect_symbols(stage->loop->extent, &used);
        }
    }
    FOR_EACH (symbol, module->symbols)
        if (axes_contain(used, symbol))
            LIST_PUSH(module->arena, kernel->sizes, symbol);
    FOR_EACH (part, kernel->parts)
        if (part->steps)
            LIST_PUSH(module->arena, kernel->sizes, part->steps);
    if (kernel->loop)
        LIST_PUSH(module->arena, kernel->sizes, kernel->loop);
}

// A kernel is named after its largest stage.
static const char *main_layer(SizePool *sizes, const Kernel *kernel)
{
    const char *layer = NULL;
    int64_t most = -1;
    FOR_EACH (part, kernel->parts)
        FOR_EACH (stage, part->stages) {
            int64_t work = size_typical(
                size_multiply(stage_flops(sizes, stage), axes_count(sizes, part->tiles)));
            if (stage->layers.count && work > most) {
                most = work;
                layer = stage->layers.items[0];
            }
        }
    return layer;
}

void finish_kernels(Planner *planner)
{
    Table taken = {.arena = planner->module->arena};
    FOR_EACH (kernel, planner->plan->kernels) {
        FOR_EACH (argument, kernel->arguments)
            name_buffer(planner, &taken, argument.buffer);
        FOR_EACH (part, kernel->parts) {
            FOR_EACH (local, part->locals)
                name_buffer(planner, &taken, local);
            FOR_EACH (stage, part->stages)
                finish_stage(&planner->scalars, stage);
        }
        kernel->identifier =
            make_identifier(&taken, main_layer(planner->module->sizes, kernel), "kernel");
        collect_sizes(planner->module, kernel);
    }
}
