#include "ir/interpret/estimate.h"

#include "ir/interpret/interpret.h"
#include "ir/tensor/views.h"

#include <math.h>
#include <stdlib.h>

// A mask takes a few dozen steps, and its expressions a few atoms.
enum { MOST_STEPS = 1000, LONGEST_INDEX = 64, LONGEST_PRODUCT = 6 };

typedef struct {
    const Module *module;
    const Region *region;
    int steps;
} Estimator;

// ---- Proofs ----

static bool defines_symbol(const Size *name, const Size *value)
{
    return size_as_symbol(name) && !size_depends_on(value, size_as_symbol(name));
}

// Without the run-time sizes that are required to equal something else.
static const Size *settle(const Module *module, const Size *size)
{
    FOR_EACH (rule, module->requirements) {
        if (!rule.exact || rule.training_only || rule.uses_targets)
            continue;
        if (defines_symbol(rule.left, rule.right))
            size = size_substitute(size, size_as_symbol(rule.left), rule.right);
        else if (defines_symbol(rule.right, rule.left))
            size = size_substitute(size, size_as_symbol(rule.right), rule.left);
    }
    return size;
}

static bool is_at_least(const Module *module, const Size *size, const Size *least)
{
    const Size *excess = size_subtract(size, least);
    return size_is_nonnegative(excess) || size_is_nonnegative(settle(module, excess));
}

bool is_surely_nonnegative(const Module *module, const Size *size)
{
    if (size_is_constant(size))
        return size->constant >= 0;
    FOR_EACH (rule, module->requirements) {
        const Size *slack = size_subtract(rule.left, rule.right);
        if (!rule.training_only && !rule.uses_targets &&
            (size_is_nonnegative(size_subtract(size, slack)) ||
             (rule.exact && size_is_nonnegative(size_add(size, slack)))))
            return true;
    }
    return is_at_least(module, size, size_constant(size->pool, 0));
}

bool are_surely_equal(const Module *module, const Size *left, const Size *right)
{
    return is_surely_nonnegative(module, size_subtract(left, right)) &&
           is_surely_nonnegative(module, size_subtract(right, left));
}

static bool holds(const Estimator *estimator, const Size *size)
{
    const Module *module = estimator->module;
    const Region *region = estimator->region;
    return (region->least &&
            is_at_least(module, size, size_subtract(region->distance, region->least))) ||
           (region->most &&
            is_at_least(module, size, size_subtract(region->most, region->distance))) ||
           is_surely_nonnegative(module, size);
}

static bool is_same_everywhere(const Size *size)
{
    SymbolList symbols = {0};
    size_collect_symbols(size, &symbols);
    FOR_EACH (symbol, symbols)
        if (symbol->extent)
            return false;
    return true;
}

static void note_edge(const Estimator *estimator, const Size *edge)
{
    SizeList *edges = estimator->region->edges;
    FOR_EACH (known, *edges)
        if (known == edge)
            return;
    if (is_same_everywhere(edge))
        LIST_PUSH(estimator->module->arena, *edges, edge);
}

// ---- Estimates ----

static Estimate unknown(Element element)
{
    return element == ELEMENT_BOOL ? (Estimate){NULL, 2, {{.integer = 0}, {.integer = 1}}}
                                   : (Estimate){0};
}

static Estimate only(Number number)
{
    return (Estimate){NULL, 1, {number}};
}

// Sizes saturate where integers wrap, so only small ones stand for each other.
static Estimate exactly(const Size *size)
{
    bool is_small = llabs(size->constant) <= INT32_MAX && size_length(size) <= LONGEST_INDEX;
    for (int t = 0; t < size->term_count; t++)
        is_small &= llabs(size->terms[t].coefficient) <= INT32_MAX;
    return is_small ? (Estimate){size, size_is_constant(size), {{.integer = size->constant}}}
                    : (Estimate){0};
}

static const Size *as_size(const Estimator *estimator, Element element, Estimate value)
{
    if (value.exact || value.count != 1 || element_is_float(element) ||
        value.cases[0].integer > INT32_MAX || value.cases[0].integer < -INT32_MAX)
        return value.exact;
    return size_constant(estimator->module->sizes, value.cases[0].integer);
}

// False if there are too many.
static bool add_case(Estimate *value, Number number)
{
    for (int i = 0; i < value->count; i++)
        if (value->cases[i].integer == number.integer)
            return true;
    if (value->count == MOST_CASES)
        return false;
    value->cases[value->count++] = number;
    return true;
}

static Estimate either(Estimate left, Estimate right)
{
    left.exact = left.exact == right.exact ? left.exact : NULL;
    bool known = left.count && right.count;
    for (int i = 0; known && i < right.count; i++)
        known = add_case(&left, right.cases[i]);
    left.count = known ? left.count : 0;
    return left;
}

// Whether size >= 0.
static Estimate test_sign(const Estimator *estimator, const Size *size)
{
    if (holds(estimator, size))
        return only((Number){.integer = 1});
    if (holds(estimator, size_plus(size_times(size, -1), -1)))
        return only((Number){.integer = 0});
    const Region *region = estimator->region;
    if (region->edges) {
        note_edge(estimator, size_subtract(region->distance, size));
        note_edge(estimator, size_plus(size_add(region->distance, size), 1));
    }
    return unknown(ELEMENT_BOOL);
}

