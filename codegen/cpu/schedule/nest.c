// Rewrites a stage over new symbols, so that equal stages get equal code.
#include "codegen/cpu/schedule/nest.h"

#include "ir/kernel/scalars.h"

int64_t likely_extent(const Size *extent)
{
    int64_t bound = size_upper_bound(extent);
    if (bound <= INT32_MAX)
        return bound < 1 ? 1 : bound;
    if (size_is_expected(extent)) {
        int64_t typical = size_typical(extent);
        return typical < 1 ? 1 : typical > INT32_MAX ? INT32_MAX : typical;
    }
    int64_t least = size_lower_bound(extent);
    return TYPICAL_SIZE * (least < 1 || least > INT32_MAX ? 1 : least);
}

static int64_t saturating_product(int64_t left, int64_t right)
{
    int64_t product;
    return __builtin_mul_overflow(left, right, &product) ? INT64_MAX : product;
}

int64_t likely_count(SymbolList axes)
{
    int64_t count = 1;
    FOR_EACH (axis, axes)
        count = saturating_product(count, likely_extent(axis->extent));
    return count < INT32_MAX ? count : INT32_MAX;
}

int64_t most_points(SymbolList axes)
{
    int64_t count = 1;
    FOR_EACH (axis, axes)
        count = saturating_product(count, size_upper_bound(axis->extent));
    return count;
}

const Size *nest_stride(const Nest *nest, const Size *size, const Symbol *symbol)
{
    if (!size_depends_on(size, symbol))
        return size_constant(size->pool, 0);
    const Size *stride = size_coefficient(size, symbol);
    if (!stride || size_depends_on_any(stride, nest->stage.axes) ||
        size_depends_on_any(stride, nest->stage.reduced))
        return NULL;
    return stride;
}

bool offset_is_contiguous(const Size *offset, const Symbol *axis, int64_t lanes)
{
    const Size *stride = size_coefficient(offset, axis);
    if (stride)
        return size_is(stride, 1);
    // In panels the offset has quotients, which drop out once the axis is written in runs.
    SizePool *pool = offset->pool;
    const Symbol *lane = symbol_create(pool, "lane", size_constant(pool, lanes));
    const Symbol *run = symbol_create(pool, "run", size_over_up(axis->extent, lanes));
    const Size *point = size_add(size_times(run->value, lanes), lane->value);
    stride = size_coefficient(size_substitute(offset, axis, point), lane);
    return stride && size_is(stride, 1);
}

Repetition offset_repetition(const Size *offset, const Symbol *axis, int lanes)
{
    SizePool *pool = offset->pool;
    if (size_coefficient(offset, axis))
        return (Repetition){0};
    for (int times = 2; times < lanes && size_is_multiple(axis->extent, times); times *= 2) {
        const Symbol *lane = symbol_create(pool, "lane", size_constant(pool, times));
        const Symbol *run = symbol_create(pool, "run", size_over_up(axis->extent, times));
        const Size *in_runs =
            size_substitute(offset, axis, size_add(size_times(run->value, times), lane->value));
        const Size *step = size_coefficient(in_runs, run);
        if (!size_depends_on(in_runs, lane) && step && size_is_constant(step) &&
            step->constant >= 1 && step->constant <= times)
            return (Repetition){times, (int)step->constant};
    }
    return (Repetition){0};
}

AccessList stage_accesses(Arena *arena, const Stage *stage)
{
    AccessList accesses = {0};
    for (size_t i = 0; i < stage->stores.count; i++)
        LIST_PUSH(arena, accesses, &stage->stores.items[i].access);
    ScalarList scalars = stage_scalars(arena, stage);
    FOR_EACH (scalar, scalars)
        if (scalar->kind == SCALAR_LOAD)
            LIST_PUSH(arena, accesses, &scalar->access);
    return accesses;
}

bool nest_writes(const Nest *nest, const Buffer *buffer)
{
    FOR_EACH (store, nest->stage.stores)
        if (store.access.buffer == buffer)
            return true;
    return false;
}

// ---- Rewriting ----

typedef struct {
    Nest *nest;
    Table symbols; // to sizes
    Table scalars;
} Rewriter;

static const Size *rewrite_size(Rewriter *rewriter, const Size *size);

// A symbol that is not an axis becomes a parameter. The suffix keeps a model's names apart from
// those in generated code.
static const Size *rewrite_symbol(const Symbol *symbol, void *context)
{
    Rewriter *rewriter = context;
    Nest *nest = rewriter->nest;
    const Size *known = table_get_pointer(&rewriter->symbols, symbol);
    if (known)
        return known;
    const Size *extent = symbol->extent ? rewrite_size(rewriter, symbol->extent) : NULL;
    const char *name = arena_format(nest->arena, "%s_%s", symbol->name, extent ? "index" : "size");
    const Symbol *parameter = symbol_create_like(symbol, name, extent);
    LIST_PUSH(nest->arena, nest->parameters, parameter);
    LIST_PUSH(nest->arena, nest->arguments, symbol);
    table_put_pointer(&rewriter->symbols, symbol, parameter->value);
    return parameter->value;
}

static const Size *rewrite_size(Rewriter *rewriter, const Size *size)
{
    return size_map(size, rewrite_symbol, rewriter);
}

