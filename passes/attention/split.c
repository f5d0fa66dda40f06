// Splits the keys of a single step's attention into ranges, since its heads alone are too few to
// keep the device busy. Each range is an attention of its own, and their statistics weigh the
// mixes.
#include "ir/tensor/attention.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <assert.h>

enum { FEWEST_KEYS = 64 }; // in a range of a full cache: one tile

// The operand with an axis for the ranges before the group's.
static Node *for_each_range(Builder *builder, Node *operand, const Size *ranges)
{
    int place = operand->shape.rank + GROUP_AXIS;
    if (!operand->shape.rank)
        return operand;
    Shape shape = {0};
    IndexMap map = {.rank = operand->shape.rank};
    for (int d = 0; d < map.rank; d++) {
        if (d == place)
            shape_append(&shape, ranges);
        map.index[d] = size_axis(builder->module->sizes, shape.rank);
        shape_append(&shape, operand->shape.extents[d]);
    }
    return build_view(builder, operand, shape, map, 0);
}

// Each range gets an equal share of the keys that there are by now.
static void share_keys(Builder *builder, Node **operands, int64_t slots, int64_t ranges)
{
    SizePool *sizes = builder->module->sizes;
    int rank = operands[ATTEND_KEYS]->shape.rank;
    Node *first = build_with_constant(builder, OP_MAXIMUM, operands[ATTEND_FIRST], (double)-slots);
    Node *end = build_binary(
        builder, OP_MINIMUM, operands[ATTEND_END],
        build_size(builder, ELEMENT_I32, extent_from_end(operands[ATTEND_KEYS], ROW_AXIS)));
    Node *count = build_with_constant(builder, OP_MAXIMUM, build_subtract(builder, end, first), 0);
    Node *share = build_with_constant(
        builder, OP_DIVIDE, build_with_constant(builder, OP_ADD, count, (double)ranges - 1),
        (double)ranges);
    Shape shape = {0};
    for (int d = 0; d < rank; d++)
        shape_append(&shape, size_constant(sizes, d == rank + GROUP_AXIS - 1 ? ranges : 1));
    Node *range = build_index(builder, ELEMENT_I32, shape, size_axis(sizes, rank + GROUP_AXIS - 1));
    operands[ATTEND_FIRST] = build_add(builder, first, build_multiply(builder, range, share));
    operands[ATTEND_END] =
        build_binary(builder, OP_MINIMUM, end, build_add(builder, operands[ATTEND_FIRST], share));
}

static Node *divide_unless_zero(Builder *builder, Node *dividend, Node *divisor)
{
    return build_select(builder, build_with_constant(builder, OP_EQUAL, divisor, 0), divisor,
                        build_divide(builder, dividend, divisor));
}

static Node *combine(Builder *builder, Node *mixes)
{
    unsigned over_ranges = (1U << mixes->shape.rank) >> (1 - GROUP_AXIS);
    Node *statistics = build_attend_sibling(builder, mixes, YIELD_STATISTICS, NULL);
    Node *largest = build_statistic(builder, statistics, STATISTIC_LARGEST);
    Node *below = build_subtract(builder, largest,
                                 build_reduce(builder, COMBINE_MAXIMUM, largest, over_ranges));
    Node *totals = divide_unless_zero(builder, build_unary(builder, OP_EXP, below),
                                      build_statistic(builder, statistics, STATISTIC_INVERSE));
    Node *shares = divide_unless_zero(builder, totals,
                                      build_reduce(builder, COMBINE_SUM, totals, over_ranges));
    return build_reduce(builder, COMBINE_SUM, build_multiply(builder, mixes, shares), over_ranges);
}

static Node *split(Builder *builder, const Node *node, Node *const *given, void *context)
{
    const Target *target = context;
    if (node->opcode != OP_ATTEND || node->yield != YIELD_MIX || node->shape.rank == MAX_RANK)
        return NULL;
    SizePool *sizes = builder->module->sizes;
    int64_t slots =
        attend_has_past(node) ? extent_from_end(given[ATTEND_PAST_KEYS], ROW_AXIS)->constant : 0;
    int64_t keys = slots + size_typical(extent_from_end(given[ATTEND_KEYS], ROW_AXIS));
    Shape heads = node->shape;
    heads.rank += GROUP_AXIS;
    heads.extents[0] =
        builder->module->ensemble.has_axis ? size_constant(sizes, 1) : heads.extents[0];
    int64_t ranges = target->busy_heads / size_typical(shape_count(sizes, &heads));
    ranges = ranges < keys / FEWEST_KEYS ? ranges : keys / FEWEST_KEYS;
    if (ranges < 2)
        return NULL;

    assert(node->operand_count >= ATTEND_OPERAND_COUNT);
    Node *operands[ATTEND_MOST_OPERANDS] = {0};
    for (int i = 0; i < node->operand_count; i++)
        operands[i] = for_each_range(
            builder, given[i],
            size_constant(sizes, attend_operand_is_matrix(YIELD_MIX, i) ? ranges : 1));
    share_keys(builder, operands, slots, ranges);
    Node *mixes = build_attend(builder, YIELD_MIX, node->number.real, operands);
    return build_reshape(builder, combine(builder, mixes), node->shape);
}

void split_attention(Module *module, const Target *target)
{
    rewrite_function(module, module_function(module, FUNCTION_STREAM_STEP), split, (void *)target);
}
