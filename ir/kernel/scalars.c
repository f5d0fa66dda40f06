#include "ir/kernel/scalars.h"

Buffer *buffer_create(Arena *arena, const char *label, Element element, Shape shape, Layout layout)
{
    Buffer buffer = {BUFFER_WORKSPACE, NULL, element, shape, layout, .label = label};
    return arena_copy(arena, &buffer, sizeof buffer);
}

Buffer *buffer_for_variable(Arena *arena, const Variable *variable)
{
    Buffer *buffer =
        buffer_create(arena, variable->name, variable->element, variable->shape, variable->layout);
    buffer->kind = BUFFER_VARIABLE;
    buffer->variable = variable;
    return buffer;
}

static bool guards_contain(SizeList guards, const Size *guard)
{
    FOR_EACH (known, guards)
        if (known == guard)
            return true;
    return false;
}

SizeList guards_with(Arena *arena, SizeList guards, const Size *guard)
{
    guards.capacity = guards.count; // so that the list moves, and its other holders keep theirs
    if (!size_is_nonnegative(guard) && !guards_contain(guards, guard))
        LIST_PUSH(arena, guards, guard);
    return guards;
}

static SizeList needed_guards(Arena *arena, SizeList guards)
{
    SizeList needed = {0};
    FOR_EACH (guard, guards)
        if (!size_is_nonnegative(guard) && !guards_contain(needed, guard))
            LIST_PUSH(arena, needed, guard);
    return needed;
}

static bool is_zero(const Scalar *scalar)
{
    return scalar->kind == SCALAR_CONSTANT && scalar->number.integer == 0;
}

bool scalar_is_zero_unless(const Scalar *scalar, const Size *guard)
{
    if (scalar->kind == SCALAR_LOAD || scalar->kind == SCALAR_INSIDE)
        return guards_contain(scalar->guards, guard);
    if (scalar->kind != SCALAR_POINTWISE || scalar->opcode != OP_SELECT)
        return is_zero(scalar);
    const Scalar *const *operands = scalar->operands;
    return scalar_is_zero_unless(operands[2], guard) &&
           (scalar_is_zero_unless(operands[0], guard) || scalar_is_zero_unless(operands[1], guard));
}

// A select that needs no instruction: its condition is known, or its load gives the zeros itself.
static const Scalar *fold_select(const Scalar *select)
{
    const Scalar *condition = select->operands[0], *chosen = select->operands[1];
    if (condition->kind == SCALAR_CONSTANT || chosen == select->operands[2])
        return select->operands[is_zero(condition) ? 2 : 1];
    if (condition->kind != SCALAR_INSIDE || chosen->kind != SCALAR_LOAD ||
        !is_zero(select->operands[2]))
        return NULL;
    FOR_EACH (guard, condition->guards)
        if (!guards_contain(chosen->guards, guard))
            return NULL;
    return chosen;
}

static const Scalar *intern(ScalarPool *pool, const Scalar *scalar)
{
    const Access *access = &scalar->access;
    intptr_t key[16 + MAX_RANK + scalar->guards.count];
    size_t count = 0;
    const intptr_t fields[] = {scalar->kind,
                               scalar->element,
                               scalar->number.integer,
                               (intptr_t)scalar->index,
                               scalar->opcode,
                               scalar->accumulator,
                               (intptr_t)scalar->operands[0],
                               (intptr_t)scalar->operands[1],
                               (intptr_t)scalar->operands[2],
                               (intptr_t)access->buffer,
                               (intptr_t)access->offset,
                               (intptr_t)access->displacement};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        key[count++] = fields[i];
    for (int d = 0; access->buffer && d < access->buffer->shape.rank; d++)
        key[count++] = (intptr_t)access->index[d];
    FOR_EACH (guard, scalar->guards)
        key[count++] = (intptr_t)guard;

    const Scalar *known = table_get(&pool->known, key, count * sizeof *key);
    if (!known) {
        known = arena_copy(pool->arena, scalar, sizeof *scalar);
        table_put(&pool->known, key, count * sizeof *key, known);
    }
    return known;
}

