// Computes only one place along an axis, where nothing reads any other. A classifier that reads a
// transformer's first token then takes just that token through most of the last layer.
//
// Guarantees that each trimmed value has extent 1 along those axes. Work on the weights alone and
// recurrences stay whole. Assumes that streams have been derived.
#include "ir/tensor/attention.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

// For each axis of a value, the one place that is wanted, or NULL for all of them.
typedef struct {
    const Size *places[MAX_RANK];
} Demand;

static bool is_trimmed(const Demand *demand)
{
    for (int d = 0; d < MAX_RANK; d++)
        if (demand->places[d])
            return true;
    return false;
}

// ---- What a node wants of its operands ----

static bool is_axis(const Symbol *symbol, const void *context)
{
    (void)context;
    return symbol->position >= 0;
}

// An index of one of the node's maps, at the wanted places.
static const Size *index_at(const Node *node, const Demand *demand, const Size *index)
{
    for (int d = 0; d < node->shape.rank; d++)
        if (demand->places[d])
            index = size_substitute(index, size_as_symbol(size_axis(index->pool, d)),
                                    demand->places[d]);
    return index;
}

static Demand through_map(const Node *node, const Demand *demand, int which)
{
    const IndexMap *map = &node->maps[which];
    Demand known = *demand, wanted = {0};
    for (int d = 0; d < node->shape.rank; d++)
        if (size_is(node->shape.extents[d], 1))
            known.places[d] = size_constant(node->shape.extents[d]->pool, 0);
    for (int d = 0; d < map->rank; d++) {
        const Size *index = index_at(node, &known, map->index[d]);
        if (!map->divisor[d] && !size_find_symbol(index, is_axis, NULL) &&
            size_is_nonnegative(index) &&
            size_is_below(index, node->operands[which]->shape.extents[d]))
            wanted.places[d] = index;
    }
    return wanted;
}

// The operand's axis that a reshape keeps as its axis `axis`, or -1.
static int axis_before(const Node *reshape, int axis)
{
    const Shape *from = &reshape->operands[0]->shape;
    AxisRun runs[MAX_RANK];
    int count = reshape_runs(reshape->shape.extents[0]->pool, from, &reshape->shape, runs);
    for (const AxisRun *run = runs; run < runs + count; run++)
        if (run->to_begin == axis && run->to_end == axis + 1 &&
            run->from_end == run->from_begin + 1)
            return run->from_begin;
    return -1;
}

static Demand demand_of(const Node *node, const Demand *demand, int which)
{
    const Shape *shape = &node->operands[which]->shape;
    Demand wanted = {0};
    if (node->opcode == OP_VIEW || node->opcode == OP_CONTRACT)
        wanted = through_map(node, demand, which);
    else if (node->opcode == OP_RESHAPE) {
        for (int d = 0; d < node->shape.rank; d++)
            if (demand->places[d])
                wanted.places[axis_before(node, d)] = demand->places[d];
    } else if (node->opcode != OP_ATTEND || (which != ATTEND_KEYS && which != ATTEND_VALUES)) {
        wanted = *demand;
    }
    for (int d = 0; d < MAX_RANK; d++)
        if (d >= shape->rank || size_is(shape->extents[d], 1))
            wanted.places[d] = NULL;
    return wanted;
}

static bool can_trim(const Node *node, const bool *fixed, int axis)
{
    switch (node->opcode) {
    case OP_VIEW:
    case OP_REDUCE:
    case OP_INDEX:
        return true;
    case OP_RESHAPE:
        return axis_before(node, axis) >= 0;
    case OP_CONTRACT: // weights are packed whole
        return !fixed[node->operands[1]->id] || index_map_find(&node->maps[1], axis) < 0;
    case OP_ATTEND:
        return axis == node->shape.rank + ROW_AXIS && node->operand_count == ATTEND_OPERAND_COUNT;
    default:
        return opcode_is_pointwise(node->opcode);
    }
}

// By node id: the places on which all its readers agree, and to which it can be trimmed.
static Demand *find_demands(const Module *module, const Function *function)
{
    const bool *fixed = find_fixed_values(module, function);
    Demand *demands = NEW_ARRAY(module->arena, Demand, function->nodes.count);
    bool *is_read = NEW_ARRAY(module->arena, bool, function->nodes.count);
    FOR_EACH (assignment, function->assignments)
        is_read[assignment.value->id] = true;
    FOR_EACH (node, function->nodes)
        if (node->opcode == OP_SCAN)
            is_read[node->operands[1]->id] = true;
    FOR_EACH_REVERSED (node, function->nodes) {
        Demand *demand = &demands[node->id];
        for (int d = 0; d < node->shape.rank; d++)
            if (demand->places[d] && (fixed[node->id] || !can_trim(node, fixed, d)))
                demand->places[d] = NULL;
        for (int i = 0; i < node->operand_count; i++) {
            int id = node->operands[i]->id;
            Demand wanted = demand_of(node, demand, i);
            for (int d = 0; d < MAX_RANK; d++)
                demands[id].places[d] = !is_read[id] || demands[id].places[d] == wanted.places[d]
                                            ? wanted.places[d]
                                            : NULL;
            is_read[id] = true;
        }
    }
    return demands;
}

// ---- Rebuilding ----

static Node *trim_node(Builder *builder, const Node *node, Node *const *operands, void *context)
{
    const Demand *demands = context, *demand = &demands[node->id];
    SizePool *pool = builder->module->sizes;
    bool has_maps = node->opcode == OP_VIEW || node->opcode == OP_CONTRACT;
    if (!has_maps && !is_trimmed(demand))
        return NULL;
    Node trimmed = *node, *parts[ATTEND_OPERAND_COUNT] = {0};
    for (int d = 0; d < node->shape.rank; d++)
        if (demand->places[d])
            trimmed.shape.extents[d] = size_constant(pool, 1);
    if (node->opcode == OP_INDEX)
        trimmed.index = index_at(node, demand, node->index);
    for (int i = 0; i < node->operand_count; i++) {
        const Demand *given = &demands[node->operands[i]->id], wanted = demand_of(node, demand, i);
        parts[i] = operands[i];
        for (int d = 0; d < operands[i]->shape.rank; d++)
            if (has_maps)
                trimmed.maps[i].index[d] = given->places[d]
                                               ? size_constant(pool, 0)
                                               : index_at(node, demand, node->maps[i].index[d]);
            else if (wanted.places[d] && !given->places[d])
                parts[i] =
                    build_slice(builder, parts[i], d, wanted.places[d], size_constant(pool, 1));
    }
    return build_like(builder, &trimmed, parts);
}

void trim_values(Module *module)
{
    FOR_EACH (function, module->functions)
        if (function->kind == FUNCTION_RUN || function->kind == FUNCTION_EVALUATE)
            rewrite_function(module, function, trim_node, find_demands(module, function));
}
