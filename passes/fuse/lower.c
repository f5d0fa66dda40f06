// Turns a value at an index into scalars. Views vanish here, into the indices of the loads.
#include "ir/tensor/views.h"
#include "passes/fuse/fuser.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Fuser *fuser;
    ScalarPool *pool;
    Site *site;
    Table lowered;
} Lowering;

// `guards` are those of the views above: where one fails, the index may be out of range.
static const Scalar *lower(Lowering *lowering, const Node *node, const Index *index,
                           SizeList guards);

Access access_at(Place place, const Index *index)
{
    Access access = {.buffer = place.buffer};
    for (int d = 0; d < place.buffer->shape.rank; d++)
        access.index[d] = place.shift[d] ? size_add(index->at[d], place.shift[d]) : index->at[d];
    return access;
}

// A guard on other axes than the load's, as a padded row is to a bias, does not protect it.
static bool protects(const Size *guard, const Access *access)
{
    SymbolList symbols = {0};
    size_collect_symbols(guard, &symbols);
    bool has_axes = false;
    FOR_EACH (symbol, symbols)
        for (int d = 0; d < access->buffer->shape.rank && symbol->extent; d++) {
            has_axes = true;
            if (size_depends_on(access->index[d], symbol))
                return true;
        }
    return !has_axes && access->buffer->shape.rank;
}

static const Scalar *load(Lowering *lowering, const Node *node, Access access, SizeList guards)
{
    Fuser *fuser = lowering->fuser;
    NodeState *state = state_of(fuser, node);
    if (!state->readers.count || LIST_LAST(state->readers) != lowering->site)
        LIST_PUSH(fuser->scratch, state->readers, lowering->site);
    Scalar scalar = {SCALAR_LOAD, node->element, .access = access};
    FOR_EACH (guard, guards)
        if (protects(guard, &access))
            LIST_PUSH(fuser->scratch, scalar.guards, guard);
    return scalar_make(lowering->pool, scalar);
}

static const Scalar *load_stored(Lowering *lowering, const Node *node, const Index *index,
                                 SizeList guards)
{
    return load(lowering, node, access_at(place_of(lowering->fuser, node), index), guards);
}

static Index broadcast_index(const Lowering *lowering, const Node *operand, const Index *index)
{
    Index result = {0};
    for (int d = 0; d < operand->shape.rank; d++)
        result.at[d] = size_is(operand->shape.extents[d], 1)
                           ? size_constant(lowering->pool->sizes, 0)
                           : index->at[d];
    return result;
}

static SizeList guard_range(Arena *arena, SizeList guards, const Size *index, const Size *extent)
{
    return guards_with(arena, guards_with(arena, guards, index),
                       size_plus(size_subtract(extent, index), -1));
}

static SizeList join_guards(Arena *arena, SizeList guards, SizeList more)
{
    FOR_EACH (guard, more)
        guards = guards_with(arena, guards, guard);
    return guards;
}

static const Scalar *lower_through_map(Lowering *lowering, const Node *node, int which,
                                       const Size *const *point, SizeList guards)
{
    Arena *arena = lowering->fuser->scratch;
    const IndexMap *map = &node->maps[which];
    const Node *operand = node->operands[which];
    Index index = {0};
    SizeList present = {0};
    for (int d = 0; d < map->rank; d++) {
        const Size *scaled = index.at[d] = size_apply(map->index[d], point);
        if (map->divisor[d]) {
            index.at[d] = size_over(scaled, map->divisor[d]);
            present = guards_with(arena, present,
                                  size_subtract(size_times(index.at[d], map->divisor[d]), scaled));
        }
        int axis = index_map_plain_axis(map, d);
        if (axis < 0 || axis >= node->shape.rank ||
            node->shape.extents[axis] != operand->shape.extents[d])
            present = guard_range(arena, present, index.at[d], operand->shape.extents[d]);
    }
    const Scalar *value = lower(lowering, operand, &index, join_guards(arena, guards, present));
    return scalar_guarded(lowering->pool, present, value,
                          scalar_constant(lowering->pool, node->element, node->number));
}

