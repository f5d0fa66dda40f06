// Reverse mode: sweeps a function backwards from one value, and builds ordinary operations.
#include "ir/gradient/reverse.h"

#include "ir/gradient/gradient.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Builder builder;
    int forward_count;
    bool *is_source;   // by node id: its gradient is wanted
    bool *active;      // by node id: it depends on such a node
    Node **cotangents; // by node id
    Node **returns;    // by a scan's id: the reverse scan that carries its cotangent back
    // What the latest attention passes back, since its operands share the work.
    Node *attended[ATTEND_OPERAND_COUNT];
} Backward;

static bool has_gradient(const Node *node)
{
    return node->opcode == OP_ATTEND ? node->yield == YIELD_MIX && !attend_has_past(node)
                                     : node->opcode != OP_OVERWRITE;
}

static void find_active_nodes(Backward *backward)
{
    bool *active = backward->active;
    for (bool changed = true; changed;) { // more than twice only for scans
        changed = false;
        FOR_EACH (node, backward->builder.function->nodes) {
            if (active[node->id] || !element_is_float(node->element))
                continue;
            active[node->id] = backward->is_source[node->id];
            for (int i = 0; i < node->operand_count && node->opcode != OP_STOP_GRADIENT; i++)
                active[node->id] |= active[node->operands[i]->id];
            changed |= active[node->id];
        }
    }
}

// Only what leads to y: a scan outside it would otherwise pass zeros to its weights. Returns a node
// on the way that has no gradient, if there is one.
static const Node *keep_active_within(Backward *backward, Node *y)
{
    Arena *arena = backward->builder.module->arena;
    bool *within = NEW_ARRAY(arena, bool, backward->forward_count);
    const Node *obstacle = NULL;
    NodeList reached = {0};
    LIST_PUSH(arena, reached, y);
    FOR_EACH (node, reached) {
        if (within[node->id] || !backward->active[node->id])
            continue;
        if (!has_gradient(node)) {
            obstacle = node;
            continue;
        }
        within[node->id] = true;
        for (int i = 0; i < node->operand_count && node->opcode != OP_STOP_GRADIENT; i++)
            LIST_PUSH(arena, reached, node->operands[i]);
    }
    backward->active = within;
    return obstacle;
}

static void contribute(Backward *backward, const Node *node, Node *share)
{
    Node **total = &backward->cotangents[node->id];
    *total = *total ? build_add(&backward->builder, *total, share) : share;
}

static Node *concat_gradient(Builder *builder, const Node *concat, Node *cotangent, int which)
{
    const Size *start = size_constant(builder->module->sizes, 0);
    for (int i = 0; i < which; i++)
        start = size_add(start, concat->operands[i]->shape.extents[concat->axis]);
    return build_slice(builder, cotangent, concat->axis, start,
                       concat->operands[which]->shape.extents[concat->axis]);
}

static Node *first_step(Builder *builder, const Node *scan, Node *value)
{
    SizePool *pool = builder->module->sizes;
    const Size *step =
        scan->reverse ? size_plus(scan->shape.extents[scan->axis], -1) : size_constant(pool, 0);
    return build_slice(builder, value, scan->axis, step, size_constant(pool, 1));
}

// What the node passes to its operand `which`, or NULL.
static Node *operand_gradient(Backward *backward, Node *node, int which)
{
    Builder *builder = &backward->builder;
    Node *cotangent = backward->cotangents[node->id], *operand = node->operands[which];
    if (!opcode_is_pointwise(node->opcode) && node->opcode != OP_REDUCE)
        cotangent = backward->cotangents[node->id] =
            build_broadcast(builder, cotangent, node->shape);
    switch (node->opcode) {
        POINTWISE_CASES
        {
            Node *share = pointwise_gradient(builder, node, cotangent, which);
            return share ? sum_cotangent(builder, share, &node->shape, &operand->shape,
                                         backward->forward_count)
                         : NULL;
        }
    case OP_VIEW:
        return view_gradient(builder, node, cotangent);
    case OP_RESHAPE:
    case OP_COPY:
        return build_reshape(builder, cotangent, operand->shape);
    case OP_CONCAT:
        return concat_gradient(builder, node, cotangent, which);
    case OP_REDUCE:
        return reduce_gradient(builder, node, cotangent);
    case OP_CONTRACT:
        return contract_gradient(builder, node, cotangent, which);
    case OP_GATHER:
        return build_scatter_add(builder, cotangent, node->maps[0], node->axis, node->operands[1],
                                 node->maps[1], operand->shape);
    case OP_SCATTER_ADD:
        return build_gather(builder, cotangent, node->maps[0], node->axis, node->operands[1],
                            node->maps[1], operand->shape);
    case OP_ATTEND:
        return backward->attended[which];
    case OP_SCAN:
        return which ? NULL // see open_reverse_scans
                     : build_sum_to(builder, first_step(builder, node, cotangent), operand->shape);
    case OP_OVERWRITE:
    case OP_LOAD:
    case OP_CONSTANT:
    case OP_INDEX:
        break;
    }
    abort();
}

