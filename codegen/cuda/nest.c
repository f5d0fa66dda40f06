// Questions about a stage: which operand uses which axis, and what is contiguous and aligned.
#include "codegen/cuda/nest.h"

#include "ir/kernel/scalars.h"

Roles stage_roles(Arena *arena, const Stage *stage)
{
    if (stage->anchor != ANCHOR_CONTRACT)
        return (Roles){.rows = stage->axes};
    const Scalar *const *operands = stage->accumulators.items[0].term->operands;
    Roles roles = {0};
    FOR_EACH (axis, stage->axes) {
        SymbolList *role = !scalar_depends_on(arena, operands[1], axis)  ? &roles.rows
                           : scalar_depends_on(arena, operands[0], axis) ? &roles.groups
                                                                         : &roles.columns;
        LIST_PUSH(arena, *role, axis);
    }
    return roles;
}

ScalarList term_scalars(Arena *arena, const Stage *stage)
{
    ScalarList scalars = {0};
    FOR_EACH (accumulator, stage->accumulators)
        scalar_collect(arena, accumulator.term, &scalars);
    return scalars;
}

ScalarList epilogue_scalars(Arena *arena, const Stage *stage)
{
    ScalarList scalars = {0};
    FOR_EACH (store, stage->stores) {
        if (store.access.displacement)
            scalar_collect(arena, store.access.displacement, &scalars);
        scalar_collect(arena, store.value, &scalars);
    }
    return scalars;
}

bool stored_in_loop(const Buffer *buffer, const Symbol *loop, StageList stages)
{
    FOR_EACH (stage, stages)
        FOR_EACH (store, stage->stores)
            if (stage->loop == loop && store.access.buffer == buffer)
                return true;
    return false;
}

bool has_steady_weights(Arena *arena, const Stage *stage, StageList stages)
{
    if (!stage->loop || stage->anchor != ANCHOR_CONTRACT || stage->guards.count)
        return false;
    const Scalar *weight = stage->accumulators.items[0].term->operands[1];
    SizePool *pool = stage->loop->value->pool;
    if (!element_is_float(weight->element) || scalar_depends_on(arena, weight, stage->loop) ||
        !size_is_constant(axes_count(pool, stage->reduced)) ||
        !size_is_constant(axes_count(pool, stage_roles(arena, stage).columns)))
        return false;
    ScalarList scalars = {0};
    scalar_collect(arena, weight, &scalars);
    FOR_EACH (scalar, scalars)
        if (scalar->kind == SCALAR_LOAD &&
            stored_in_loop(scalar->access.buffer, stage->loop, stages))
            return false;
    return true;
}

SymbolList axes_ending_in(Arena *arena, SymbolList axes, const Symbol *axis)
{
    SymbolList ordered = {0};
    FOR_EACH (other, axes)
        if (other != axis)
            LIST_PUSH(arena, ordered, other);
    if (ordered.count < axes.count)
        LIST_PUSH(arena, ordered, axis);
    return ordered;
}

const Symbol *split_merged_axis(Arena *arena, Stage *stage, const Symbol *merged, const Size *rows,
                                int64_t width)
{
    SizePool *pool = rows->pool;
    const Symbol *row = symbol_create(pool, "row", rows);
    const Symbol *column = symbol_create(pool, "column", size_constant(pool, width));
    stage_substitute(&(ScalarPool){arena, pool, {.arena = arena}}, stage, merged,
                     size_add(size_times(row->value, width), column->value));
    stage->axes = axes_replace(arena, stage->axes, merged, row, column);
    stage->reduced = axes_replace(arena, stage->reduced, merged, row, column);
    return row;
}

static bool is_contiguous(const Access *access, const Symbol *axis)
{
    const Size *stride = size_coefficient(access->offset, axis);
    return stride && size_is(stride, 1);
}

const Symbol *contiguous_axis(const Access *access, SymbolList axes)
{
    FOR_EACH_REVERSED (axis, axes)
        if (is_contiguous(access, axis))
            return axis;
    return NULL;
}

bool access_is_vector(const Access *access, SizeList guards, Lanes lanes)
{
    return lanes.width > 1 && !access->displacement && is_contiguous(access, lanes.axis) &&
           !sizes_depend_on(guards, lanes.axis) &&
           size_is_multiple(size_subtract(access->offset, lanes.axis->value), lanes.width);
}

// A contiguous access that is no vector would have each thread skip over the others' lanes.
static bool suits_lanes(const Access *access, SizeList guards, Lanes lanes, bool *any_vector)
{
    if (!is_contiguous(access, lanes.axis))
        return true;
    *any_vector = true;
    return element_bytes(access->buffer->element) * lanes.width <= VECTOR_BYTES &&
           access_is_vector(access, guards, lanes);
}

static bool lanes_pay(Lanes lanes, ScalarList scalars, const Stage *stores)
{
    bool any_vector = false;
    FOR_EACH (scalar, scalars)
        if (scalar->kind == SCALAR_LOAD &&
            !suits_lanes(&scalar->access, scalar->guards, lanes, &any_vector))
            return false;
    if (stores)
        FOR_EACH (store, stores->stores)
            if (!suits_lanes(&store.access, (SizeList){0}, lanes, &any_vector))
                return false;
    return any_vector;
}

Lanes widest_lanes(const Symbol *axis, SizeList guards, ScalarList scalars, const Stage *stores)
{
    if (axis && !sizes_depend_on(guards, axis))
        for (Lanes lanes = {axis, MAX_LANES}; lanes.width > 1; lanes.width /= 2)
            if (size_is_multiple(axis->extent, lanes.width) && lanes_pay(lanes, scalars, stores))
                return lanes;
    return (Lanes){axis, 1};
}

// The stride of the axes taken as one, or NULL if they do not lie so in memory.
static const Size *joint_stride(const Access *access, SymbolList axes, const Stage *stage)
{
    const Size *innermost = NULL, *expected = NULL;
    FOR_EACH_REVERSED (axis, axes) {
        const Size *stride = size_coefficient(access->offset, axis);
        if (!stride || size_depends_on_any(stride, stage->axes) ||
            size_depends_on_any(stride, stage->reduced) || (expected && stride != expected))
            return NULL;
        innermost = innermost ? innermost : stride;
        expected = size_multiply(stride, axis->extent);
    }
    return axes.count ? innermost : size_constant(access->offset->pool, 0);
}

const Size *at_origin(const Size *offset, SymbolList axes)
{
    FOR_EACH (axis, axes)
        offset = size_substitute(offset, axis, size_constant(offset->pool, 0));
    return offset;
}

Matrix as_matrix(const Access *access, const Stage *stage, SymbolList groups, SymbolList down,
                 SymbolList across)
{
    const Size *strides[] = {joint_stride(access, down, stage), joint_stride(access, across, stage),
                             joint_stride(access, groups, stage)};
    if (access->displacement || access->buffer->kind == BUFFER_LOCAL || !strides[0] ||
        !strides[1] || !strides[2] || !size_is_nonnegative(strides[2]))
        return (Matrix){0};
    bool transposed = !size_is(strides[0], 1);
    const Size *leading = strides[!transposed];
    const Size *line = axes_count(access->offset->pool, transposed ? across : down);
    if (!size_is(strides[transposed], 1) || !size_is_nonnegative(size_subtract(leading, line)))
        return (Matrix){0};
    return (Matrix){access->buffer,
                    at_origin(at_origin(access->offset, stage->axes), stage->reduced), leading,
                    strides[2], transposed};
}
