#include "codegen/common/serials.h"

#include <math.h>

static double constant_value(const Scalar *constant)
{
    return element_is_float(constant->element) ? constant->number.real
                                               : (double)constant->number.integer;
}

// 0 and 1 make masks, which a compiler can simplify.
bool operand_is_serial(const Scalar *scalar, int operand)
{
    const Scalar *constant = scalar->operands[operand];
    bool passed_on = scalar->opcode == OP_RANDOM || (scalar->opcode == OP_SELECT && operand > 0);
    if (!passed_on || constant->kind != SCALAR_CONSTANT)
        return false;
    double value = constant_value(constant);
    return value > 1 && value < 1 << 24 && value == floor(value);
}

bool offset_is_serial(const Access *store)
{
    const Buffer *buffer = store->buffer;
    return size_is_constant(store->offset) && !store->displacement &&
           !size_is(layout_span(store->offset->pool, &buffer->layout, &buffer->shape), 1);
}

typedef struct {
    Arena *arena;
    SizePool *pool;
    Table *values;
    Table copies; // scalar → what takes its place, if it depends on a serial
} Replacement;

static const Size *new_serial(Replacement *work, int64_t value)
{
    Symbol *symbol = symbol_create(
        work->pool, arena_format(work->arena, "nnc_serial%zu", work->values->count), NULL);
    symbol->least = 0;
    table_put_pointer(work->values, symbol, size_constant(work->pool, value));
    return symbol->value;
}

static const Scalar *copy_of(const Replacement *work, const Scalar *scalar)
{
    const Scalar *copy = scalar ? table_get_pointer(&work->copies, scalar) : NULL;
    return copy ? copy : scalar;
}

// After its operands.
static void replace_serials(Replacement *work, const Scalar *scalar)
{
    Scalar copy = *scalar;
    copy.access.displacement = copy_of(work, scalar->access.displacement);
    bool changed = copy.access.displacement != scalar->access.displacement;
    for (int i = 0; scalar->kind == SCALAR_POINTWISE && i < primitives[scalar->opcode].arity; i++) {
        const Scalar *operand = scalar->operands[i];
        copy.operands[i] = copy_of(work, operand);
        if (operand_is_serial(scalar, i)) {
            Scalar serial = {SCALAR_INDEX, operand->element,
                             .index = new_serial(work, (int64_t)constant_value(operand))};
            copy.operands[i] = arena_copy(work->arena, &serial, sizeof serial);
        }
        changed |= copy.operands[i] != operand;
    }
    if (changed)
        table_put_pointer(&work->copies, scalar, arena_copy(work->arena, &copy, sizeof copy));
}

const Stage *stage_without_serials(Arena *arena, SizePool *pool, const Stage *stage, Table *values)
{
    // The schedules of products and attention look for patterns in their operands.
    if (stage->anchor == ANCHOR_CONTRACT || stage->anchor == ANCHOR_ATTEND)
        return stage;
    Replacement work = {arena, pool, values, {.arena = arena}};
    ScalarList scalars = stage_scalars(arena, stage);
    FOR_EACH (scalar, scalars)
        replace_serials(&work, scalar);
    Stage *copy = arena_copy(arena, stage, sizeof *stage);
    copy->accumulators = (Stage){0}.accumulators;
    copy->stores = (Stage){0}.stores;
    FOR_EACH (accumulator, stage->accumulators)
        LIST_PUSH(arena, copy->accumulators,
                  (Accumulator){accumulator.combiner, copy_of(&work, accumulator.term)});
    FOR_EACH (store, stage->stores) {
        Store copied = {store.access, copy_of(&work, store.value)};
        copied.access.displacement = copy_of(&work, store.access.displacement);
        if (offset_is_serial(&store.access))
            copied.access.offset = new_serial(&work, store.access.offset->constant);
        LIST_PUSH(arena, copy->stores, copied);
    }
    return copy;
}
