// Finds where the blocks of a sliced recurrence must wait for each other: before a stage that reads
// other slices' units, and before one that may overwrite what another block is still reading.
//
// Assumes that samples have elements of their own, and that no stage races with itself.
#include "codegen/cuda/families/slices.h"

#include "ir/kernel/scalars.h"

// An access to something that the loop stores.
typedef struct {
    const Buffer *buffer;
    const Size *offset; // for the group's first sample; NULL if it depends on data
    bool stores;
    bool own; // whether it keeps to the elements whose offset, modulo the units, is in the slice
} Touch;

typedef LIST(Touch) TouchList;

// With the axis kept to the range that the guards allow, as they do for the operands of a concat.
static const Size *within_guards(const Size *offset, const Symbol *axis, SizeList guards)
{
    int64_t first = 0, last = size_upper_bound(axis->value);
    FOR_EACH (guard, guards) {
        const Size *below = size_subtract(axis->value, guard),
                   *above = size_add(axis->value, guard);
        if (size_is_constant(below) && below->constant > first)
            first = below->constant;
        if (size_is_constant(above) && above->constant < last)
            last = above->constant;
    }
    if (!size_is_constant(axis->extent) || first > last)
        return offset;
    const Size *count = size_constant(offset->pool, last - first + 1);
    return size_substitute(offset, axis,
                           size_plus(symbol_create(offset->pool, "inside", count)->value, first));
}

static Touch touch_of(const SlicedStages *sliced, size_t number, const Access *access,
                      SizeList guards, bool stores)
{
    if (access->displacement)
        return (Touch){access->buffer, NULL, stores, false};
    const Symbol *row = sliced->rows[number], *unit = sliced->units[number];
    const Size *offset = row ? at_origin(access->offset, (SymbolList){&row, 1, 1}) : access->offset;
    FOR_EACH (axis, sliced->stages.items[number]->reduced)
        offset = within_guards(offset, axis, guards);
    const Size *own =
        size_add(size_multiply(LIST_LAST(sliced->tiles)->value, unit->extent), unit->value);
    return (Touch){access->buffer, offset, stores,
                   size_is_multiple(size_subtract(access->offset, own),
                                    sliced->slices * unit->extent->constant)};
}

static TouchList find_touches(Arena *arena, const SlicedStages *sliced, size_t number)
{
    const Stage *stage = sliced->stages.items[number];
    ScalarList loads = stage_loads(arena, stage);
    TouchList touches = {0};
    FOR_EACH (load, loads)
        if (stored_in_loop(load->access.buffer, stage->loop, sliced->stages))
            LIST_PUSH(arena, touches, touch_of(sliced, number, &load->access, load->guards, false));
    FOR_EACH (store, stage->stores)
        LIST_PUSH(arena, touches, touch_of(sliced, number, &store.access, (SizeList){0}, true));
    return touches;
}

// The later one is another block's, and is `ahead` steps on. A ring of two steps shows its order
// only once the step's parity is known.
static bool are_apart(const SlicedStages *sliced, Touch earlier, Touch later, bool ahead)
{
    if (!earlier.offset || !later.offset)
        return false;
    const Symbol *step = sliced->stages.items[0]->loop, *slice = LIST_LAST(sliced->tiles);
    SizePool *pool = step->extent->pool;
    const Size *other =
        size_substitute(later.offset, slice, symbol_create(pool, "other", slice->extent)->value);
    const Size *even = size_times(symbol_create(pool, "pair", step->extent)->value, 2);
    for (int parity = 0; parity < 2; parity++) {
        const Size *first = size_substitute(earlier.offset, step, size_plus(even, parity));
        const Size *second = size_substitute(other, step, size_plus(even, parity + ahead));
        if (!size_is_below(first, second) && !size_is_below(second, first))
            return false;
    }
    return true;
}

static bool may_race(const SlicedStages *sliced, TouchList earlier, TouchList later, bool ahead)
{
    FOR_EACH (one, earlier)
        FOR_EACH (other, later)
            if (one.buffer == other.buffer && (one.stores || other.stores) &&
                !(one.own && other.own) && !are_apart(sliced, one, other, ahead))
                return true;
    return false;
}

const bool *place_slice_barriers(Arena *arena, const SlicedStages *sliced)
{
    size_t count = sliced->stages.count;
    bool *waits = NEW_ARRAY(arena, bool, count);
    TouchList *touches = NEW_ARRAY(arena, TouchList, count);
    for (size_t i = 0; i < count; i++) {
        touches[i] = find_touches(arena, sliced, i);
        FOR_EACH (touch, touches[i])
            waits[i] |= !touch.own;
    }
    // Against each stage since the last barrier. If there is none, all that is touched is `own`.
    for (size_t later = 0; later < count; later++)
        for (size_t back = 1; back < count && !waits[later]; back++) {
            size_t earlier = (later + count - back) % count;
            waits[later] = may_race(sliced, touches[earlier], touches[later], earlier > later);
            if (waits[earlier])
                break;
        }
    return waits;
}