// A scan shifts its next value by a step, so that value's cotangent is the scan's, shifted back.
// The sweep meets the value first, so the reverse scan is opened now and closed at the scan.
static void open_reverse_scans(Backward *backward, NodeList forward)
{
    Builder *builder = &backward->builder;
    FOR_EACH (node, forward) {
        if (node->opcode != OP_SCAN || !backward->active[node->id] ||
            !backward->active[node->operands[1]->id])
            continue;
        builder->origin = node->origin;
        backward->returns[node->id] = build_scan(builder, build_constant(builder, node->element, 0),
                                                 node->shape, node->axis, !node->reverse);
        contribute(backward, node->operands[1], backward->returns[node->id]);
    }
}

// A gradient is named after what it is the gradient of, as the node's layer sees that.
static const char *purpose_of_share(const Node *node, const Node *operand)
{
    if (operand->variable)
        return variable_short_name(operand->variable);
    const char *own = node->origin.layer, *other = operand->origin.layer;
    return own && other && strcmp(own, other) == 0 ? operand->purpose : "input";
}

static void pass_back(Backward *backward, Node *node)
{
    Builder *builder = &backward->builder;
    Node *cotangent = backward->cotangents[node->id];
    builder->origin = node->origin;
    if (node->origin.layer)
        builder->origin.layer =
            arena_format(builder->module->arena, "%s.backward", node->origin.layer);
    if (backward->returns[node->id])
        scan_set_next(
            backward->returns[node->id],
            build_broadcast(builder,
                            cotangent ? cotangent : build_constant(builder, node->element, 0),
                            node->shape));
    if (!cotangent || !backward->active[node->id])
        return;
    if (backward->is_source[node->id])
        backward->cotangents[node->id] = build_broadcast(builder, cotangent, node->shape);
    if (node->opcode == OP_ATTEND)
        attend_gradients(builder, node, build_broadcast(builder, cotangent, node->shape),
                         backward->attended);
    for (int i = 0; i < node->operand_count; i++) {
        int first_new = (int)builder->function->nodes.count;
        Node *share =
            backward->active[node->operands[i]->id] ? operand_gradient(backward, node, i) : NULL;
        if (share && share->id >= first_new)
            share->purpose = purpose_of_share(node, node->operands[i]);
        if (share)
            contribute(backward, node->operands[i], share);
    }
}

Gradient build_gradient(const Builder *builder, Node *y, NodeList xs, Node *seed)
{
    Arena *arena = builder->module->arena;
    NodeList forward = builder->function->nodes;
    Backward backward = {
        .builder = *builder,
        .forward_count = (int)forward.count,
        .is_source = NEW_ARRAY(arena, bool, forward.count),
        .active = NEW_ARRAY(arena, bool, forward.count),
        .cotangents = NEW_ARRAY(arena, Node *, forward.count),
        .returns = NEW_ARRAY(arena, Node *, forward.count),
    };
    FOR_EACH (x, xs)
        backward.is_source[x->id] = true;
    find_active_nodes(&backward);
    Gradient gradient = {NEW_ARRAY(arena, Node *, xs.count), keep_active_within(&backward, y)};
    contribute(&backward, y, seed ? seed : build_constant(&backward.builder, y->element, 1));
    open_reverse_scans(&backward, forward);
    FOR_EACH_REVERSED (node, forward)
        pass_back(&backward, node);
    FOR_EACH (x, xs)
        gradient.of[x_index] = backward.active[x->id] ? backward.cotangents[x->id] : NULL;
    return gradient;
}
