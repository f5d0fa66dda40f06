// Builds attention nodes, and checks their types.
#include "ir/tensor/attention.h"

#include <math.h>
#include <string.h>

const char *const yield_names[YIELD_COUNT] = {
    [YIELD_MIX] = "mix",
    [YIELD_STATISTICS] = "statistics",
    [YIELD_QUERY_GRADIENT] = "query_gradient",
    [YIELD_KEY_GRADIENT] = "key_gradient",
    [YIELD_VALUE_GRADIENT] = "value_gradient",
};

bool attend_operand_is_matrix(Yield yield, AttendOperand which)
{
    return which <= ATTEND_VALUES || (which >= ATTEND_OPERAND_COUNT &&
                                      (which != ATTEND_NEXT_SLOT || yield_is_gradient(yield)));
}

static Shape with_extent(Shape shape, int axis, const Size *extent)
{
    shape.extents[shape.rank + axis] = extent;
    return shape;
}

static Shape yielded_shape(Node *const *operands, Yield yield)
{
    const Shape *queries = &operands[ATTEND_QUERIES]->shape;
    if (yield == YIELD_MIX)
        return with_extent(*queries, DEPTH_AXIS,
                           extent_from_end(operands[ATTEND_VALUES], DEPTH_AXIS));
    if (yield == YIELD_STATISTICS)
        return with_extent(*queries, DEPTH_AXIS,
                           size_constant(queries->extents[0]->pool, STATISTIC_COUNT));
    return operands[ATTEND_QUERIES + yield - YIELD_QUERY_GRADIENT]->shape;
}

Node *build_attend(Builder *builder, Yield yield, double scale,
                   Node *const operands[ATTEND_MOST_OPERANDS])
{
    Element real = operands[ATTEND_QUERIES]->element;
    const struct {
        Element element;
        double value;
    } neutral[ATTEND_OPERAND_COUNT] = {
        [ATTEND_FIRST] = {ELEMENT_I32, 0},   [ATTEND_END] = {ELEMENT_I32, INFINITY},
        [ATTEND_SCORED] = {ELEMENT_BOOL, 1}, [ATTEND_BIAS] = {real, 0},
        [ATTEND_FACTOR] = {real, 1},
    };
    Node *complete[ATTEND_MOST_OPERANDS];
    memcpy(complete, operands, sizeof complete);
    for (int i = ATTEND_FIRST; i < ATTEND_OPERAND_COUNT; i++)
        if (!complete[i])
            complete[i] = build_constant(builder, neutral[i].element, neutral[i].value);
    with_purpose(complete[ATTEND_QUERIES], "queries");
    with_purpose(complete[ATTEND_KEYS], "keys");
    with_purpose(complete[ATTEND_VALUES], "values");
    Node model = {OP_ATTEND,
                  real,
                  yielded_shape(complete, yield),
                  complete[ATTEND_OPERAND_COUNT] ? ATTEND_MOST_OPERANDS : ATTEND_OPERAND_COUNT,
                  .number = number_from(real, scale),
                  .yield = yield};
    return build_like(builder, &model, complete);
}

Node *build_attend_sibling(Builder *builder, const Node *attend, Yield yield, Node *const *more)
{
    Node *operands[ATTEND_MOST_OPERANDS] = {0};
    memcpy(operands, attend->operands, attend->operand_count * sizeof *operands);
    for (int i = ATTEND_OPERAND_COUNT; more && i < ATTEND_MOST_OPERANDS; i++)
        operands[i] = more[i - ATTEND_OPERAND_COUNT];
    return build_attend(builder, yield, attend->number.real, operands);
}

Node *build_statistic(Builder *builder, Node *statistics, int which)
{
    SizePool *sizes = builder->module->sizes;
    return build_slice(builder, statistics, statistics->shape.rank + DEPTH_AXIS,
                       size_constant(sizes, which), size_constant(sizes, 1));
}

// ---- Types ----

static bool is_exactly(const Node *node, Element element, Shape shape)
{
    return node->element == element && shape_equal(&node->shape, &shape);
}

static bool broadcasts(const Node *node, Element element, Shape shape)
{
    return node->element == element && shape_broadcasts_to(&node->shape, &shape);
}

