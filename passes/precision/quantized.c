#include "passes/precision/quantized.h"

#include "ir/tensor/extremes.h"
#include "ir/tensor/views.h"

// ---- The axes of weights ----

// Less would leave most of a vector, or of a word, idle.
enum { LEAST_COLUMNS = 8, LEAST_DEPTH = 3, LEAST_TERMS = 16 };

static const Size *axis_extent(const Node *contract, int axis)
{
    int rank = contract->shape.rank;
    return axis < rank ? contract->shape.extents[axis] : contract->summed.extents[axis - rank];
}

// The one axis of the operand that has the contraction's axis, if it is just that; otherwise -1.
static int whole_axis(const Node *contract, int side, int axis)
{
    const IndexMap *map = &contract->maps[side];
    IndexMap others = *map;
    int d = index_map_find(map, axis);
    if (d < 0 || index_map_plain_axis(map, d) != axis ||
        contract->operands[side]->shape.extents[d] != axis_extent(contract, axis))
        return -1;
    others.index[d] = size_constant(map->index[d]->pool, 0);
    return index_map_find(&others, axis) < 0 ? d : -1;
}

static bool reads_weights_whole(const Node *contract)
{
    const IndexMap *map = &contract->maps[1];
    for (int d = 0; d < contract->maps[0].rank; d++)
        if (contract->maps[0].divisor[d])
            return false;
    for (int d = 0; d < map->rank; d++) {
        int axis = index_map_plain_axis(map, d);
        if (axis >= 0 ? whole_axis(contract, 1, axis) != d
                      : !size_is(map->index[d], 0) ||
                            !size_is(contract->operands[1]->shape.extents[d], 1))
            return false;
    }
    for (int d = 0; d < contract->summed.rank; d++)
        if (index_map_find(map, contract->shape.rank + d) < 0)
            return false;
    return true;
}

static bool find_product_axes(const Node *contract, WeightAxes *axes)
{
    const Shape *shape = &contract->operands[1]->shape;
    int column = -1, depth = -1, count = 0;
    unsigned summed = 0;
    for (int d = 0; d < shape->rank; d++) {
        int axis = index_map_plain_axis(&contract->maps[1], d);
        bool sums = axis >= contract->shape.rank;
        int *longest = sums ? &depth : &column;
        summed |= (unsigned)sums << d;
        if (axis >= 0 &&
            (sums ? whole_axis(contract, 0, axis) >= 0
                  : index_map_find(&contract->maps[0], axis) < 0) &&
            (*longest < 0 || shape->extents[d]->constant > shape->extents[*longest]->constant))
            *longest = d;
    }
    if (column < 0 || depth < 0)
        return false;
    *axes = (WeightAxes){.groups = 1,
                         .columns = shape->extents[column]->constant,
                         .taps = 1,
                         .depth = shape->extents[depth]->constant};
    for (int d = 0; d < shape->rank; d++)
        if (!(summed >> d & 1) && d != column) {
            axes->order[count++] = d;
            axes->groups *= shape->extents[d]->constant;
        }
    axes->order[axes->column_place = count++] = column;
    for (int d = 0; d < shape->rank; d++)
        if (summed >> d & 1 && d != depth) {
            axes->order[count++] = d;
            axes->taps *= shape->extents[d]->constant;
        }
    axes->order[count] = depth;
    return true;
}

// Of a gather that takes whole rows.
static bool find_table_axes(const Node *gather, WeightAxes *axes)
{
    enum { ADDED_AXES = 2 }; // as a row is cut into blocks, words and fields
    const Shape *table = &gather->operands[0]->shape;
    int along = table->rank == 2 ? index_map_plain_axis(&gather->maps[0], 1) : -1;
    if (along < 0 || gather->shape.rank + ADDED_AXES > MAX_RANK ||
        index_map_find(&gather->maps[1], along) >= 0 ||
        gather->shape.extents[along] != table->extents[1])
        return false;
    *axes = (WeightAxes){{0, 1}, 0, 1, table->extents[0]->constant, 1, table->extents[1]->constant};
    return true;
}

bool find_weight_axes(const Node *node, const bool *fixed, WeightAxes *axes)
{
    bool multiplies = node->opcode == OP_CONTRACT;
    if ((!multiplies && node->opcode != OP_GATHER) || fixed[node->id] ||
        !fixed[node->operands[weight_operand(node)]->id] ||
        (node->element != ELEMENT_F32 && node->element != ELEMENT_I32))
        return false;
    bool found = multiplies ? node->shape.rank + node->summed.rank + 2 <= MAX_RANK &&
                                  reads_weights_whole(node) && find_product_axes(node, axes)
                            : find_table_axes(node, axes);
    return found && axes->groups > 0 && axes->columns >= LEAST_COLUMNS &&
           axes->depth >= LEAST_DEPTH && axes->taps * axes->depth >= LEAST_TERMS;
}

// ---- The parts of a value ----

enum { DEEPEST = 16 }; // operations that are looked through

static bool take_apart_within(Builder *builder, Node *value, Quantized *parts, int depth);

static Node *as_part(Builder *builder, Node *operand, const Node *value)
{
    return size_is(shape_count(builder->module->sizes, &operand->shape), 1)
               ? build_reshape(builder, operand, (Shape){0})
               : build_broadcast(builder, operand, value->shape);
}