const Scalar *scalar_make(ScalarPool *pool, Scalar scalar)
{
    scalar.guards = needed_guards(pool->arena, scalar.guards);
    FOR_EACH (guard, scalar.guards)
        if (size_is_constant(guard)) // and so negative
            return scalar_constant(pool, scalar.element, (Number){0});
    if (scalar.kind == SCALAR_INSIDE && !scalar.guards.count)
        return scalar_constant(pool, ELEMENT_BOOL, (Number){.integer = 1});
    if (scalar.kind == SCALAR_INDEX && size_is_constant(scalar.index))
        return scalar_constant(pool, scalar.element,
                               number_from(scalar.element, (double)scalar.index->constant));
    const Scalar *folded =
        scalar.kind == SCALAR_POINTWISE && scalar.opcode == OP_SELECT ? fold_select(&scalar) : NULL;
    return folded ? folded : intern(pool, &scalar);
}

const Scalar *scalar_constant(ScalarPool *pool, Element element, Number number)
{
    return intern(pool, &(Scalar){SCALAR_CONSTANT, element, .number = number});
}

const Scalar *scalar_binary(ScalarPool *pool, Opcode opcode, const Scalar *left,
                            const Scalar *right)
{
    return scalar_make(pool, (Scalar){SCALAR_POINTWISE, left->element, .opcode = opcode,
                                      .operands = {left, right}});
}

const Scalar *scalar_guarded(ScalarPool *pool, SizeList guards, const Scalar *inner,
                             const Scalar *outer)
{
    const Scalar *inside =
        scalar_make(pool, (Scalar){SCALAR_INSIDE, ELEMENT_BOOL, .guards = guards});
    return scalar_make(pool, (Scalar){SCALAR_POINTWISE, inner->element, .opcode = OP_SELECT,
                                      .operands = {inside, inner, outer}});
}

Stage *stage_copy(Arena *arena, const Stage *stage)
{
    Stage *copy = NEW(arena, Stage);
    *copy = (Stage){.anchor = stage->anchor,
                    .guards = needed_guards(arena, stage->guards),
                    .loop = stage->loop,
                    .repeated = stage->repeated,
                    .scale = stage->scale};
    FOR_EACH (operand, stage->operands)
        LIST_PUSH(arena, copy->operands, operand);
    FOR_EACH (axis, stage->axes)
        LIST_PUSH(arena, copy->axes, axis);
    FOR_EACH (axis, stage->reduced)
        LIST_PUSH(arena, copy->reduced, axis);
    FOR_EACH (accumulator, stage->accumulators)
        LIST_PUSH(arena, copy->accumulators, accumulator);
    FOR_EACH (store, stage->stores)
        LIST_PUSH(arena, copy->stores, store);
    FOR_EACH (layer, stage->layers)
        LIST_PUSH(arena, copy->layers, layer);
    return copy;
}

void stage_edit(ScalarPool *pool, Stage *stage, ScalarEdit *edit, void *context)
{
    Table edited = {.arena = arena_create()};
    ScalarList scalars = stage_scalars(edited.arena, stage);
    FOR_EACH (old, scalars) {
        Scalar scalar = *old;
        scalar.access.displacement = table_get_pointer(&edited, old->access.displacement);
        for (size_t i = 0; i < COUNT_OF(scalar.operands); i++)
            scalar.operands[i] = table_get_pointer(&edited, old->operands[i]);
        table_put_pointer(&edited, old, scalar_make(pool, edit(scalar, context)));
    }
    for (size_t i = 0; i < stage->accumulators.count; i++) {
        Accumulator *accumulator = &stage->accumulators.items[i];
        accumulator->term = table_get_pointer(&edited, accumulator->term);
    }
    for (size_t i = 0; i < stage->operands.count; i++)
        stage->operands.items[i] = table_get_pointer(&edited, stage->operands.items[i]);
    for (size_t i = 0; i < stage->stores.count; i++) {
        Store *store = &stage->stores.items[i];
        store->value = table_get_pointer(&edited, store->value);
        store->access.displacement = table_get_pointer(&edited, store->access.displacement);
        // A store's address is edited as a load's would be.
        store->access =
            edit((Scalar){SCALAR_LOAD, store->value->element, .access = store->access}, context)
                .access;
    }
    arena_destroy(edited.arena);
}

static Scalar replace_buffer(Scalar scalar, void *replacements)
{
    Buffer *replacement = table_get_pointer(replacements, scalar.access.buffer);
    if (replacement)
        scalar.access.buffer = replacement;
    return scalar;
}

void stage_replace_buffers(ScalarPool *pool, Stage *stage, const Table *replacements)
{
    stage_edit(pool, stage, replace_buffer, (void *)replacements);
}