static bool is_only(Estimate value, Element element, double number)
{
    return value.count == 1 && number_is(element, value.cases[0], number);
}

static Estimate combine_cases(Opcode opcode, Element to, Element from, Estimate left,
                              Estimate right)
{
    Estimate result = {0};
    for (int i = 0; i < left.count; i++)
        for (int j = 0; j < right.count; j++) {
            Number operands[3] = {left.cases[i], right.cases[j]};
            Number number = interpret_pointwise(opcode, to, from, operands);
            if (to == ELEMENT_F32)
                number.real = (float)number.real;
            if (!add_case(&result, number))
                return unknown(to);
        }
    return result.count ? result : unknown(to);
}

static Estimate test_equal(const Estimator *estimator, const Size *left, const Size *right)
{
    return combine_cases(OP_MINIMUM, ELEMENT_BOOL, ELEMENT_BOOL,
                         test_sign(estimator, size_subtract(left, right)),
                         test_sign(estimator, size_subtract(right, left)));
}

static Estimate combine_sizes(const Estimator *estimator, const Node *node, const Size *left,
                              const Size *right)
{
    Opcode opcode = node->opcode;
    if (opcode == OP_ADD || opcode == OP_SUBTRACT)
        return exactly((opcode == OP_ADD ? size_add : size_subtract)(left, right));
    if (opcode == OP_MULTIPLY && size_length(left) + size_length(right) <= LONGEST_PRODUCT)
        return exactly(size_multiply(left, right));
    if (opcode == OP_NEGATE)
        return exactly(size_times(left, -1));
    if (opcode == OP_LESS || opcode == OP_LESS_EQUAL)
        return test_sign(estimator, size_plus(size_subtract(right, left), -(opcode == OP_LESS)));
    if (opcode == OP_EQUAL)
        return test_equal(estimator, left, right);
    if (opcode == OP_CAST && (node->element == ELEMENT_I64 || node->element == ELEMENT_I32))
        return exactly(left);
    return unknown(node->element);
}

// ---- Nodes ----

static Estimate visit(Estimator *estimator, const Node *node, const Size *const *broadcast);

static const Size *anywhere_in(const Size *extent)
{
    return size_is(extent, 1) ? size_constant(extent->pool, 0)
                              : symbol_create(extent->pool, "axis", extent)->value;
}

Region whole_region(SizePool *pool, const Shape *shape)
{
    Region region = {.distance = size_constant(pool, 0)};
    for (int d = 0; d < shape->rank; d++)
        region.index[d] = anywhere_in(shape->extents[d]);
    return region;
}

static Estimate visit_select(Estimator *estimator, const Node *node, const Size *const *index)
{
    Estimate condition = visit(estimator, node->operands[0], index);
    if (condition.count == 1)
        return visit(estimator, node->operands[condition.cases[0].integer ? 1 : 2], index);
    Estimate if_true = visit(estimator, node->operands[1], index);
    return either(if_true, visit(estimator, node->operands[2], index));
}

static Estimate visit_pointwise(Estimator *estimator, const Node *node, const Size *const *index)
{
    if (node->opcode == OP_SELECT)
        return visit_select(estimator, node, index);
    Element from = node->operands[0]->element;
    Estimate left = visit(estimator, node->operands[0], index);
    Estimate right =
        node->operand_count > 1 ? visit(estimator, node->operands[1], index) : only((Number){0});
    if (left.count && right.count)
        return combine_cases(node->opcode, node->element, from, left, right);
    // A mask of -∞ hides whatever it is added to.
    if (node->opcode == OP_ADD && element_is_float(from) &&
        (is_only(left, from, -INFINITY) || is_only(right, from, -INFINITY)))
        return only((Number){.real = -INFINITY});
    const Size *sizes[] = {as_size(estimator, from, left), as_size(estimator, from, right)};
    return sizes[0] && sizes[1] ? combine_sizes(estimator, node, sizes[0], sizes[1])
                                : unknown(node->element);
}

static Estimate visit_view(Estimator *estimator, const Node *view, const Size *const *index)
{
    const Node *operand = view->operands[0];
    const Size *inner[MAX_RANK] = {0};
    bool is_present = true;
    for (int d = 0; d < operand->shape.rank; d++) {
        if (view->maps[0].divisor[d] > 1)
            return unknown(view->element);
        inner[d] = size_apply(view->maps[0].index[d], index);
        const Size *extent = operand->shape.extents[d];
        int axis = index_map_plain_axis(&view->maps[0], d);
        if (axis >= 0 && holds(estimator, size_subtract(extent, view->shape.extents[axis])))
            continue;
        is_present &= holds(estimator, inner[d]) &&
                      holds(estimator, size_plus(size_subtract(extent, inner[d]), -1));
    }
    Estimate value = visit(estimator, operand, inner);
    return is_present ? value : either(value, only(view->number));
}

