// Follows the batch through each operation. What it cannot follow counts as mixing the samples.
#include "ir/tensor/samples.h"

#include "ir/tensor/views.h"

// The one axis that is a multiple of the batch; -1 if none depends on it, and -2 if that is not so.
static int batch_axis(const Shape *shape, const Symbol *batch)
{
    int axis = -1;
    for (int d = 0; d < shape->rank; d++) {
        if (!size_depends_on(shape->extents[d], batch))
            continue;
        const Size *factor = size_coefficient(shape->extents[d], batch);
        if (axis >= 0 || !factor || size_multiply(factor, batch->value) != shape->extents[d])
            return -2;
        axis = d;
    }
    return axis;
}

// Whether the node reads each sample of that operand, whose batch is along `from`, for itself
// alone.
static bool follows_samples(const Node *node, int side, int from, int to)
{
    const Shape *shape = &node->operands[side]->shape;
    if (node->opcode == OP_RESHAPE) { // a sample's elements must stay together, in front
        bool in_front = true;
        for (int d = 0; d < from; d++)
            in_front &= size_is(shape->extents[d], 1);
        for (int d = 0; d < to; d++)
            in_front &= size_is(node->shape.extents[d], 1);
        AxisRun runs[MAX_RANK];
        int count = reshape_runs(shape->extents[from]->pool, shape, &node->shape, runs);
        for (const AxisRun *run = runs; run < runs + count; run++)
            in_front |= run->from_begin == from && run->to_begin == to;
        return in_front;
    }
    if (shape->extents[from] != node->shape.extents[to] || node->opcode == OP_SCATTER_ADD)
        return false;
    if (opcode_has_maps(node->opcode))
        return index_map_plain_axis(&node->maps[side], from) == to;
    return from == to && (node->opcode != OP_SCAN || node->axis != to);
}

static bool keeps_samples_apart(const Node *node, const Symbol *batch)
{
    int axis = batch_axis(&node->shape, batch);
    if (axis < -1 || (node->index && size_depends_on(node->index, batch)))
        return false;
    if (node->index && axis >= 0 &&
        size_depends_on(node->index, size_as_symbol(size_axis(batch->value->pool, axis))))
        return false;
    for (int i = 0; i < node->operand_count; i++) {
        int from = batch_axis(&node->operands[i]->shape, batch);
        if (from != -1 && (from < 0 || axis < 0 || !follows_samples(node, i, from, axis)))
            return false;
        if (from == -1 && axis >= 0 && opcode_has_maps(node->opcode) &&
            index_map_find(&node->maps[i], axis) >= 0) // as with a table of positions
            return false;
    }
    return true;
}

const Node *find_mixing_node(Arena *arena, const Function *function, NodeList outputs,
                             const Symbol *batch)
{
    bool *seen = NEW_ARRAY(arena, bool, function->nodes.count);
    const Node *first = NULL;
    FOR_EACH (node, outputs) {
        for (int i = 0; i < node->operand_count && !seen[node->id]; i++)
            LIST_PUSH(arena, outputs, node->operands[i]);
        seen[node->id] = true;
        if ((!first || node->id < first->id) && !keeps_samples_apart(node, batch))
            first = node;
    }
    return first;
}

NodeList function_outputs(Arena *arena, const Function *function)
{
    NodeList outputs = {0};
    FOR_EACH (assignment, function->assignments)
        if (assignment.variable->role == ROLE_OUTPUT)
            LIST_PUSH(arena, outputs, assignment.value);
    return outputs;
}

const char *find_mixing_layer(const Module *module)
{
    const Function *run = module_function(module, FUNCTION_RUN);
    const Symbol *batch = module_batch(module);
    if (!run || !batch)
        return NULL;
    const Node *node =
        find_mixing_node(module->arena, run, function_outputs(module->arena, run), batch);
    if (!node)
        return NULL;
    return node->origin.layer ? node->origin.layer : primitives[node->opcode].spelling;
}