static SizeList rewrite_guards(Rewriter *rewriter, SizeList guards)
{
    SizeList result = {0};
    FOR_EACH (guard, guards)
        LIST_PUSH(rewriter->nest->arena, result, rewrite_size(rewriter, guard));
    return result;
}

static const Scalar *rewrite_scalar(Rewriter *rewriter, const Scalar *scalar);

static Access rewrite_access(Rewriter *rewriter, const Access *access)
{
    Nest *nest = rewriter->nest;
    bool listed = false;
    FOR_EACH (buffer, nest->buffers)
        listed |= buffer == access->buffer;
    if (!listed)
        LIST_PUSH(nest->arena, nest->buffers, access->buffer);
    Access result = {.buffer = access->buffer, .offset = rewrite_size(rewriter, access->offset)};
    result.displacement = rewrite_scalar(rewriter, access->displacement);
    return result;
}

static const Scalar *rewrite_scalar(Rewriter *rewriter, const Scalar *scalar)
{
    if (!scalar)
        return NULL;
    Scalar *result = table_get_pointer(&rewriter->scalars, scalar);
    if (result)
        return result;
    result = arena_copy(rewriter->nest->arena, scalar, sizeof *scalar);
    result->guards = rewrite_guards(rewriter, scalar->guards);
    if (scalar->kind == SCALAR_INDEX)
        result->index = rewrite_size(rewriter, scalar->index);
    if (scalar->kind == SCALAR_LOAD)
        result->access = rewrite_access(rewriter, &scalar->access);
    if (scalar->kind == SCALAR_POINTWISE)
        for (int i = 0; i < primitives[scalar->opcode].arity; i++)
            result->operands[i] = rewrite_scalar(rewriter, scalar->operands[i]);
    table_put_pointer(&rewriter->scalars, scalar, result);
    return result;
}

static SymbolList rename_axes(Rewriter *rewriter, SymbolList axes, char letter)
{
    Nest *nest = rewriter->nest;
    SymbolList renamed = {0};
    FOR_EACH (axis, axes) {
        const char *name = arena_format(nest->arena, "%c%zu", letter, axis_index);
        LIST_PUSH(nest->arena, renamed,
                  symbol_create(nest->pool, name, rewrite_size(rewriter, axis->extent)));
        table_put_pointer(&rewriter->symbols, axis, LIST_LAST(renamed)->value);
    }
    return renamed;
}

static SymbolList join_last_axes(Rewriter *rewriter, SymbolList axes)
{
    const Symbol *outer = axes.items[axes.count - 2], *inner = LIST_LAST(axes);
    const Size *count = size_multiply(outer->extent, inner->extent);
    SymbolList fewer = axes_replace(rewriter->nest->arena, axes, inner, NULL, NULL);
    const Symbol *joined = symbol_create(rewriter->nest->pool, "joined", count);
    fewer =
        rename_axes(rewriter, axes_replace(rewriter->nest->arena, fewer, outer, joined, NULL), 'i');
    const Size *place = rewrite_size(rewriter, joined->value);
    table_put_pointer(&rewriter->symbols, outer, size_over(place, inner->extent->constant));
    table_put_pointer(&rewriter->symbols, inner, size_modulo(place, inner->extent));
    return fewer;
}

static Nest *rewrite_stage(Arena *arena, const Module *module, const Stage *stage, bool joins)
{
    Nest *nest = NEW(arena, Nest);
    *nest = (Nest){.arena = arena, .pool = module->sizes, .real = module->real};
    Rewriter rewriter = {nest, {.arena = arena}, {.arena = arena}};

    Stage *result = &nest->stage;
    result->anchor = stage->anchor;
    result->layers = stage->layers;
    result->axes =
        joins ? join_last_axes(&rewriter, stage->axes) : rename_axes(&rewriter, stage->axes, 'i');
    result->reduced = rename_axes(&rewriter, stage->reduced, 'k');
    result->scale = stage->scale;
    FOR_EACH (operand, stage->operands)
        LIST_PUSH(arena, result->operands, rewrite_scalar(&rewriter, operand));
    result->guards = rewrite_guards(&rewriter, stage->guards);
    FOR_EACH (accumulator, stage->accumulators)
        LIST_PUSH(arena, result->accumulators,
                  (Accumulator){accumulator.combiner, rewrite_scalar(&rewriter, accumulator.term)});
    FOR_EACH (store, stage->stores) {
        const Scalar *value = rewrite_scalar(&rewriter, store.value);
        LIST_PUSH(arena, result->stores, (Store){rewrite_access(&rewriter, &store.access), value});
    }
    if (stage->loop && stage->anchor == ANCHOR_CONTRACT)
        result->loop = size_as_symbol(rewrite_size(&rewriter, stage->loop->value));
    nest->scalars = stage_scalars(arena, result);
    return nest;
}

Nest *nest_create(Arena *arena, const Module *module, const Stage *stage)
{
    return rewrite_stage(arena, module, stage, false);
}

Nest *nest_create_joined(Arena *arena, const Module *module, const Stage *stage)
{
    return rewrite_stage(arena, module, stage, true);
}

static const Size *export_symbol(const Symbol *symbol, void *context)
{
    const Nest *nest = context;
    for (size_t i = 0; i < nest->parameters.count; i++)
        if (nest->parameters.items[i] == symbol)
            return nest->arguments.items[i]->value;
    return NULL;
}

const Size *nest_export(const Nest *nest, const Size *size)
{
    return size_map(size, export_symbol, (void *)nest);
}