static Estimate visit_concat(Estimator *estimator, const Node *concat, const Size *const *index)
{
    const Size *inner[MAX_RANK] = {0}, **place = &inner[concat->axis];
    for (int d = 0; d < concat->shape.rank; d++)
        inner[d] = index[d];
    Estimate value = unknown(concat->element);
    bool is_first = true;
    for (int i = 0; i < concat->operand_count; i++) {
        const Size *length = concat->operands[i]->shape.extents[concat->axis];
        if (!size_is(length, 0) && !holds(estimator, size_subtract(*place, length)) &&
            !holds(estimator, size_plus(size_times(*place, -1), -1))) {
            Estimate part = visit(estimator, concat->operands[i], inner);
            value = is_first ? part : either(value, part);
            is_first = false;
        }
        *place = size_subtract(*place, length);
    }
    return value;
}

// A stored triangle shows its edges along its first row and column.
static void note_stored_edges(const Estimator *estimator, const Variable *table, int64_t rows,
                              int64_t columns, const Size *shift)
{
    enum { MOST_EDGES = 8 };
    int64_t before = 0;
    for (int64_t d = 1 - rows; d < columns && estimator->region->edges->count < MOST_EDGES; d++) {
        int64_t here = number_load(table->element, table->data, d < 0 ? -d * columns : d).integer;
        if (d > 1 - rows && here != before)
            note_edge(estimator, size_plus(size_times(shift, -1), d));
        before = here;
    }
}

static int64_t diagonal_at(const Size *distance, const Size *shift, int64_t otherwise)
{
    const Size *diagonal = distance && shift ? size_add(distance, shift) : NULL;
    return diagonal && size_is_constant(diagonal) ? diagonal->constant : otherwise;
}

// Where column - row follows the distance, only the region's diagonals count.
static Estimate visit_table(const Estimator *estimator, const Variable *table,
                            const Size *const *index)
{
    const Region *region = estimator->region;
    int rank = table->shape.rank;
    int64_t count = shape_count(estimator->module->sizes, &table->shape)->constant;
    int64_t rows = rank > 1 ? table->shape.extents[rank - 2]->constant : 1;
    int64_t columns = rank > 1 ? table->shape.extents[rank - 1]->constant : count;
    const Size *shift =
        rank > 1 ? size_subtract(size_subtract(index[rank - 1], index[rank - 2]), region->distance)
                 : NULL;
    if (shift && region->edges && count)
        note_stored_edges(estimator, table, rows, columns, shift);
    int64_t least = diagonal_at(region->least, shift, -rows);
    int64_t most = diagonal_at(region->most, shift, columns);
    Estimate value = {0};
    for (int64_t start = 0, row = 0; start < count; start += columns, row = (row + 1) % rows)
        for (int64_t column = row + least > 0 ? row + least : 0;
             column < columns && column <= row + most; column++)
            if (!add_case(&value, number_load(table->element, table->data, start + column)))
                return unknown(table->element);
    return value.count ? value : unknown(table->element);
}

static Estimate visit(Estimator *estimator, const Node *node, const Size *const *broadcast)
{
    SizePool *pool = estimator->module->sizes;
    const Size *index[MAX_RANK] = {0}, *inner[MAX_RANK] = {0};
    if (estimator->steps++ > MOST_STEPS)
        return unknown(node->element);
    for (int d = 0; d < node->shape.rank; d++) {
        const Size *extent = node->shape.extents[d];
        bool is_useful = !size_is(extent, 1) && size_length(broadcast[d]) <= LONGEST_INDEX;
        index[d] = is_useful ? broadcast[d] : anywhere_in(extent);
    }
    switch (node->opcode) {
        POINTWISE_CASES
        return visit_pointwise(estimator, node, index);
    case OP_CONSTANT:
        return only(node->number);
    case OP_INDEX:
        return node->element == ELEMENT_I32 || node->element == ELEMENT_I64
                   ? exactly(size_apply(node->index, index))
                   : unknown(node->element);
    case OP_LOAD:
        return node->variable->role == ROLE_CONSTANT && node->variable->data
                   ? visit_table(estimator, node->variable, index)
                   : unknown(node->element);
    case OP_VIEW:
        return visit_view(estimator, node, index);
    case OP_RESHAPE:
        reshape_index(pool, &node->shape, index, &node->operands[0]->shape, inner);
        return visit(estimator, node->operands[0], inner);
    case OP_COPY:
        return visit(estimator, node->operands[0], index);
    case OP_CONCAT:
        return visit_concat(estimator, node, index);
    case OP_GATHER:
        return visit(estimator, node->operands[0],
                     whole_region(pool, &node->operands[0]->shape).index);
    case OP_REDUCE:
    case OP_CONTRACT:
    case OP_SCATTER_ADD:
    case OP_ATTEND:
    case OP_OVERWRITE:
    case OP_SCAN:
        break;
    }
    return unknown(node->element);
}

Estimate estimate(const Module *module, const Node *node, const Region *region)
{
    return visit(&(Estimator){module, region, 0}, node, region->index);
}

bool is_always(const Module *module, const Node *node, const Region *region, double value)
{
    return is_only(estimate(module, node, region), node->element, value);
}
