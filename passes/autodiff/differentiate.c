// Reverse-mode differentiation.
//
// Assumes that the gradient function assigns the loss. Guarantees that every parameter has a
// gradient variable, and that the function assigns those that the loss reaches, and the gradients
// of the inputs that ask for one. Nothing else is differentiated.
#include "passes/autodiff/gradient.h"
#include "passes/passes.h"
#include "passes/precision/loss_scale.h"
#include "passes/rewrite.h"

#include <stdlib.h>

typedef struct {
    Builder builder;
    int forward_count;
    bool *active;      // by node id: it depends on something whose gradient is wanted
    Node **cotangents; // by node id
    Node **returns;    // by a scan's id: the reverse scan that carries its cotangent back
    Table gradients;   // by variable: the variable that takes its gradient
    Table totals;      // by variable: the sum over its loads
    // What the latest attention passes back, since its operands share the work.
    Node *attended[ATTEND_OPERAND_COUNT];
} Backward;

static void declare_gradients(Backward *backward)
{
    Module *module = backward->builder.module;
    FOR_EACH (variable, module->variables) {
        if (variable->role == ROLE_OUTPUT && variable->subject)
            table_put_pointer(&backward->gradients, variable->subject, variable);
        if (variable->role != ROLE_PARAMETER)
            continue;
        Variable *gradient =
            module_add_variable(module, arena_format(module->arena, "%s.gradient", variable->name),
                                ROLE_GRADIENT, variable->element, variable->shape);
        gradient->subject = variable;
        table_put_pointer(&backward->gradients, variable, gradient);
    }
}

static bool passes_gradients(const Node *node)
{
    return node->opcode == OP_ATTEND ? node->yield == YIELD_MIX && !attend_has_past(node)
                                     : node->opcode != OP_STOP_GRADIENT;
}

static void find_active_nodes(Backward *backward)
{
    bool *active = backward->active;
    for (bool changed = true; changed;) { // more than twice only for scans
        changed = false;
        FOR_EACH (node, backward->builder.function->nodes) {
            if (active[node->id] || !element_is_float(node->element) || !passes_gradients(node))
                continue;
            active[node->id] =
                node->variable && table_get_pointer(&backward->gradients, node->variable);
            for (int i = 0; i < node->operand_count; i++)
                active[node->id] |= active[node->operands[i]->id];
            changed |= active[node->id];
        }
    }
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
    if (node->opcode == OP_LOAD) {
        Node *total = table_get_pointer(&backward->totals, node->variable);
        cotangent = build_broadcast(builder, cotangent, node->shape);
        table_put_pointer(&backward->totals, node->variable,
                          total ? build_add(builder, total, cotangent) : cotangent);
    }
    if (node->opcode == OP_ATTEND)
        attend_gradients(builder, node, build_broadcast(builder, cotangent, node->shape),
                         backward->attended);
    for (int i = 0; i < node->operand_count; i++) {
        Node *share =
            backward->active[node->operands[i]->id] ? operand_gradient(backward, node, i) : NULL;
        if (share)
            contribute(backward, node->operands[i], share);
    }
}

static void assign_gradients(Backward *backward, Node *scale)
{
    Builder *builder = &backward->builder;
    Node *inverse =
        scale ? build_divide(builder, build_constant(builder, scale->element, 1), scale) : NULL;
    FOR_EACH (variable, builder->module->variables) {
        Variable *gradient = table_get_pointer(&backward->gradients, variable);
        Node *total = table_get_pointer(&backward->totals, variable);
        if (total && inverse) {
            builder->origin = total->origin;
            total = build_multiply(builder, total, inverse);
        }
        if (gradient && !total && gradient->role == ROLE_OUTPUT)
            total = build_broadcast(builder, build_constant(builder, gradient->element, 0),
                                    gradient->shape);
        if (total)
            build_assign(builder, gradient, total);
    }
}

// Only what leads to the loss: a scan outside it would otherwise pass zeros to its weights.
static void keep_active_within(Backward *backward, Node *loss)
{
    Arena *arena = backward->builder.module->arena;
    bool *within = NEW_ARRAY(arena, bool, backward->forward_count);
    NodeList reached = {0};
    LIST_PUSH(arena, reached, loss);
    FOR_EACH (node, reached) {
        if (within[node->id] || !backward->active[node->id])
            continue;
        within[node->id] = true;
        for (int i = 0; i < node->operand_count; i++)
            LIST_PUSH(arena, reached, node->operands[i]);
    }
    backward->active = within;
}

static bool has_gradients(const Module *module)
{
    FOR_EACH (variable, module->variables)
        if (variable->role == ROLE_GRADIENT)
            return true;
    return false;
}

void differentiate(Module *module)
{
    Function *function = module->functions[FUNCTION_GRADIENT];
    Node *loss =
        function ? function_assigned(function, module_find_variable(module, RESULT_LOSS)) : NULL;
    if (!loss || has_gradients(module)) // a dump from a later pass has them already
        return;
    Arena *arena = module->arena;
    NodeList forward = function->nodes;
    Backward backward = {
        .builder = {module, function, loss->origin},
        .forward_count = (int)forward.count,
        .active = NEW_ARRAY(arena, bool, forward.count),
        .cotangents = NEW_ARRAY(arena, Node *, forward.count),
        .returns = NEW_ARRAY(arena, Node *, forward.count),
        .gradients.arena = arena,
        .totals.arena = arena,
    };
    declare_gradients(&backward);
    find_active_nodes(&backward);
    keep_active_within(&backward, loss);
    Node *scale = load_loss_scale(&backward.builder);
    contribute(&backward, loss,
               scale ? scale : build_constant(&backward.builder, loss->element, 1));
    open_reverse_scans(&backward, forward);
    FOR_EACH_REVERSED (node, forward)
        pass_back(&backward, node);
    assign_gradients(&backward, scale);
}
