// A mask is judged by regions of the distance from the query to the key, j - i.
#include "passes/attention/bounds.h"

#include "ir/interpret/estimate.h"

#include <math.h>

// A finite bias this low hides a key, unless the scores themselves differ by half as much.
static const double hiding_bias = -1e9;

typedef struct {
    double lowest, highest;
} Limits;

// The keys with first <= j - i < end. Outside them, the bias is at most `outside`.
typedef struct {
    const Size *first, *end;
    double outside;
} Diagonals;

static Region between(Region region, const Size *first, const Size *end)
{
    region.least = first;
    region.most = end ? size_plus(end, -1) : NULL;
    return region;
}

static Limits bias_in(const Module *module, const Node *bias, Region region)
{
    Estimate value = estimate(module, bias, &region);
    Limits limits = {INFINITY, -INFINITY};
    for (int i = 0; i < value.count; i++) {
        if (isnan(value.cases[i].real))
            return (Limits){-INFINITY, INFINITY};
        limits = (Limits){fmin(limits.lowest, value.cases[i].real),
                          fmax(limits.highest, value.cases[i].real)};
    }
    return value.count ? limits : (Limits){-INFINITY, INFINITY};
}

static Diagonals find_diagonals(const Module *module, const Node *bias, Region scores)
{
    SizeList edges = {0};
    Region surveyed = scores;
    surveyed.edges = &edges;
    estimate(module, bias, &surveyed);
    Diagonals seen = {.outside = -INFINITY};
    FOR_EACH (edge, edges) {
        double after = bias_in(module, bias, between(scores, edge, NULL)).highest;
        double before = bias_in(module, bias, between(scores, NULL, edge)).highest;
        if (after <= hiding_bias && (!seen.end || size_is_below(edge, seen.end)))
            seen = (Diagonals){seen.first, edge, fmax(seen.outside, after)};
        if (before <= hiding_bias && (!seen.first || size_is_below(seen.first, edge)))
            seen = (Diagonals){edge, seen.end, fmax(seen.outside, before)};
    }
    return seen;
}

static bool reaches_a_key(const Module *module, Diagonals seen, const Size *query,
                          const Size *key_count)
{
    const Size *zero = size_constant(module->sizes, 0);
    const Size *first = seen.first ? size_add(query, seen.first) : zero;
    const Size *last = size_plus(seen.end ? size_add(query, seen.end) : key_count, -1);
    return is_surely_nonnegative(module, size_subtract(last, first)) &&
           is_surely_nonnegative(module, last) &&
           is_surely_nonnegative(module, size_subtract(size_plus(key_count, -1), first));
}

static Node *build_bound(Builder *builder, const Node *queries, const Size *distance)
{
    SizePool *sizes = builder->module->sizes;
    Shape shape = queries->shape;
    int row = shape.rank + ROW_AXIS;
    for (int d = 0; d < shape.rank; d++)
        shape.extents[d] = d == row ? shape.extents[d] : size_constant(sizes, 1);
    return distance
               ? build_index(builder, ELEMENT_I32, shape, size_add(size_axis(sizes, row), distance))
               : NULL;
}

// Under a finite mask, a query whose keys are all hidden weighs those outside the diagonals too.
static void widen_for_hidden_rows(Builder *builder, Node **operands, double outside)
{
    Node *bias = operands[ATTEND_BIAS];
    Node *peak = build_reduce(builder, COMBINE_MAXIMUM, bias, 1U << (bias->shape.rank - 1));
    Node *sees =
        build_binary(builder, OP_LESS, build_constant(builder, bias->element, outside / 2), peak);
    for (int i = ATTEND_FIRST; i <= ATTEND_END; i++)
        if (operands[i])
            operands[i] = build_select(
                builder, sees, operands[i],
                build_constant(builder, ELEMENT_I32, i == ATTEND_FIRST ? 0 : INFINITY));
}

bool bound_keys(Builder *builder, Node **operands)
{
    const Module *module = builder->module;
    const Node *queries = operands[ATTEND_QUERIES], *bias = operands[ATTEND_BIAS];
    if (!bias)
        return false;
    const Size *key_count = extent_from_end(operands[ATTEND_KEYS], ROW_AXIS);
    Shape shape = queries->shape;
    shape.extents[shape.rank - 1] = key_count;
    Region scores = whole_region(module->sizes, &shape);
    const Size *query = scores.index[shape.rank + ROW_AXIS];
    scores.distance = size_subtract(scores.index[shape.rank - 1], query);

    Diagonals seen = find_diagonals(module, bias, scores);
    operands[ATTEND_FIRST] = build_bound(builder, queries, seen.first);
    operands[ATTEND_END] = build_bound(builder, queries, seen.end);
    Region inside = between(scores, seen.first, seen.end);
    bool always_sees = bias_in(module, bias, inside).lowest > seen.outside / 2 &&
                       reaches_a_key(module, seen, query, key_count);
    if (!always_sees && isfinite(seen.outside)) {
        widen_for_hidden_rows(builder, operands, seen.outside);
        return bias_in(module, bias, scores).lowest == -INFINITY;
    }
    if (is_always(module, bias, &inside, 0))
        operands[ATTEND_BIAS] = NULL;
    if (operands[ATTEND_SCORED] && is_always(module, operands[ATTEND_SCORED], &inside, 1))
        operands[ATTEND_SCORED] = NULL;
    return !always_sees;
}