static bool take_operand_apart(Builder *builder, const Node *value, int which, Quantized *parts,
                               int depth)
{
    Node *operand = value->operands[which];
    return shape_equal(&operand->shape, &value->shape) &&
           take_apart_within(builder, operand, parts, depth);
}

static bool take_view_apart(Builder *builder, const Node *view, Quantized *parts, int depth)
{
    if ((view->opcode == OP_VIEW && !view_is_whole(view)) ||
        !take_apart_within(builder, view->operands[0], parts, depth))
        return false;
    Node **each[] = {&parts->integers, &parts->zero, &parts->scale};
    for (size_t i = 0; i < COUNT_OF(each); i++)
        if (*each[i] && (i == 0 || (*each[i])->shape.rank)) {
            Node model = *view;
            model.element = (*each[i])->element;
            model.number = (Number){0};
            *each[i] = build_like(builder, &model, each[i]);
        }
    return true;
}

static bool take_scaling_apart(Builder *builder, const Node *value, Quantized *parts, int depth)
{
    for (int which = 0; which <= (value->opcode == OP_MULTIPLY); which++) {
        if (!take_operand_apart(builder, value, which, parts, depth))
            continue;
        Node *scale = parts->scale ? parts->scale : build_constant(builder, ELEMENT_F32, 1);
        parts->scale = build_binary(builder, value->opcode, scale,
                                    as_part(builder, value->operands[!which], value));
        return true;
    }
    return false;
}

static bool take_operation_apart(Builder *builder, const Node *value, Quantized *parts, int depth)
{
    bool is_real = value->element == ELEMENT_F32;
    if (value->opcode == OP_VIEW || value->opcode == OP_RESHAPE)
        return take_view_apart(builder, value, parts, depth);
    if (is_real && (value->opcode == OP_MULTIPLY || value->opcode == OP_DIVIDE))
        return take_scaling_apart(builder, value, parts, depth);
    if (is_real && value->opcode == OP_CAST)
        return value->operands[0]->element == ELEMENT_I32 &&
               take_operand_apart(builder, value, 0, parts, depth);
    if (value->element != ELEMENT_I32 || value->opcode != OP_SUBTRACT ||
        !take_operand_apart(builder, value, 0, parts, depth))
        return false;
    Node *zero = as_part(builder, value->operands[1], value);
    parts->zero = parts->zero ? build_add(builder, parts->zero, zero) : zero;
    return true;
}

static bool take_apart_within(Builder *builder, Node *value, Quantized *parts, int depth)
{
    if (depth > 0 && take_operation_apart(builder, value, parts, depth - 1))
        return true;
    if (value->element != ELEMENT_I32)
        return false;
    Extremes extremes = node_extremes(value);
    *parts = (Quantized){.integers = value};
    return extremes.high - extremes.low <= UINT8_MAX;
}

bool take_apart(Builder *builder, Node *value, Quantized *parts)
{
    return take_apart_within(builder, value, parts, DEEPEST);
}

// ---- Blocks ----

// False only if it is certain that the element at this index does not depend on the symbols.
static bool may_vary(const Node *node, const Size *const *index, SymbolList symbols, int depth)
{
    bool moves = false;
    for (int d = 0; d < node->shape.rank; d++)
        moves |= !size_is(node->shape.extents[d], 1) && size_depends_on_any(index[d], symbols);
    if (!moves || depth == 0)
        return moves;
    SizePool *pool = node->shape.extents[0]->pool;
    const Size *own[MAX_RANK] = {0}, *inner[MAX_RANK] = {0};
    for (int d = 0; d < node->shape.rank; d++)
        own[d] = size_is(node->shape.extents[d], 1) ? size_constant(pool, 0) : index[d];
    if (opcode_is_pointwise(node->opcode)) {
        for (int i = 0; i < node->operand_count; i++)
            if (may_vary(node->operands[i], own, symbols, depth - 1))
                return true;
        return false;
    }
    if (node->opcode == OP_RESHAPE)
        reshape_index(pool, &node->shape, own, &node->operands[0]->shape, inner);
    else if (node->opcode == OP_VIEW && view_is_whole(node))
        for (int d = 0; d < node->maps[0].rank; d++)
            inner[d] = size_apply(node->maps[0].index[d], own);
    else
        return true;
    return may_vary(node->operands[0], inner, symbols, depth - 1);
}

bool is_even_within(const Node *part, const WeightAxes *axes, int64_t block)
{
    if (!part || !part->shape.rank)
        return true;
    SizePool *pool = part->shape.extents[0]->pool;
    const Size *index[MAX_RANK];
    SymbolList within = {0};
    for (int place = 0; place < part->shape.rank; place++) {
        int d = axes->order[place];
        bool is_cut = block && place == part->shape.rank - 1;
        const Size *extent = part->shape.extents[d];
        const Symbol *step =
            symbol_create(pool, "step", is_cut ? size_constant(pool, block) : extent);
        index[d] = step->value;
        if (is_cut)
            index[d] = size_add(
                index[d],
                size_times(symbol_create(pool, "block", size_over_up(extent, block))->value,
                           block));
        if (is_cut || (!block && place > axes->column_place))
            LIST_PUSH(size_pool_arena(pool), within, step);
    }
    return !may_vary(part, index, within, 2 * DEEPEST);
}
