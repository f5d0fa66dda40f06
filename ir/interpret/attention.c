// Attention by its definition, one query at a time.
#include "ir/tensor/attention.h"
#include "ir/interpret/step.h"

#include <float.h>
#include <math.h>

typedef struct {
    const Step *step;
    Point point; // the query
    int rank;
    int64_t first, end;
    double largest, inverse;
} Query;

static Point moved(const Query *query, int64_t row, int64_t column)
{
    Point point = query->point;
    point.at[query->rank + ROW_AXIS] = row;
    point.at[query->rank + DEPTH_AXIS] = column;
    return point;
}

static int64_t extent_of(const Query *query, AttendOperand which, int axis)
{
    return operand(query->step, which)->box.extents[query->rank + axis];
}

// Of an operand that has a row for each query.
static Number own(const Query *query, AttendOperand which, int64_t column)
{
    Point point = moved(query, query->point.at[query->rank + ROW_AXIS], column);
    return element_at(operand(query->step, which), &point);
}

// Of the keys or the values.
static double other(const Query *query, AttendOperand which, int64_t key, int64_t column)
{
    if (key < 0) {
        which += ATTEND_PAST_KEYS - ATTEND_KEYS;
        key = wrapped(own(query, ATTEND_NEXT_SLOT, 0).integer + key,
                      extent_of(query, which, ROW_AXIS));
    }
    Point point = moved(query, key, column);
    return element_at(operand(query->step, which), &point).real;
}

static double dot(const Query *query, AttendOperand left, AttendOperand right, int64_t key)
{
    double sum = 0;
    for (int64_t d = 0; d < extent_of(query, right, DEPTH_AXIS); d++)
        sum += own(query, left, d).real * other(query, right, key, d);
    return sum;
}

static double slope(const Query *query, int64_t key)
{
    return own(query, ATTEND_SCORED, key).integer ? query->step->node->number.real : 0;
}

static double score(const Query *query, int64_t key)
{
    double scale = slope(query, key);
    return (scale != 0 ? scale * dot(query, ATTEND_QUERIES, ATTEND_KEYS, key) : 0) +
           own(query, ATTEND_BIAS, key).real;
}

static Query query_at(const Step *step, Point point)
{
    const Node *node = step->node;
    Query query = {step, point, node->shape.rank,
                   .largest = node->element == ELEMENT_F32 ? -FLT_MAX : -DBL_MAX};
    int64_t least = attend_has_past(node) ? -extent_of(&query, ATTEND_PAST_KEYS, ROW_AXIS) : 0;
    int64_t count = extent_of(&query, ATTEND_KEYS, ROW_AXIS);
    query.first = own(&query, ATTEND_FIRST, 0).integer;
    query.first = query.first > least ? query.first : least;
    query.end = own(&query, ATTEND_END, 0).integer;
    query.end = query.end < count ? query.end : count;
    double total = 0;
    for (int64_t key = query.first; key < query.end; key++)
        query.largest = fmax(query.largest, score(&query, key));
    for (int64_t key = query.first; key < query.end; key++)
        total += exp(score(&query, key) - query.largest);
    query.inverse = total == 0 ? 0 : 1 / total;
    return query;
}

static void add_terms(const Query *query, int64_t key, const Box *box, Number *result)
{
    Yield yield = query->step->node->yield;
    double weight = exp(score(query, key) - query->largest) * query->inverse;
    double factor = own(query, ATTEND_FACTOR, key).real, share = weight * factor;
    if (yield == YIELD_QUERY_GRADIENT || yield == YIELD_KEY_GRADIENT)
        share = slope(query, key) * weight *
                (factor * dot(query, ATTEND_COTANGENT, ATTEND_VALUES, key) -
                 own(query, ATTEND_EXPECTED, 0).real);
    bool of_keys = yield == YIELD_KEY_GRADIENT || yield == YIELD_VALUE_GRADIENT;
    for (int64_t d = 0; d < box->extents[box->rank + DEPTH_AXIS]; d++) {
        double term = yield == YIELD_MIX              ? other(query, ATTEND_VALUES, key, d)
                      : yield == YIELD_QUERY_GRADIENT ? other(query, ATTEND_KEYS, key, d)
                      : yield == YIELD_KEY_GRADIENT   ? own(query, ATTEND_QUERIES, d).real
                                                      : own(query, ATTEND_COTANGENT, d).real;
        Point point = moved(query, of_keys ? key : query->point.at[query->rank + ROW_AXIS], d);
        result[position_of(box, &point)].real += share * term;
    }
}

void interpret_attention(const Step *step, const Box *box, Number *result)
{
    Box rows = operand(step, ATTEND_QUERIES)->box;
    rows.extents[rows.rank + DEPTH_AXIS] = rows.count = 1;
    for (int d = 0; d < rows.rank; d++)
        rows.count *= rows.extents[d];
    for (int64_t row = 0; row < rows.count; row++) {
        Query query = query_at(step, point_at(step->machine, &rows, row));
        if (step->node->yield == YIELD_STATISTICS) {
            result[STATISTIC_COUNT * row + STATISTIC_LARGEST].real = query.largest;
            result[STATISTIC_COUNT * row + STATISTIC_INVERSE].real = query.inverse;
            continue;
        }
        for (int64_t key = query.first; key < query.end; key++)
            add_terms(&query, key, box, result);
    }
}
