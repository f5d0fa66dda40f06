#include "ir/tensor/views.h"
#include "passes/fuse/fuser.h"

#include <string.h>

Site *later_site(Site *left, Site *right)
{
    return !left || (right && right->position > left->position) ? right : left;
}

Site *site_seen_from(const Fuser *fuser, Site *site, const Recurrence *recurrence)
{
    if (!site || !site->recurrence || site->recurrence == recurrence)
        return site;
    while (site->position + 1 < fuser->sites.count &&
           fuser->sites.items[site->position + 1]->recurrence == site->recurrence)
        site = fuser->sites.items[site->position + 1];
    return site;
}

Site *last_needed_site(Fuser *fuser, const Node *node, const Node *operand)
{
    return site_seen_from(fuser, trace(fuser, operand)->latest,
                          is_stepping(fuser, node) ? recurrence_of(fuser, node) : NULL);
}

// An operand's trace as its user sees it.
static Trace trace_operand(Fuser *fuser, const Node *user, const Node *operand)
{
    Trace result = *trace(fuser, operand);
    const Recurrence *recurrence = recurrence_of(fuser, user);
    result.at_home &=
        !result.latest || !result.latest->recurrence || result.latest->recurrence == recurrence;
    result.latest = site_seen_from(fuser, result.latest, recurrence);
    return result;
}

// Carries an operand's index at home over to its user, if their elements correspond one to one.
static bool carry_index(Fuser *fuser, const Node *node, const Node *operand, Index *index)
{
    Index from = *index;
    int order[MAX_RANK];
    if (opcode_is_pointwise(node->opcode) || node->opcode == OP_COPY)
        return shape_equal(&operand->shape, &node->shape);
    *index = (Index){0};
    if (node->opcode == OP_RESHAPE) {
        reshape_index(fuser->sizes, &operand->shape, from.at, &node->shape, index->at);
        return !index_is_too_long(index, &node->shape);
    }
    if (node->opcode != OP_VIEW || !view_is_permutation(node, order))
        return false;
    for (int d = 0; d < node->shape.rank; d++)
        index->at[d] = order[d] < 0 ? size_constant(fuser->sizes, 0) : from.at[order[d]];
    return true;
}

static Trace trace_operands(Fuser *fuser, const Node *node)
{
    Trace result = {0};
    for (int i = 0; i < node->operand_count; i++) {
        Trace operand = trace_operand(fuser, node, node->operands[i]);
        operand.at_home = operand.at_home && fuser->fusing &&
                          carry_index(fuser, node, node->operands[i], &operand.index);
        operand.pending = result.pending |= operand.pending;
        if (operand.latest == result.latest)
            result.at_home &=
                operand.at_home && memcmp(&operand.index, &result.index, sizeof(Index)) == 0;
        else if (later_site(result.latest, operand.latest) == operand.latest)
            result = operand;
    }
    return result;
}

const Trace *trace(Fuser *fuser, const Node *node)
{
    NodeState *state = state_of(fuser, node);
    if (state->trace.epoch == fuser->epoch)
        return &state->trace;
    if (state->site)
        state->trace =
            (Trace){state->site, state->scalar != NULL, !state->stored, .index = state->index};
    else if (node->opcode == OP_SCAN && is_stepping(fuser, node))
        state->trace = (Trace){fuser->opening, .pending = trace(fuser, node->operands[0])->pending};
    else
        state->trace = trace_operands(fuser, node);
    state->trace.epoch = fuser->epoch;
    return &state->trace;
}

// Roughly in additions.
static int operation_cost(Opcode opcode)
{
    switch (opcode) {
    case OP_CONSTANT:
    case OP_VIEW:
    case OP_RESHAPE:
    case OP_STOP_GRADIENT:
        return 0;
    case OP_DIVIDE:
    case OP_SQRT:
    case OP_GATHER:
        return 3;
    case OP_EXP:
    case OP_LOG:
    case OP_LOG1P:
    case OP_TANH:
    case OP_SIGMOID:
    case OP_ERF:
    case OP_NORMAL_CDF:
    case OP_RANDOM:
        return 6;
    case OP_SIN:
    case OP_COS:
    case OP_POWER:
        return 16;
    default:
        return 1;
    }
}

static int cost_of_unvisited(Fuser *fuser, Node *node, int limit, NodeList *sources)
{
    NodeState *state = state_of(fuser, node);
    if (state->visit == fuser->visit || limit < 0)
        return 0;
    state->visit = fuser->visit;
    if (state->site || node->opcode == OP_LOAD) {
        if (sources)
            LIST_PUSH(fuser->scratch, *sources, node);
        return 1;
    }
    int cost = operation_cost(node->opcode);
    int operand_count =
        node->opcode == OP_SCAN && is_stepping(fuser, node) ? 1 : node->operand_count;
    // Seen through a view, a value is computed again at another index.
    if (node->opcode == OP_VIEW && !state_of(fuser, node->operands[0])->site &&
        node->operands[0]->operand_count)
        state_of(fuser, node->operands[0])->visit = 0;
    for (int i = 0; i < operand_count; i++)
        cost += cost_of_unvisited(fuser, node->operands[i], limit - cost, sources);
    return cost;
}

int recompute_cost(Fuser *fuser, Node *node, int limit, NodeList *sources)
{
    fuser->visit++;
    return cost_of_unvisited(fuser, node, limit, sources);
}