static const Scalar *lower_scan(Lowering *lowering, const Node *scan, const Index *index,
                                SizeList guards)
{
    Arena *arena = lowering->fuser->scratch;
    const Node *initial = scan->operands[0], *next = scan->operands[1];
    Index before = *index, start = broadcast_index(lowering, initial, index);
    const Size *step = before.at[scan->axis] =
        size_plus(index->at[scan->axis], scan->reverse ? 1 : -1);
    SizeList started = guards_with(
        arena, (SizeList){0},
        scan->reverse ? size_plus(size_subtract(scan->shape.extents[scan->axis], step), -1) : step);
    SizeList all = join_guards(arena, guards, started);
    const Scalar *carried = is_stepping(lowering->fuser, scan)
                                ? load_stored(lowering, next, &before, all)
                                : lower(lowering, next, &before, all);
    return scalar_guarded(lowering->pool, started, carried,
                          lower(lowering, initial, &start, guards));
}

static Index apply_bare_map(const IndexMap *map, const Index *point)
{
    Index index = {0};
    for (int d = 0; d < map->rank; d++)
        index.at[d] = size_apply(map->index[d], point->at);
    return index;
}

// The offset of the element that is `steps` along one axis from the first.
static const Scalar *offset_after(ScalarPool *pool, const Buffer *buffer, int axis, int64_t steps)
{
    Index index = {0};
    for (int d = 0; d < buffer->shape.rank; d++)
        index.at[d] = size_constant(pool->sizes, d == axis ? steps : 0);
    const Size *offset = layout_offset(pool->sizes, &buffer->layout, &buffer->shape, index.at);
    return scalar_make(pool, (Scalar){SCALAR_INDEX, ELEMENT_I32, .index = offset});
}

const Scalar *displacement_of(ScalarPool *pool, const Buffer *buffer, int axis, const Scalar *rows)
{
    int64_t panel = buffer->layout.panel;
    if (!panel || axis != layout_axis(&buffer->layout, buffer->shape.rank - 1))
        return scalar_binary(pool, OP_MULTIPLY, rows, offset_after(pool, buffer, axis, 1));
    const Scalar *width = scalar_make(
        pool, (Scalar){SCALAR_INDEX, ELEMENT_I32, .index = size_constant(pool->sizes, panel)});
    const Scalar *panels = scalar_binary(pool, OP_DIVIDE, rows, width);
    const Scalar *within =
        scalar_binary(pool, OP_SUBTRACT, rows, scalar_binary(pool, OP_MULTIPLY, panels, width));
    return scalar_binary(
        pool, OP_ADD, within,
        scalar_binary(pool, OP_MULTIPLY, panels, offset_after(pool, buffer, axis, panel)));
}

static Access table_access(Lowering *lowering, const Node *node, const Index *point,
                           SizeList guards)
{
    ScalarPool *pool = lowering->pool;
    const Node *table = node->opcode == OP_GATHER ? node->operands[0] : node,
               *indices = node->operands[1];
    Index in_table = apply_bare_map(&node->maps[0], point),
          in_indices = apply_bare_map(&node->maps[1], point);
    Access access = access_at(place_of(lowering->fuser, table), &in_table);

    const Size *last = size_plus(table->shape.extents[node->axis], -1);
    const Scalar *row = lower(lowering, indices, &in_indices, guards);
    row = scalar_binary(pool, OP_MAXIMUM, row, scalar_constant(pool, row->element, (Number){0}));
    row = scalar_binary(pool, OP_MINIMUM, row,
                        scalar_make(pool, (Scalar){SCALAR_INDEX, row->element, .index = last}));
    if (row->element != ELEMENT_I32)
        row = scalar_make(
            pool, (Scalar){SCALAR_POINTWISE, ELEMENT_I32, .opcode = OP_CAST, .operands = {row}});

    access.displacement = displacement_of(pool, access.buffer, node->axis, row);
    return access;
}