typedef struct {
    Arena *arena;
    SymbolMapping *replacement;
    void *context;
} Substitution;

static bool is_replaced(const Symbol *symbol, const void *context)
{
    const Substitution *substitution = context;
    return substitution->replacement(symbol, substitution->context);
}

static void substitute_size(const Substitution *substitution, const Size **size)
{
    if (*size && size_find_symbol(*size, is_replaced, substitution))
        *size = size_map(*size, substitution->replacement, substitution->context);
}

static SizeList substitute_guards(const Substitution *substitution, SizeList guards)
{
    SizeList substituted = {0};
    FOR_EACH (guard, guards) {
        substitute_size(substitution, &guard);
        LIST_PUSH(substitution->arena, substituted, guard);
    }
    return substituted;
}

static Scalar substitute_scalar(Scalar scalar, void *context)
{
    substitute_size(context, &scalar.index);
    substitute_size(context, &scalar.access.offset);
    for (int d = 0; d < MAX_RANK; d++)
        substitute_size(context, &scalar.access.index[d]);
    scalar.guards = substitute_guards(context, scalar.guards);
    return scalar;
}

void stage_map(ScalarPool *pool, Stage *stage, SymbolMapping *replacement, void *context)
{
    Substitution substitution = {pool->known.arena, replacement, context};
    stage_edit(pool, stage, substitute_scalar, &substitution);
    stage->guards = needed_guards(pool->arena, substitute_guards(&substitution, stage->guards));
}

typedef struct {
    const Symbol *axis;
    const Size *value;
} AxisValue;

static const Size *replace_axis(const Symbol *symbol, void *context)
{
    const AxisValue *binding = context;
    return symbol == binding->axis ? binding->value : NULL;
}

void stage_substitute(ScalarPool *pool, Stage *stage, const Symbol *symbol, const Size *value)
{
    stage_map(pool, stage, replace_axis, &(AxisValue){symbol, value});
}

static void add_access_sizes(Arena *arena, SizeList *sizes, const Access *access)
{
    if (access->offset)
        LIST_PUSH(arena, *sizes, access->offset);
    for (int d = 0; d < MAX_RANK && access->index[d]; d++)
        LIST_PUSH(arena, *sizes, access->index[d]);
}

SizeList stage_sizes(Arena *arena, const Stage *stage)
{
    SizeList sizes = {0};
    ScalarList scalars = stage_scalars(arena, stage);
    FOR_EACH (scalar, scalars) {
        if (scalar->index)
            LIST_PUSH(arena, sizes, scalar->index);
        add_access_sizes(arena, &sizes, &scalar->access);
        FOR_EACH (guard, scalar->guards)
            LIST_PUSH(arena, sizes, guard);
    }
    FOR_EACH (store, stage->stores)
        add_access_sizes(arena, &sizes, &store.access);
    FOR_EACH (guard, stage->guards)
        LIST_PUSH(arena, sizes, guard);
    return sizes;
}

ScalarList stage_loads(Arena *arena, const Stage *stage)
{
    ScalarList scalars = stage_scalars(arena, stage), loads = {0};
    FOR_EACH (scalar, scalars)
        if (scalar->kind == SCALAR_LOAD)
            LIST_PUSH(arena, loads, scalar);
    return loads;
}

bool any_stage_reads(Arena *arena, StageList stages, const Buffer *buffer)
{
    FOR_EACH (stage, stages) {
        ScalarList loads = stage_loads(arena, stage);
        FOR_EACH (load, loads)
            if (load->access.buffer == buffer)
                return true;
    }
    return false;
}

SymbolList axes_replace(Arena *arena, SymbolList axes, const Symbol *axis, const Symbol *outer,
                        const Symbol *inner)
{
    SymbolList replaced = {0};
    FOR_EACH (old, axes) {
        if (old != axis || outer)
            LIST_PUSH(arena, replaced, old == axis ? outer : old);
        if (old == axis && inner)
            LIST_PUSH(arena, replaced, inner);
    }
    return replaced;
}

const Size *axes_add(SizePool *sizes, SymbolList *axes, const Size *extent)
{
    if (size_is(extent, 1))
        return size_constant(sizes, 0);
    const Symbol *axis = symbol_create(sizes, "axis", extent);
    LIST_PUSH(size_pool_arena(sizes), *axes, axis);
    return axis->value;
}