static const char *past_problem(const Node *attend)
{
    Node *const *operands = attend->operands;
    const Size *one = size_constant(attend->shape.extents[0]->pool, 1);
    if (operands[ATTEND_PAST_KEYS]->shape.rank != attend->shape.rank)
        return "the rings do not fit the keys and values";
    const Size *slots = extent_from_end(operands[ATTEND_PAST_KEYS], ROW_AXIS);
    for (int i = 0; i < 2; i++)
        if (!size_is_constant(slots) || slots->constant < 1 ||
            !is_exactly(operands[ATTEND_PAST_KEYS + i], attend->element,
                        with_extent(operands[ATTEND_KEYS + i]->shape, ROW_AXIS, slots)))
            return "the rings do not fit the keys and values";
    for (int i = ATTEND_SCORED; i <= ATTEND_FACTOR; i++)
        if (operands[i]->shape.rank)
            return "past keys have no mask, bias or factor of their own";
    Shape heads = with_extent(operands[ATTEND_KEYS]->shape, ROW_AXIS, one);
    return broadcasts(operands[ATTEND_NEXT_SLOT], ELEMENT_I32, with_extent(heads, DEPTH_AXIS, one))
               ? NULL
               : "the next slot is not an i32 for each ring";
}

static const char *gradient_problem(const Node *attend, Shape rows)
{
    Node *const *operands = attend->operands;
    Element real = attend->element;
    return attend->operand_count == ATTEND_MOST_OPERANDS &&
                   is_exactly(operands[ATTEND_COTANGENT], real,
                              yielded_shape(operands, YIELD_MIX)) &&
                   is_exactly(operands[ATTEND_STATISTICS], real,
                              yielded_shape(operands, YIELD_STATISTICS)) &&
                   is_exactly(operands[ATTEND_EXPECTED], real, rows)
               ? NULL
               : "a gradient needs the cotangent, the statistics and the expected value";
}

const char *attend_problem(const Node *attend)
{
    Node *const *operands = attend->operands;
    Element real = attend->element;
    if (attend->operand_count != ATTEND_OPERAND_COUNT &&
        attend->operand_count != ATTEND_MOST_OPERANDS)
        return "wrong number of operands";
    for (int i = ATTEND_QUERIES; i <= ATTEND_VALUES; i++)
        if (attend->shape.rank < -GROUP_AXIS || operands[i]->shape.rank != attend->shape.rank ||
            !element_is_float(real))
            return "queries, keys and values are not groups of real matrices";
    const Size *one = size_constant(attend->shape.extents[0]->pool, 1);
    const Size *key_count = extent_from_end(operands[ATTEND_KEYS], ROW_AXIS);
    const Size *value_depth = extent_from_end(operands[ATTEND_VALUES], DEPTH_AXIS);
    Shape queries = operands[ATTEND_QUERIES]->shape, rows = with_extent(queries, DEPTH_AXIS, one);
    Shape keys = with_extent(with_extent(queries, GROUP_AXIS, one), ROW_AXIS, key_count);
    if (!is_exactly(operands[ATTEND_KEYS], real, keys) ||
        !is_exactly(operands[ATTEND_VALUES], real, with_extent(keys, DEPTH_AXIS, value_depth)) ||
        !is_exactly(attend, real, yielded_shape(operands, attend->yield)))
        return "the shapes of queries, keys and values do not fit";
    if (!broadcasts(operands[ATTEND_FIRST], ELEMENT_I32, rows) ||
        !broadcasts(operands[ATTEND_END], ELEMENT_I32, rows))
        return "the range of keys is not an i32 for each query";
    Shape scores = with_extent(queries, DEPTH_AXIS, key_count);
    if (!broadcasts(operands[ATTEND_SCORED], ELEMENT_BOOL, scores) ||
        !broadcasts(operands[ATTEND_BIAS], real, scores) ||
        !broadcasts(operands[ATTEND_FACTOR], real, scores))
        return "the mask, the bias or the factor does not fit the scores";
    if (yield_is_gradient(attend->yield))
        return gradient_problem(attend, rows);
    return attend_has_past(attend) ? past_problem(attend) : NULL;
}
