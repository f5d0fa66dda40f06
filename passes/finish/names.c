// Gives every kernel, buffer and axis its name in the generated code, after the model's own.
#include "passes/planner.h"

#include <ctype.h>
#include <string.h>

typedef struct {
    SymbolList old, named;
} Renaming;

static const Size *named_axis(const Symbol *symbol, void *context)
{
    const Renaming *renaming = context;
    FOR_EACH (old, renaming->old)
        if (old == symbol)
            return renaming->named.items[old_index]->value;
    return NULL;
}

// Fresh symbols, in order, since sizes print their terms by the age of their symbols.
static SymbolList name_axes(Planner *planner, Renaming *renaming, SymbolList axes, char letter)
{
    Module *module = planner->module;
    SymbolList named = {0};
    FOR_EACH (old, axes) {
        const char *name = arena_format(module->arena, "%c%zu", letter, old_index);
        LIST_PUSH(planner->arena, named, symbol_create(module->sizes, name, old->extent));
        LIST_PUSH(planner->scratch, renaming->old, old);
        LIST_PUSH(planner->scratch, renaming->named, LIST_LAST(named));
    }
    return named;
}

static void name_stage(Planner *planner, Stage *stage)
{
    Renaming renaming = {0};
    stage->axes = name_axes(planner, &renaming, stage->axes, 'i');
    stage->reduced = name_axes(planner, &renaming, stage->reduced, 'k');
    stage_map(&planner->scalars, stage, named_axis, &renaming);
}

// The suffix keeps the model's names apart from C's and from the emitters' own.
static const char *make_identifier(Table *taken, const char *label, const char *suffix)
{
    enum { LONGEST = 48 }; // so that the generated code stays readable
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

static void name_buffer(Table *taken, Buffer *buffer)
{
    if (!buffer->identifier)
        buffer->identifier = make_identifier(taken, buffer->label, buffer_suffix(buffer));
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

void choose_names(Planner *planner)
{
    Table taken = {.arena = planner->arena};
    FOR_EACH (kernel, planner->plan->kernels) {
        FOR_EACH (argument, kernel->arguments)
            name_buffer(&taken, argument.buffer);
        FOR_EACH (part, kernel->parts) {
            FOR_EACH (local, part->locals)
                name_buffer(&taken, local);
            FOR_EACH (stage, part->stages)
                name_stage(planner, stage);
        }
        kernel->identifier =
            make_identifier(&taken, main_layer(planner->module->sizes, kernel), "kernel");
    }
}
