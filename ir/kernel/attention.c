// Reads an attention's stage.
#include "ir/kernel/attention.h"

#include <stdlib.h>

Sweep sweep_for(Yield yield)
{
    return !yield_is_gradient(yield)       ? SWEEP_FORWARD
           : yield == YIELD_QUERY_GRADIENT ? SWEEP_QUERIES
                                           : SWEEP_KEYS;
}

Sweep stage_sweep(const Stage *stage)
{
    return sweep_for(stage->stores.items[0].value->accumulator);
}

const char *sweep_name(Sweep sweep)
{
    static const char *const names[] = {[SWEEP_FORWARD] = "attention",
                                        [SWEEP_QUERIES] = "attention's query gradient",
                                        [SWEEP_KEYS] = "attention's key and value gradients"};
    return names[sweep];
}

bool stage_has_past(const Stage *stage)
{
    return !size_is(attention_axis(stage, ALONG_SLOTS)->extent, 0);
}

const char *stage_operand_name(const Stage *stage, AttendOperand which)
{
    static const char *const names[] = {"queries", "keys",   "values", "first",
                                        "end",     "scored", "bias",   "factor"};
    static const char *const past[] = {"past_keys", "past_values", "next_slot"};
    static const char *const saved[] = {"cotangent", "statistics", "expected"};
    if (which < ATTEND_OPERAND_COUNT)
        return names[which];
    return (stage_has_past(stage) ? past : saved)[which - ATTEND_OPERAND_COUNT];
}

bool stage_operand_is_matrix(const Stage *stage, AttendOperand which)
{
    return attend_operand_is_matrix(stage->stores.items[0].value->accumulator, which);
}

bool stage_operand_is_neutral(const Stage *stage, AttendOperand which)
{
    const Scalar *scalar = stage->operands.items[which];
    return scalar->kind == SCALAR_CONSTANT &&
           number_is(scalar->element, scalar->number, which != ATTEND_BIAS);
}

bool stage_modifies_scores(const Stage *stage)
{
    return !stage_operand_is_neutral(stage, ATTEND_SCORED) ||
           !stage_operand_is_neutral(stage, ATTEND_BIAS);
}

bool stage_modifies_weights(const Stage *stage)
{
    return !stage_operand_is_neutral(stage, ATTEND_FACTOR);
}

static const Size *step_along(const Stage *stage, const Size *offset, AttentionAxis axis)
{
    const Size *step = size_coefficient(offset, attention_axis(stage, axis));
    return step ? step : size_constant(offset->pool, 0);
}

static HeadMatrix matrix_at(const Stage *stage, const Access *access)
{
    const Size *offset = access->offset, *zero = size_constant(offset->pool, 0);
    HeadMatrix matrix = {access->buffer, offset, step_along(stage, offset, ALONG_GROUP), zero};
    for (AttentionAxis rows = ALONG_QUERIES; rows <= ALONG_SLOTS; rows++) // it has one of them
        matrix.row_step = size_add(matrix.row_step, step_along(stage, offset, rows));
    FOR_EACH (axis, stage->reduced)
        matrix.start = size_substitute(matrix.start, axis, zero);
    return matrix;
}

HeadMatrix operand_matrix(const Stage *stage, AttendOperand which)
{
    return matrix_at(stage, &stage->operands.items[which]->access);
}

HeadMatrix result_matrix(const Stage *stage, Yield yield)
{
    FOR_EACH (store, stage->stores)
        if (store.value->accumulator == (int)yield)
            return matrix_at(stage, &store.access);
    return (HeadMatrix){0};
}

// How far after its query the bound lies at most (by OP_MINIMUM) or at least; else `unknown`.
static int64_t distance_of(const Stage *stage, const Scalar *bound, Opcode limit, int64_t unknown)
{
    if (bound->kind == SCALAR_POINTWISE && bound->opcode == limit) {
        int64_t first = distance_of(stage, bound->operands[0], limit, unknown);
        return first != unknown ? first : distance_of(stage, bound->operands[1], limit, unknown);
    }
    if (bound->kind != SCALAR_INDEX)
        return unknown;
    const Size *distance = size_subtract(bound->index, attention_axis(stage, ALONG_QUERIES)->value);
    return size_is_constant(distance) && llabs(distance->constant) < INT32_MAX ? distance->constant
                                                                               : unknown;
}

KeyReach stage_reach(const Stage *stage)
{
    return (KeyReach){
        distance_of(stage, stage->operands.items[ATTEND_FIRST], OP_MAXIMUM, -INT32_MAX),
        distance_of(stage, stage->operands.items[ATTEND_END], OP_MINIMUM, INT32_MAX + 1LL) - 1};
}

const Size *attention_flops(SizePool *pool, const Stage *stage)
{
    const Size *queries = attention_axis(stage, ALONG_QUERIES)->extent;
    const Size *keys = attention_axis(stage, ALONG_KEYS)->extent;
    KeyReach reach = stage_reach(stage);
    const Size *twice_seen =
        reach.latest == 0 && keys == queries ? size_plus(keys, 1) : size_times(keys, 2);
    twice_seen = size_add(twice_seen, size_times(attention_axis(stage, ALONG_SLOTS)->extent, 2));
    if (reach.latest - reach.earliest < INT32_MAX && reach.latest >= reach.earliest)
        twice_seen =
            size_minimum(twice_seen, size_constant(pool, 2 * (reach.latest - reach.earliest + 1)));

    const Size *depth = attention_axis(stage, ALONG_DEPTH)->extent;
    const Size *both = size_add(depth, attention_axis(stage, ALONG_VALUE_DEPTH)->extent);
    Sweep sweep = stage_sweep(stage);
    const Size *per_pair = sweep == SWEEP_FORWARD   ? both
                           : sweep == SWEEP_QUERIES ? size_add(both, depth)
                                                    : size_times(both, 2);
    const Size *rows = size_multiply(attention_axis(stage, ALONG_GROUP)->extent, queries);
    return size_multiply(size_multiply(axes_count(pool, stage->axes), rows),
                         size_multiply(twice_seen, per_pair));
}