static const Scalar *lower_pointwise(Lowering *lowering, const Node *node, const Index *index,
                                     SizeList guards)
{
    Scalar scalar = {SCALAR_POINTWISE, node->element, .opcode = node->opcode};
    for (int i = 0; i < node->operand_count; i++) {
        Index at = broadcast_index(lowering, node->operands[i], index);
        scalar.operands[i] = lower(lowering, node->operands[i], &at, guards);
    }
    return node->opcode == OP_STOP_GRADIENT ? scalar.operands[0]
                                            : scalar_make(lowering->pool, scalar);
}

static const Scalar *compute(Lowering *lowering, const Node *node, const Index *index,
                             SizeList guards)
{
    Index source = {0};
    switch (node->opcode) {
        POINTWISE_CASES
        return lower_pointwise(lowering, node, index, guards);
    case OP_LOAD:
        return load_stored(lowering, node, index, guards);
    case OP_CONSTANT:
        return scalar_constant(lowering->pool, node->element, node->number);
    case OP_INDEX:
        return scalar_make(lowering->pool, (Scalar){SCALAR_INDEX, node->element,
                                                    .index = size_apply(node->index, index->at)});
    case OP_VIEW:
        return lower_through_map(lowering, node, 0, index->at, guards);
    case OP_RESHAPE:
        reshape_index(lowering->pool->sizes, &node->shape, index->at, &node->operands[0]->shape,
                      source.at);
        return lower(lowering, node->operands[0], &source, guards);
    case OP_COPY:
        return lower(lowering, node->operands[0], index, guards);
    case OP_GATHER:
        return load(lowering, node->operands[0], table_access(lowering, node, index, guards),
                    guards);
    case OP_SCAN:
        return lower_scan(lowering, node, index, guards);
    case OP_CONCAT:
    case OP_REDUCE:
    case OP_CONTRACT:
    case OP_SCATTER_ADD:
    case OP_ATTEND:
    case OP_OVERWRITE:
        break; // provide() has stored these, and nothing reads the last
    }
    abort();
}

static const Scalar *lower(Lowering *lowering, const Node *node, const Index *index,
                           SizeList guards)
{
    const NodeState *state = state_of(lowering->fuser, node);
    if (state->site == lowering->site && state->scalar)
        return state->scalar;
    if (state->stored)
        return load_stored(lowering, node, index, guards);

    const void *key[1 + MAX_RANK + guards.count];
    key[0] = node;
    memcpy(key + 1, index->at, sizeof index->at);
    FOR_EACH (guard, guards)
        key[1 + MAX_RANK + guard_index] = guard;
    const Scalar *scalar = table_get(&lowering->lowered, key, sizeof key);
    if (!scalar) {
        scalar = compute(lowering, node, index, guards);
        table_put(&lowering->lowered, key, sizeof key, scalar);
        if (node->operand_count && node->opcode != OP_VIEW && node->opcode != OP_RESHAPE &&
            node->origin.layer)
            add_layer(lowering->pool->arena, &lowering->site->stage->layers, node->origin.layer);
    }
    return scalar;
}

static Lowering lowering_in(Fuser *fuser, Site *site)
{
    return (Lowering){fuser, &fuser->planner->scalars, site, {.arena = fuser->scratch}};
}

const Scalar *lower_value(Fuser *fuser, Site *site, const Node *node, const Index *index)
{
    Lowering lowering = lowering_in(fuser, site);
    return lower(&lowering, node, index, (SizeList){0});
}

const Scalar *lower_mapped(Fuser *fuser, Site *site, const Node *node, int which,
                           const Size *const *point)
{
    Lowering lowering = lowering_in(fuser, site);
    return lower_through_map(&lowering, node, which, point, (SizeList){0});
}

Access lower_table_access(Fuser *fuser, Site *site, const Node *node, const Index *point)
{
    Lowering lowering = lowering_in(fuser, site);
    return table_access(&lowering, node, point, (SizeList){0});
}
